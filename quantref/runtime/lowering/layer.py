"""The one form that convolutions, dense layers and matrix products take."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from quantref.arithmetic.dtypes import is_integer
from quantref.graph import Operator, TensorType, Value
from quantref.ops.activation import Activation
from quantref.ops.formulas import OutputStage
from quantref.ops.window import Pair, Window

POINTWISE = Window((1, 1))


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
    # How many neighbouring pixels of a depthwise layer count as one; see `cpu.products.reshaping`.
    abreast: int = 1
    # Later float steps that `cpu.products.epilogue` took in. They precede the activation.
    curve: Operator | None = None
    residual: Value | None = None

    @property
    def is_float(self) -> bool:
        return not is_integer(self.x.type.dtype)

    @property
    def channels(self) -> int:
        return self.shape[3]

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.channels == self.outputs // self.abreast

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

    @cached_property
    def runs(self) -> Pair:
        """The rows and columns of the stretches of a filter that lie together in the image."""
        rows, columns = self.window.kernel
        is_column = (self.shape[2], columns, self.out_size[1]) == (1, 1, 1)
        if is_column and self.window.pads(*self.shape[1:3])[1] == (0, 0):
            return 1 if self.groups == 1 and self.window.dilations[0] == 1 else rows, 1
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

    def narrow_filters(self, w: np.ndarray) -> np.ndarray:
        """The same values, left in int8 where that spares a copy."""
        quant = self.w.type.quant
        is_centered = w.dtype == np.int8 and (quant is None or not quant.zero_point.any())
        return self.as_filters(w) if is_centered and not self.is_float else self.filters(w)


def largest_sum(filters: np.ndarray) -> int:
    """A bound on the size of any sum of byte activations, before the bias."""
    # In parts, since a copy of a large layer's weights would set the peak of memory.
    parts = np.array_split(filters, min(len(filters), ceil_div(filters.nbytes + 1, 1 << 18)))
    return 255 * max(int(np.abs(part, dtype=np.int16).sum((1, 2, 3)).max()) for part in parts)


def acts_as_int32(layer: Layer, finish: OutputStage) -> bool:
    """Whether the accumulator wraps at 32 bits, or can never reach its limit."""
    if finish.accumulator_bits == 32 and not finish.saturate:
        return True
    w, bias = layer.w.data, np.zeros(1) if layer.bias is None else layer.bias.data
    if w is None or bias is None:
        return False
    # A batched matrix product has filters for each of its matrices.
    matrices = w.reshape(-1, *w.shape[-2:]) if w.size > layer.outputs * layer.depth else [w]
    bound = (
        max(largest_sum(layer.narrow_filters(each)) for each in matrices)
        + np.abs(bias.astype(np.float64)).max()
    )
    return bool(bound < 2 ** (min(finish.accumulator_bits, 32) - 1))


def for_channels(finish: Any, sources: np.ndarray) -> Any:
    """An output stage whose channel i is channel `sources[i]` of `finish`."""

    def spread(rescale: Any) -> Any:
        if rescale is None:
            return None
        fields = {name: np.take(v, sources, mode="clip") for name, v in vars(rescale).items()}
        return replace(rescale, **fields)

    if not isinstance(finish, OutputStage):
        return finish
    negative = spread(finish.negative_rescale)
    return replace(finish, rescale=spread(finish.rescale), negative_rescale=negative)


def zero_point_of(kind: TensorType) -> int:
    return 0 if kind.quant is None else int(kind.quant.zero_point)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple
