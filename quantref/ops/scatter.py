"""Operators that write updates into a copy of a tensor."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from quantref.arithmetic.dtypes import is_integer
from quantref.errors import require
from quantref.graph import Operator, TensorType
from quantref.graph.dims import unify
from quantref.ops.declaration import operator
from quantref.ops.indexing import GatherElements, GatherND

_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True)
class Scatter(Operator):
    """Each is the inverse of a gather. A reduction combines an element with all its updates."""

    reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none"

    def gather(self) -> GatherElements | GatherND:
        raise NotImplementedError

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        shape = self.gather().infer(x, indices).shape
        require(updates.dtype == x.dtype, "the updates need the input's dtype")
        require(updates.rank == len(shape), f"the updates need the shape {list(shape)}")
        for dim, needed in zip(updates.shape, shape, strict=True):
            unify(dim, needed, "the dimensions of the updates and of what the indices address")
        return x

    def compute(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        places, y = self.gather().places(x, indices), x.copy()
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

    def gather(self) -> GatherElements:
        return GatherElements(self.axis)


@operator
class ScatterND(Scatter):
    """Slices go to the coordinates that lie along the last axis of the indices."""

    def gather(self) -> GatherND:
        return GatherND()
