"""The sliding window that convolutions and pooling share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from quantref.errors import require
from quantref.graph import Dim

Pair = tuple[int, int]
# Explicit padding is ((top, bottom), (left, right)).
Padding = Literal["valid", "same", "same_lower", "full"] | tuple[Pair, Pair]


@dataclass(frozen=True)
class Window:
    """A window over the height and width of a channels-last image."""

    kernel: Pair
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: Padding = "valid"

    def __post_init__(self) -> None:
        require(
            min(*self.kernel, *self.strides, *self.dilations) > 0,
            "kernel sizes, strides and dilations must be positive",
        )
        if isinstance(self.padding, str):
            known = self.padding in ("valid", "same", "same_lower", "full")
            require(known, f"padding {self.padding!r} is not valid, same, same_lower or full")
        else:
            require(min(map(min, self.padding)) >= 0, "padding cannot be negative")

    def span(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def output_length(self, length: Dim, axis: int) -> Dim:
        stride, span = self.strides[axis], self.span(axis)
        if self.padding in ("same", "same_lower"):
            return (length + stride - 1) // stride
        if isinstance(self.padding, str):
            padded = length + (2 * span - 2 if self.padding == "full" else 0)
        else:
            padded = length + sum(self.padding[axis])
        if isinstance(padded, int):
            require(padded >= span, f"a window of {span} does not fit a length of {padded}")
        return (padded - span) // stride + 1

    def output_size(self, height: Dim, width: Dim) -> tuple[Dim, Dim]:
        return self.output_length(height, 0), self.output_length(width, 1)

    def pads(self, height: int, width: int) -> tuple[Pair, Pair]:
        """Explicit padding for an image of this size."""
        if not isinstance(self.padding, str):
            return self.padding
        return self._implicit_pads(height, 0), self._implicit_pads(width, 1)

    def _implicit_pads(self, length: int, axis: int) -> Pair:
        count = self.output_length(length, axis)
        assert isinstance(count, int)
        total = max(0, (count - 1) * self.strides[axis] + self.span(axis) - length)
        before = (total + 1) // 2 if self.padding == "same_lower" else total // 2
        return before, total - before

    def taps(self, image: np.ndarray, fill: float = 0) -> Iterator[tuple[Pair, np.ndarray]]:
        """Each kernel position, with the input pixels that it meets at every output pixel."""
        size = image.shape[1:3]
        padded = np.pad(image, ((0, 0), *self.pads(*size), (0, 0)), constant_values=fill)
        height, width = self.output_size(*size)
        for row, column in np.ndindex(*self.kernel):
            shifted = padded[:, row * self.dilations[0] :, column * self.dilations[1] :]
            strided = shifted[:, :: self.strides[0], :: self.strides[1]]
            yield (row, column), strided[:, :height, :width]
