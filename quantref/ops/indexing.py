"""Operators that pick elements by position."""

from typing import Any

import numpy as np

from quantref.arithmetic.dtypes import is_integer
from quantref.errors import QuantrefError, require
from quantref.graph import UNKNOWN, Dim, Kind, TensorType
from quantref.graph.dims import broadcast, normalize_axes, normalize_axis, unify
from quantref.ops.declaration import operator
from quantref.ops.movement import Movement, moved

# File formats spell "to the end" as the largest value of an int32 or int64.
_END = 2**31 - 1


@operator
class Slice(Movement):
    """Python's `start:stop:step` on each of `axes`, which default to the leading ones."""

    starts: tuple[int | None, ...]
    stops: tuple[int | None, ...]
    steps: tuple[int, ...] | None = None
    axes: tuple[int, ...] | None = None

    def slices(self, rank: int) -> tuple[slice, ...]:
        """One slice for each axis of the input."""
        count = len(self.starts)
        axes = normalize_axes(range(count) if self.axes is None else self.axes, rank)
        steps = (1,) * count if self.steps is None else self.steps
        require(len(self.stops) == len(steps) == len(axes) == count, "the lists need one length")
        require(0 not in steps, "a step cannot be 0")
        chosen = dict(zip(axes, map(slice, self.starts, self.stops, steps), strict=True))
        return tuple(chosen.get(axis, slice(None, None, 1)) for axis in range(rank))

    def infer(self, x: TensorType) -> TensorType:
        return moved(x, map(_sliced_length, x.shape, self.slices(x.rank)))

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x[self.slices(x.ndim)]


def _sliced_length(length: Dim, part: slice) -> Dim:
    if isinstance(length, int):
        return len(range(length)[part])
    is_whole = not part.start and part.step == 1 and (part.stop is None or part.stop >= _END)
    return length if is_whole else UNKNOWN


def _require_indices(indices: TensorType) -> None:
    require(is_integer(indices.dtype) and indices.quant is None, "indices must be plain integers")


def checked_indices(indices: np.ndarray, length: int) -> np.ndarray:
    """Indices into an axis of `length`. Negative ones count from its end."""
    outside = (indices < -length) | (indices >= length)
    if outside.any():
        raise QuantrefError(f"index {indices[outside][0]} is out of range for a length of {length}")
    return indices.astype(np.intp, copy=False)


def _batch_indices(batch: tuple[int, ...], rank: int) -> list[np.ndarray]:
    """An index for each batch axis, shaped to lead an array of `rank`."""
    return list(np.indices(batch + (1,) * (rank - len(batch)), sparse=True)[: len(batch)])


def _unify_batch(x: TensorType, indices: TensorType, batch_dims: int) -> None:
    for axis in range(batch_dims):
        unify(x.shape[axis], indices.shape[axis], "the batches of the input and the indices")


@operator
class Gather(Movement):
    """Whole slices along an axis. The first `batch_dims` axes pair up with those of the indices."""

    axis: int = 0
    batch_dims: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _require_indices(indices)
        axis = normalize_axis(self.axis, x.rank)
        require(0 <= self.batch_dims <= min(axis, indices.rank), "batch_dims is out of range")
        _unify_batch(x, indices, self.batch_dims)
        return moved(x, (*x.shape[:axis], *indices.shape[self.batch_dims :], *x.shape[axis + 1 :]))

    def compute(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        axis, batch = self.axis % x.ndim, self.batch_dims
        indices = checked_indices(indices, x.shape[axis])
        if not batch:
            return x.take(indices, axis)
        index = (*_batch_indices(x.shape[:batch], indices.ndim), indices)
        picked = np.moveaxis(x, axis, batch)[index]
        # The axes between the batch and `axis` go back in front of those of the indices.
        between = range(indices.ndim, indices.ndim + axis - batch)
        return np.moveaxis(picked, between, range(batch, axis))


@operator
class GatherElements(Movement):
    """One element for each index, which replaces that element's position along an axis."""

    axis: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _require_indices(indices)
        require(x.rank == indices.rank, "the input and the indices need one rank")
        axis = normalize_axis(self.axis, x.rank)
        if x.is_static and indices.is_static:
            fits = all(indices.dims[i] <= x.dims[i] for i in range(x.rank) if i != axis)
            require(fits, "the indices are larger than the input")
        return moved(x, indices.shape)

    def places(self, x: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, ...]:
        index: list[np.ndarray] = list(np.indices(indices.shape, sparse=True))
        index[self.axis] = checked_indices(indices, x.shape[self.axis])
        return tuple(index)

    def compute(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return x[self.places(x, indices)]


@operator
class GatherND(Movement):
    """Slices at the coordinates that lie along the last axis of the indices."""

    batch_dims: int = 0

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _require_indices(indices)
        require(0 <= self.batch_dims < min(x.rank, indices.rank), "batch_dims is out of range")
        depth: Any = indices.shape[-1]
        fits = isinstance(depth, int) and 0 < depth <= x.rank - self.batch_dims
        require(fits, f"coordinates of length {depth} do not address the input")
        _unify_batch(x, indices, self.batch_dims)
        return moved(x, (*indices.shape[:-1], *x.shape[self.batch_dims + depth :]))

    def places(self, x: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, ...]:
        batch = _batch_indices(x.shape[: self.batch_dims], indices.ndim - 1)
        coordinates = map(checked_indices, np.moveaxis(indices, -1, 0), x.shape[self.batch_dims :])
        return *batch, *coordinates

    def compute(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return x[self.places(x, indices)]


@operator
class Select(Movement):
    """a where the condition holds, and b elsewhere. All three broadcast."""

    accepts = Kind.BOOL

    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        require(a.dtype == b.dtype, "the two choices need one dtype")
        return moved(a, broadcast(condition.shape, a.shape, b.shape))

    def compute(self, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(condition, a, b)
