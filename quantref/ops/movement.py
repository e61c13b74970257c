"""Operators that rearrange elements without computing."""

import numpy as np

from quantref.errors import require
from quantref.graph import Dim, Operator, TensorType
from quantref.graph.dims import element_count, normalize_axis, unify
from quantref.ops.declaration import operator


class Movement(Operator):
    moves_data = True


@operator
class Identity(Movement):
    is_view = True

    def infer(self, x: TensorType) -> TensorType:
        return x

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x


@operator
class Reshape(Movement):
    """One dimension may be -1, and takes the elements that remain."""

    is_view = True
    shape: tuple[Dim, ...]

    def infer(self, x: TensorType) -> TensorType:
        require(self.shape.count(-1) <= 1, "only one dimension may be -1")
        count = element_count(x.shape)
        given = element_count(dim for dim in self.shape if dim != -1)
        require(given != 0 or -1 not in self.shape, "-1 is ambiguous beside a dimension of 0")
        shape = [count // given if dim == -1 else dim for dim in self.shape]
        unify(count, element_count(shape), f"the sizes of the input and of {list(self.shape)}")
        return x.with_shape(shape)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x.reshape([dim if isinstance(dim, int) else -1 for dim in self.shape])


@operator
class Transpose(Movement):
    """Output axis i is input axis `perm[i]`."""

    perm: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        require(sorted(self.perm) == list(range(x.rank)), f"{self.perm} does not permute the axes")
        quant = x.quant
        if quant is not None and quant.axis is not None:
            quant = quant.with_axis(self.perm.index(quant.axis))
        return TensorType([x.shape[axis] for axis in self.perm], x.dtype, quant)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.perm)


@operator
class Concatenate(Movement):
    axis: int = 0

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        axis = normalize_axis(self.axis, first.rank)
        shape = list(first.shape)
        for other in others:
            require(other.rank == first.rank, "the operands need one rank")
            require(other.dtype == first.dtype, "the operands need one dtype")
            for i, dim in enumerate(other.shape):
                shape[i] = shape[i] + dim if i == axis else unify(shape[i], dim, f"axes {i}")
        return first.with_shape(shape)

    def compute(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)
