"""Operators that rearrange elements without computing."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from quantref.errors import require
from quantref.graph import Dim, Operator, Shape, TensorType
from quantref.graph.dims import (
    as_shape,
    broadcast,
    element_count,
    normalize_axes,
    normalize_axis,
    unify,
    with_dim,
)
from quantref.graph.limits import MAX_OUTPUTS
from quantref.ops.declaration import operator


class Movement(Operator):
    moves_data = True


def moved(x: TensorType, shape: Iterable[Dim]) -> TensorType:
    """The type of x's elements in other places. Scales along an axis cannot follow them there."""
    if x.quant is not None and x.quant.axis is not None:
        return TensorType(shape, np.float32)
    return x.with_shape(shape)


class View(Movement):
    """The same elements in the same order, with another shape."""

    is_view = True

    def reshaped(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def infer(self, x: TensorType) -> TensorType:
        shape = self.reshaped(x.shape)
        if x.quant is None or x.quant.axis is None:
            return x.with_shape(shape)
        before, channels = element_count(x.shape[: x.quant.axis]), x.shape[x.quant.axis]
        for axis, dim in enumerate(shape):
            if dim == channels and element_count(shape[:axis]) == before:
                return TensorType(shape, quant=x.quant.with_axis(axis))
        return moved(x, shape)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x.reshape([dim if isinstance(dim, int) else -1 for dim in self.reshaped(x.shape)])


@operator
class Identity(Movement):
    """x as it is."""

    is_view = True

    def infer(self, x: TensorType) -> TensorType:
        return x

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x


@operator
class Dropout(Movement):
    """At inference, nothing is dropped."""

    is_view = True
    rate: float = 0.5

    def infer(self, x: TensorType) -> TensorType:
        require(0 <= self.rate < 1, f"the rate must lie in [0, 1), not {self.rate}")
        return x

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x


@operator
class Reshape(View):
    """One dimension may be -1, and takes the elements that remain.

    With `copy_zeros`, a dimension of 0 stands for the input's dimension in that place.
    """

    shape: tuple[Dim, ...]
    copy_zeros: bool = False

    def reshaped(self, shape: Shape) -> Shape:
        wanted = as_shape(self.shape)
        if self.copy_zeros:
            require(0 not in wanted[len(shape) :], "a 0 copies a dimension that the input lacks")
            wanted = tuple(shape[i] if dim == 0 else dim for i, dim in enumerate(wanted))
        require(wanted.count(-1) <= 1, "only one dimension may be -1")
        count = element_count(shape)
        given = element_count(dim for dim in wanted if dim != -1)
        require(given != 0 or -1 not in wanted, "-1 is ambiguous beside a dimension of 0")
        result = tuple(count // given if dim == -1 else dim for dim in wanted)
        unify(count, element_count(result), f"the sizes of the input and of {list(self.shape)}")
        return result


@operator
class ExpandDims(View):
    """New dimensions of 1 at these axes of the output."""

    axes: tuple[int, ...]

    def reshaped(self, shape: Shape) -> Shape:
        rank = len(shape) + len(self.axes)
        added, dims = set(normalize_axes(self.axes, rank)), iter(shape)
        return tuple(1 if axis in added else next(dims) for axis in range(rank))


@operator
class Squeeze(View):
    """Without these dimensions of 1; by default, without any."""

    axes: tuple[int, ...] | None = None

    def reshaped(self, shape: Shape) -> Shape:
        if self.axes is None:
            return tuple(dim for dim in shape if dim != 1)
        removed = normalize_axes(self.axes, len(shape))
        for axis in removed:
            unify(shape[axis], 1, f"axis {axis} and the length that can be squeezed")
        return tuple(dim for axis, dim in enumerate(shape) if axis not in removed)


@operator
class Flatten(View):
    """A matrix: the axes before `axis` make its rows, and the others its columns."""

    axis: int = 1

    def reshaped(self, shape: Shape) -> Shape:
        require(abs(self.axis) <= len(shape), f"axis {self.axis} is out of range")
        return element_count(shape[: self.axis]), element_count(shape[self.axis :])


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
    """The operands joined along an axis."""

    axis: int = 0

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        axis = normalize_axis(self.axis, first.rank)
        shape = list(first.shape)
        for other in others:
            require(other.rank == first.rank, "the operands need one rank")
            require(other.dtype == first.dtype, "the operands need one dtype")
            for i, dim in enumerate(other.shape):
                if i == axis:
                    shape[i] += dim
                else:
                    shape[i] = unify(shape[i], dim, f"the lengths of axis {i}")
        return first.with_shape(shape)

    def compute(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)


@operator
class Split(Movement):
    """Parts of these lengths along an axis. One length may be -1, and takes what remains.

    A number in place of the lengths asks for that many parts, all equal but for a shorter last.
    """

    sizes: tuple[int, ...] | int
    axis: int = 0

    def lengths(self, total: Dim) -> list[Any]:
        if isinstance(self.sizes, int):
            require(0 < self.sizes <= MAX_OUTPUTS, f"ask for 1 to {MAX_OUTPUTS} parts")
            if not isinstance(total, int):
                return [total // self.sizes] * self.sizes
            each = -(-total // self.sizes)
            return [*[each] * (self.sizes - 1), total - each * (self.sizes - 1)]
        require(self.sizes and self.sizes.count(-1) <= 1, "give lengths, at most one of them -1")
        rest = total - sum(size for size in self.sizes if size != -1)
        if -1 not in self.sizes:
            unify(total, sum(self.sizes), "the length of the axis and the sum of the parts")
        return [rest if size == -1 else size for size in self.sizes]

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        lengths = self.lengths(x.shape[normalize_axis(self.axis, x.rank)])
        return tuple(moved(x, with_dim(x.shape, self.axis, length)) for length in lengths)

    def compute(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        ends = np.cumsum(self.lengths(x.shape[self.axis]))
        return tuple(np.split(x, ends[:-1], self.axis))


@operator
class Tile(Movement):
    """The input repeated along each axis."""

    repeats: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        require(len(self.repeats) == x.rank, "give one number of repeats for each axis")
        require(min(self.repeats, default=0) >= 0, "repeats cannot be negative")
        return moved(x, (dim * count for dim, count in zip(x.shape, self.repeats, strict=True)))

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.tile(x, self.repeats)


@operator
class BroadcastTo(Movement):
    """The input broadcast against `shape`. From a scalar, this fills a tensor."""

    shape: tuple[Dim, ...]

    def infer(self, x: TensorType) -> TensorType:
        return moved(x, broadcast(x.shape, self.shape))

    def compute(self, x: np.ndarray) -> np.ndarray:
        shape: Any = broadcast(x.shape, self.shape)
        return np.broadcast_to(x, shape)
