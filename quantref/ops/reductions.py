"""Operators that reduce axes."""

import numpy as np

from quantref.graph import Operator, Shape, TensorType
from quantref.graph.dims import normalize_axis
from quantref.ops.declaration import operator


def reduced_shape(shape: Shape, axes: tuple[int, ...], keep_dims: bool) -> Shape:
    reduced = {normalize_axis(axis, len(shape)) for axis in axes}
    dims = enumerate(shape)
    return tuple(1 if i in reduced else dim for i, dim in dims if keep_dims or i not in reduced)


class Reduction(Operator):
    axes: tuple[int, ...]
    keep_dims: bool

    def distinct_axes(self, rank: int) -> tuple[int, ...]:
        return tuple(sorted({normalize_axis(axis, rank) for axis in self.axes}))

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(reduced_shape(x.shape, self.axes, self.keep_dims))


@operator
class Mean(Reduction):
    axes: tuple[int, ...]
    keep_dims: bool = False

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x.mean(self.distinct_axes(x.ndim), keepdims=self.keep_dims)


@operator
class ArgMax(Operator):
    """The first index of the largest value."""

    axis: int = -1
    keep_dims: bool = False
    dtype: str = "int64"

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(reduced_shape(x.shape, (self.axis,), self.keep_dims), self.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x.argmax(self.axis, keepdims=self.keep_dims)
