"""The one form that convolutions, dense layers and matrix products take."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from quantref.graph import TensorType, Value
from quantref.ops.activation import Activation
from quantref.ops.formulas import OutputStage
from quantref.ops.window import Pair, Window

POINTWISE = Window((1, 1))


class Kind(IntEnum):
    """What a tap multiplies, as in tile.pxi.tp."""

    FLOATS = 0
    WORDS = 1
    BYTES = 2
    SATURATING_BYTES = 3
    DEPTHWISE_FLOATS = 4
    DEPTHWISE_WORDS = 5

    @property
    def dtype(self) -> np.dtype:
        """That of a packed weight. A staged element has the same size."""
        if self in (Kind.FLOATS, Kind.DEPTHWISE_FLOATS):
            return np.dtype(np.float32)
        return np.dtype(np.int16 if self in (Kind.WORDS, Kind.DEPTHWISE_WORDS) else np.int8)

    @property
    def is_depthwise(self) -> bool:
        return self in (Kind.DEPTHWISE_FLOATS, Kind.DEPTHWISE_WORDS)


@dataclass(frozen=True)
class Layer:
    """A convolution of `x`, read as [images, height, width, channels], into `y`."""

    x: Value
    w: Value
    bias: Value | None
    y: Value
    shape: tuple[int, int, int, int]
    outputs: int
    # An Activation for floats, and None for raw int32 sums.
    finish: OutputStage | Activation | None
    # From the centered weights as stored, to [outputs, height, width, channels / groups].
    as_filters: Callable[[np.ndarray], np.ndarray]
    # Tells apart the layers that make different filters of one array.
    filters_key: object
    window: Window = POINTWISE
    groups: int = 1

    @property
    def is_float(self) -> bool:
        return self.x.type.dtype == np.float32

    @property
    def channels(self) -> int:
        return self.shape[3]

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.channels == self.outputs

    @property
    def saturates_pairs(self) -> bool:
        return isinstance(self.finish, OutputStage) and self.finish.saturate_pairs

    @cached_property
    def out_size(self) -> Pair:
        height, width = self.window.output_size(*self.shape[1:3])
        assert isinstance(height, int)
        assert isinstance(width, int)
        return height, width

    @property
    def pixels(self) -> int:
        return self.shape[0] * self.out_size[0] * self.out_size[1]

    @property
    def depth(self) -> int:
        """The products in each sum."""
        return self.window.kernel[0] * self.window.kernel[1] * self.channels // self.groups

    @property
    def runs(self) -> Pair:
        """The rows and columns of the stretches of a filter that lie together in the image."""
        rows, columns = self.window.kernel
        return rows, 1 if self.groups == 1 and self.window.dilations[1] == 1 else columns

    def filters(self, w: np.ndarray) -> np.ndarray:
        """The filters for these stored weights: float32, or int16 without their zero point."""
        if self.is_float:
            return self.as_filters(w)
        centered = w.astype(np.int16)
        quant = self.w.type.quant
        if quant is not None and quant.zero_point.any():
            centered -= quant.along(w.shape)[1].astype(np.int16)
        return self.as_filters(centered)


def zero_point_of(kind: TensorType) -> int:
    return 0 if kind.quant is None else int(kind.quant.zero_point)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple
