"""Resizing channels-last images."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Literal

import numpy as np

from quantref.errors import require
from quantref.graph import UNKNOWN, Dim, Kind, Operator, TensorType
from quantref.ops.declaration import operator

Coordinates = Literal[
    "half_pixel",
    "asymmetric",
    "align_corners",
    "pytorch_half_pixel",  # half_pixel, but a lone output reads the first input
    "half_pixel_symmetric",  # half_pixel, centred when a scale gives a fractional size
    "tf_half_pixel_for_nn",  # (i + 0.5) * ratio
    "tf_crop_and_resize",  # aligned with the corners of `region`; zero outside the image
]
Nearest = Literal["floor", "ceil", "half_up", "half_down", "floor_epsilon"]

_NEAREST: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "half_up": lambda position: np.floor(position) + (position % 1 >= 0.5),
    "half_down": lambda position: np.floor(position) + (position % 1 > 0.5),
    "floor_epsilon": lambda position: np.floor(position + 1e-5),
}


@operator
class Resize2D(Operator):
    """Interpolate to `size`, which is (height, width), or by `scales`.

    Positions are float32. They are multiplied by input / output length, as in TFLite and TVM, or
    divided by `scales` if those are given, as in ONNX. `exclude_outside` drops the taps beyond the
    image, which otherwise read its edge. `antialias` widens the filter when shrinking.
    """

    accepts = Kind.ANY
    size: tuple[Dim, Dim] | None = None
    method: Literal["nearest", "linear", "cubic"] = "linear"
    coordinates: Coordinates = "half_pixel"
    nearest: Nearest = "half_up"
    scales: tuple[float, float] | None = None
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    region: tuple[tuple[float, float], tuple[float, float]] = ((0.0, 1.0), (0.0, 1.0))

    @property
    def moves_data(self) -> bool:  # type: ignore[override]
        return self.method == "nearest" and self.coordinates != "tf_crop_and_resize"

    def output_length(self, length: Dim, axis: int) -> Dim:
        if self.size is not None:
            return self.size[axis]
        assert self.scales is not None
        scale = self.scales[axis]
        if isinstance(length, int):
            return int(np.float32(length) * np.float32(scale))
        return length * int(scale) if scale == int(scale) else UNKNOWN

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank == 4, "the input must have rank 4")
        require(self.size or self.scales, "give a size or scales")
        require(all(2**-32 < s < 2**32 for s in self.scales or ()), "scales must be positive")
        require(
            all(abs(edge) < 2**20 for pair in self.region for edge in pair),
            "the region lies far outside the image",
        )
        size = [self.output_length(x.shape[1 + axis], axis) for axis in (0, 1)]
        require(0 not in (*size, *x.shape[1:3]), "an image needs a height and a width")
        return x.with_shape((x.shape[0], *size, x.shape[3]))

    def positions(self, length: int, axis: int) -> np.ndarray:
        """Where each output index lies in an input of `length`; axis 0 is the height."""
        count = self.output_length(length, axis)
        assert isinstance(count, int)
        index = np.arange(count, dtype=np.float32)
        fractional_count = count if self.size or not self.scales else length * self.scales[axis]
        if self.coordinates in ("align_corners", "tf_crop_and_resize"):
            cropped = self.coordinates == "tf_crop_and_resize"
            first, last = (edge * (length - 1) for edge in self.region[axis])
            if count == 1:
                return index + ((first + last) / 2 if cropped else 0)
            return first + index * (np.float32(last - first) / np.float32(count - 1))
        if self.coordinates == "pytorch_half_pixel" and count == 1:
            return index
        if self.coordinates != "asymmetric":
            index += 0.5
        if self.scales is None:
            positions = index * (np.float32(length) / np.float32(count))
        else:
            positions = index / np.float32(self.scales[axis])
        if self.coordinates == "half_pixel_symmetric":
            positions += length / 2 * (1 - count / fractional_count)
        is_shifted = self.coordinates not in ("asymmetric", "tf_half_pixel_for_nn")
        return positions - 0.5 if is_shifted else positions

    def taps(self, length: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The input indices that each output index reads, and their weights: [count, taps]."""
        positions = self.positions(length, axis)[:, None]
        if self.method == "nearest":
            indices = _NEAREST[self.nearest](positions)
            weights = np.ones_like(indices)
        else:
            scale = self.scales[axis] if self.scales else len(positions) / length
            shrink = min(max(scale, 1 / length), 1.0) if self.antialias else 1.0
            reach = math.ceil((1 if self.method == "linear" else 2) / shrink)
            indices = np.floor(positions) + np.arange(1 - reach, 1 + reach, dtype=np.float32)
            weights = self._filter(np.abs(positions - indices) * shrink)
            if self.exclude_outside:
                weights *= (indices >= 0) & (indices < length)
            if self.exclude_outside or shrink < 1:
                totals = weights.sum(1, keepdims=True)
                weights /= np.where(totals == 0, 1, totals)
        if self.coordinates == "tf_crop_and_resize":
            weights *= (positions >= 0) & (positions <= length - 1)
        return np.clip(indices.astype(np.intp), 0, length - 1), weights

    def _filter(self, distance: np.ndarray) -> np.ndarray:
        if self.method == "linear":
            return np.maximum(1 - distance, 0)
        # Keys' cubic convolution kernel.
        a = self.cubic_a
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        far = a * (((distance - 5) * distance + 8) * distance - 4)
        return np.where(distance <= 1, near, far * (distance < 2))

    def compute(self, x: np.ndarray) -> np.ndarray:
        rows, row_weights = self.taps(x.shape[1], 0)
        columns, column_weights = self.taps(x.shape[2], 1)
        if self.moves_data:
            return x[:, rows, columns.T]
        taps = zip(rows.T, row_weights.T, strict=True)
        tall = reduce(np.add, (x[:, tap] * weights[:, None, None] for tap, weights in taps))
        taps = zip(columns.T, column_weights.T, strict=True)
        return reduce(np.add, (tall[:, :, tap] * weights[:, None] for tap, weights in taps))
