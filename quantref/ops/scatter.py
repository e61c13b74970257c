"""Operators that write updates into a copy of a tensor."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from quantref.arithmetic.dtypes import is_integer
from quantref.errors import require
from quantref.graph import Operator, TensorType
from quantref.graph.dims import unify
from quantref.ops.declaration import operator
from quantref.ops.indexing import GatherElements, GatherND, checked_indices

_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True)
class Scatter(Operator):
    """Each is the inverse of a gather. A reduction combines an element with all its updates."""

    reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none"

    def gathered(self, x: TensorType, indices: TensorType) -> TensorType:
        raise NotImplementedError

    def places(self, x: np.ndarray, indices: np.ndarray) -> Any:
        raise NotImplementedError

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        shape = self.gathered(x, indices).shape
        require(updates.dtype == x.dtype, "the updates need the input's dtype")
        require(updates.rank == len(shape), f"the updates need the shape {list(shape)}")
        for dim, needed in zip(updates.shape, shape, strict=True):
            unify(dim, needed, "the dimensions of the updates and of what the indices address")
        return x

    def compute(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        places, y = self.places(x, indices), x.copy()
        if self.reduction == "none":
            y[places] = updates
            return y
        if self.reduction != "mean":
            _COMBINE[self.reduction].at(y, places, updates)
            return y
        # Python's integers cannot overflow.
        sums = x.astype(object if is_integer(x.dtype) else np.float64)
        counts = np.ones(x.shape, sums.dtype)
        np.add.at(sums, places, updates.astype(sums.dtype))
        np.add.at(counts, places, 1)
        return sums // counts if is_integer(x.dtype) else sums / counts


@operator
class ScatterElements(Scatter):
    """One update for each index, which replaces that update's position along an axis."""

    axis: int = 0

    def gathered(self, x: TensorType, indices: TensorType) -> TensorType:
        return GatherElements(self.axis).infer(x, indices)

    def places(self, x: np.ndarray, indices: np.ndarray) -> Any:
        places: list[np.ndarray] = list(np.indices(indices.shape, sparse=True))
        places[self.axis] = checked_indices(indices, x.shape[self.axis])
        return tuple(places)


@operator
class ScatterND(Scatter):
    """Slices go to the coordinates that lie along the last axis of the indices."""

    def gathered(self, x: TensorType, indices: TensorType) -> TensorType:
        return GatherND().infer(x, indices)

    def places(self, x: np.ndarray, indices: np.ndarray) -> Any:
        return tuple(map(checked_indices, np.moveaxis(indices, -1, 0), x.shape))
