"""The sliding window that convolutions and pooling share."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from quantref.errors import require
from quantref.graph import UNKNOWN, Dim
from quantref.graph.limits import MAX_PADDING_PIXELS, MAX_WINDOW_STEP

Pair = tuple[int, int]
# Explicit padding is ((top, bottom), (left, right)).
Padding = Literal["valid", "same", "same_lower", "full"] | tuple[Pair, Pair]


@dataclass(frozen=True)
class Window:
    """A window over the height and width of a channels-last image.

    With `ceil_mode`, a last window that starts within the image counts even if it overhangs.
    """

    kernel: Pair
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: Padding = "valid"
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        steps = (*self.kernel, *self.strides, *self.dilations)
        require(
            min(steps) > 0 and max(steps) <= MAX_WINDOW_STEP,
            f"kernel sizes, strides and dilations must lie in 1..{MAX_WINDOW_STEP}",
        )
        if isinstance(self.padding, str):
            known = self.padding in ("valid", "same", "same_lower", "full")
            require(known, f"padding {self.padding!r} is not valid, same, same_lower or full")
        else:
            fits = all(0 <= amount <= MAX_WINDOW_STEP for pair in self.padding for amount in pair)
            require(fits, f"padding must lie in 0..{MAX_WINDOW_STEP}")

    def check_padding(self, height: Dim, width: Dim) -> None:
        """Refuse padding out of all proportion to the image."""
        if isinstance(height, int) and isinstance(width, int):
            rows, columns = self.pads(height, width)
            padded = (height + sum(rows)) * (width + sum(columns))
            fits = padded <= 16 * height * width + MAX_PADDING_PIXELS
            require(fits, f"padding of {rows} and {columns} is over the limit for this image")

    def always_meets(self, length: int, axis: int) -> bool:
        """Whether the window covers a pixel, and not padding alone, at each of its places."""
        count = self.output_length(length, axis)
        assert isinstance(count, int)
        stride, dilation = self.strides[axis], self.dilations[axis]
        first = -self._pads(length, axis)[0]
        starts = range(first, first + count * stride, stride)
        if not starts:
            return True
        if starts[0] + self.span(axis) <= 0 or starts[-1] >= length:
            return False
        # Only a dilation longer than the image can step over it.
        return dilation <= length or all(start % dilation < length for start in starts)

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
        if self.ceil_mode:
            if not isinstance(length, int) or not isinstance(padded, int):
                return UNKNOWN
            before = 0 if isinstance(self.padding, str) else self.padding[axis][0]
            padded = min(padded + stride - 1, length + before - 1 + span)
        if isinstance(padded, int):
            require(padded >= span, f"a window of {span} does not fit a length of {padded}")
        return (padded - span) // stride + 1

    def output_size(self, height: Dim, width: Dim) -> tuple[Dim, Dim]:
        return self.output_length(height, 0), self.output_length(width, 1)

    def pads(self, height: int, width: int) -> tuple[Pair, Pair]:
        """Explicit padding for an image of this size, with any overhang."""
        return self._pads(height, 0), self._pads(width, 1)

    def _pads(self, length: int, axis: int) -> Pair:
        count = self.output_length(length, axis)
        assert isinstance(count, int)
        total = max(0, (count - 1) * self.strides[axis] + self.span(axis) - length)
        if not isinstance(self.padding, str):
            before, after = self.padding[axis]
            return before, max(after, total - before)
        if self.padding == "valid":
            return 0, total
        before = (total + 1) // 2 if self.padding == "same_lower" else total // 2
        return before, total - before

    def reduce(self, combine: np.ufunc, image: np.ndarray, fill: float = 0) -> np.ndarray:
        """The pixels of each window combined: down its columns first, and then across."""
        size = image.shape[1:3]
        image = np.pad(image, ((0, 0), *self.pads(*size), (0, 0)), constant_values=fill)
        for axis, count in enumerate(self.output_size(*size)):
            lines = np.moveaxis(image, 1 + axis, 0)
            starts = range(0, self.span(axis), self.dilations[axis])
            parts = (lines[start :: self.strides[axis]][:count] for start in starts)
            image = np.moveaxis(reduce(combine, parts), 0, 1 + axis)
        return image

    def taps(self, image: np.ndarray, fill: float = 0) -> Iterator[tuple[Pair, np.ndarray]]:
        """Each kernel position, with the input pixels that it meets at every output pixel."""
        size = image.shape[1:3]
        padded = np.pad(image, ((0, 0), *self.pads(*size), (0, 0)), constant_values=fill)
        height, width = self.output_size(*size)
        for row, column in np.ndindex(*self.kernel):
            shifted = padded[:, row * self.dilations[0] :, column * self.dilations[1] :]
            strided = shifted[:, :: self.strides[0], :: self.strides[1]]
            yield (row, column), strided[:, :height, :width]
