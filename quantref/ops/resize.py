"""Resizing channels-last images."""

from typing import Literal

import numpy as np

from quantref.errors import require
from quantref.graph import Dim, Operator, TensorType
from quantref.ops.declaration import operator


@operator
class Resize2D(Operator):
    """Interpolate to `size`, which is (height, width)."""

    size: tuple[Dim, Dim]
    method: Literal["nearest", "linear"] = "linear"
    coordinates: Literal["half_pixel", "asymmetric", "align_corners"] = "half_pixel"
    nearest: Literal["floor", "half_up"] = "half_up"

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank == 4, "the input must have rank 4")
        return x.with_shape((x.shape[0], *self.size, x.shape[3]))

    def positions(self, length: int, axis: int) -> np.ndarray:
        """Where each output index lies in an input of `length`; axis 0 is the height."""
        count = self.size[axis]
        assert isinstance(count, int)
        index = np.arange(count, dtype=np.float32)
        if self.coordinates == "align_corners":
            return index * (np.float32(length - 1) / np.float32(max(count - 1, 1)))
        ratio = np.float32(length) / np.float32(count)
        return (index + 0.5) * ratio - 0.5 if self.coordinates == "half_pixel" else index * ratio

    def taps(self, length: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The input indices that each output index reads, and their weights: [count, taps]."""
        positions = self.positions(length, axis)[:, None]
        if self.method == "nearest":
            indices = np.floor(positions + (0.5 if self.nearest == "half_up" else 0))
            weights = np.ones_like(indices)
        else:
            indices = np.floor(positions) + np.arange(2, dtype=np.float32)
            weights = 1 - np.abs(positions - indices)
        return np.clip(indices, 0, length - 1).astype(np.intp), weights

    def compute(self, x: np.ndarray) -> np.ndarray:
        rows, row_weights = self.taps(x.shape[1], 0)
        columns, column_weights = self.taps(x.shape[2], 1)
        tall = (x[:, rows] * row_weights[:, :, None, None]).sum(2)
        return (tall[:, :, columns] * column_weights[:, :, None]).sum(3)
