"""Pooling over the height and width of channels-last images."""

import math
from dataclasses import replace

import numpy as np

from quantref.arithmetic.dtypes import extremes
from quantref.errors import require
from quantref.graph import Kind, Operator, TensorType
from quantref.graph.limits import MAX_OVERSIZED_WINDOW
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.declaration import operator
from quantref.ops.window import Window


class Pool2D(Operator):
    accepts = Kind.NUMBER
    window: Window
    activation: Activation

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank == 4, "the input must have rank 4")
        _, height, width, _ = x.shape
        self.window.check_padding(height, width)
        if isinstance(height, int) and isinstance(width, int):
            limit = max(height * width, MAX_OVERSIZED_WINDOW)
            require(
                math.prod(self.window.kernel) <= limit, "the window is far larger than the image"
            )
            meets = self.window.always_meets(height, 0) and self.window.always_meets(width, 1)
            require(meets, "a window covers only padding")
        return x.with_shape((x.shape[0], *self.window.output_size(*x.shape[1:3]), x.shape[3]))


@operator
class MaxPool2D(Pool2D):
    """The largest value in each window. Padding does not count."""

    window: Window
    activation: Activation = LINEAR

    def maxima(self, x: np.ndarray) -> np.ndarray:
        lowest, _ = extremes(x.dtype)
        return self.window.reduce(np.maximum, x, lowest)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return self.activation(self.maxima(x))


@operator
class AveragePool2D(Pool2D):
    """The mean of each window. Padding counts towards the divisor only with `count_padding`."""

    window: Window
    count_padding: bool = False
    activation: Activation = LINEAR

    def sums(self, x: np.ndarray, fill: int = 0) -> np.ndarray:
        return self.window.reduce(np.add, x, fill)

    def counts(self, height: int, width: int) -> np.ndarray:
        """The divisor at each output pixel, as [1, height, width, 1]."""
        window = self.window
        ones = np.ones((1, height, width, 1), np.int32)
        if not (self.count_padding and window.ceil_mode and not isinstance(window.padding, str)):
            return self.sums(ones, int(self.count_padding and window.padding != "valid"))
        # The declared padding counts, and the overhang beyond it does not.
        rows, columns = window.output_size(height, width)
        padded = np.pad(ones, ((0, 0), *window.padding, (0, 0)), constant_values=1)
        unpadded = AveragePool2D(replace(window, padding="valid"))
        return unpadded.sums(padded)[:, :rows, :columns]

    def compute(self, x: np.ndarray) -> np.ndarray:
        return self.activation(self.sums(x) / self.counts(*x.shape[1:3]).astype(x.dtype))


@operator
class L2Pool2D(Pool2D):
    """The root of the mean square. Padding does not count."""

    accepts = Kind.REAL
    window: Window
    activation: Activation = LINEAR

    def compute(self, x: np.ndarray) -> np.ndarray:
        return self.activation(np.sqrt(AveragePool2D(self.window).compute(x * x)))
