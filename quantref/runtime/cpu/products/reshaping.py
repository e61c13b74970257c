"""Equivalent layers, on the same bytes, in forms that suit the kernels better."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from quantref.arithmetic import FixedRescale, Rounding
from quantref.arithmetic.dtypes import is_byte
from quantref.arithmetic.rescale import fixed_rescale
from quantref.graph import constant
from quantref.ops.formulas import OutputStage
from quantref.ops.window import Window
from quantref.runtime.lowering.layer import POINTWISE, Layer, for_channels

Filters = Callable[[np.ndarray], np.ndarray]

_LONG_ROW = 256
_TINY_SHIFT = 45  # of a multiplier below 2^-15


def reshaped(layer: Layer, lanes: int) -> Layer:
    layer = _upright(layer)
    is_constant = all(value is None or value.data is not None for value in (layer.w, layer.bias))
    if not is_constant or layer.saturates_pairs or (layer.is_float and not layer.is_depthwise):
        # The zeros in a widened float filter would spread an infinity to its neighbours.
        return layer
    return _abreast(_merge_groups(_settle_dead_channels(layer), lanes), lanes)


def _upright(layer: Layer) -> Layer:
    """A long signal that is one row becomes one column, since the work divides by rows."""
    images, height, width, channels = layer.shape
    window = layer.window
    if (height, window.kernel[0], layer.out_size[0]) != (1, 1, 1) or width < _LONG_ROW:
        return layer
    vertical, horizontal = window.pads(height, width)
    if vertical != (0, 0) or layer.is_depthwise:
        return layer
    kernel, stride, dilation = window.kernel[1], window.strides[1], window.dilations[1]
    return replace(
        layer,
        shape=(images, width, 1, channels),
        window=Window((kernel, 1), (stride, 1), (dilation, 1), (horizontal, vertical)),
        as_filters=lambda w: layer.as_filters(w).swapaxes(1, 2),
        filters_key=(layer.filters_key, "upright"),
    )


def _settle_dead_channels(layer: Layer) -> Layer:
    """A channel whose code cannot vary gets plain numbers for it.

    Training leaves such channels, with tiny multipliers and huge biases that would force a slower
    output stage on the whole layer.
    """
    finish, w = layer.finish, layer.w.data
    if not (isinstance(finish, OutputStage) and isinstance(finish.rescale, FixedRescale)):
        return layer
    rescale = finish.rescale
    is_plain = finish.accumulator_bits == 32 and finish.negative_rescale is None
    in_bytes = is_byte(layer.x.type.dtype) and is_byte(layer.y.type.dtype)
    if w is None or not (is_plain and in_bytes) or rescale.shift.max() <= _TINY_SHIFT:
        return layer
    bias = np.zeros(layer.outputs, np.int64)
    if layer.bias is not None:
        bias += np.asarray(layer.bias.data)
    reach = 255 * np.abs(layer.filters(w)).sum(axis=(1, 2, 3), dtype=np.int64)
    code = finish.finish(bias - reach)
    is_dead = (code == finish.finish(bias + reach)) & (np.abs(bias) + reach < 2**31)
    quarter = fixed_rescale(2**30, -1, Rounding.FLOOR)
    fields = {k: np.where(is_dead, getattr(quarter, k), v) for k, v in vars(rescale).items()}
    return replace(
        layer,
        bias=constant(np.where(is_dead, 4 * (code - finish.zero_point), bias)),
        finish=replace(finish, rescale=FixedRescale(**fields)),
        as_filters=lambda w: layer.as_filters(w) * ~is_dead[:, None, None, None],
        filters_key=(layer.filters_key, is_dead.tobytes()),
    )


def _merge_groups(layer: Layer, lanes: int) -> Layer:
    """Neighbouring groups that together fill a vector become one, with zeros between them."""
    count = _largest_divisor(layer.groups, lanes // (layer.outputs // layer.groups))
    if count == 1 or layer.is_depthwise:
        return layer
    return replace(
        layer,
        groups=layer.groups // count,
        as_filters=partial(_block_diagonal, layer.as_filters, layer.groups, count),
        filters_key=(layer.filters_key, layer.groups, count),
    )


def _block_diagonal(as_filters: Filters, groups: int, count: int, w: np.ndarray) -> np.ndarray:
    filters = as_filters(w)
    outputs, rows, columns, depth = filters.shape
    blocks = np.zeros((outputs, rows, columns, count, depth), filters.dtype)
    output = np.arange(outputs)
    blocks[output, :, :, output // (outputs // groups) % count] = filters
    return blocks.reshape(outputs, rows, columns, -1)


def _abreast(layer: Layer, lanes: int) -> Layer:
    """Neighbouring output pixels lie together, so a few narrow ones can pose as one."""
    images, height, width, channels = layer.shape
    window = layer.window
    is_column = window == POINTWISE and width == 1 and not layer.is_depthwise
    length = height if is_column else layer.out_size[1]
    count = _largest_divisor(length, lanes // layer.outputs)
    is_adjacent = window.strides[1] == 1 if layer.is_depthwise else layer.groups == 1
    if count == 1 or not is_adjacent or window.dilations[1] > 1:
        return layer
    if is_column:
        layer = replace(layer, shape=(images, height // count, count, channels))
    stride = window.strides[1]
    columns = window.kernel[1] + (0 if layer.is_depthwise else (count - 1) * stride)
    sources = np.tile(np.arange(layer.outputs), count)
    bias = None if layer.bias is None else layer.bias.data
    return replace(
        layer,
        bias=None if bias is None else constant(np.take(bias, sources, mode="clip")),
        outputs=len(sources),
        finish=for_channels(layer.finish, sources),
        as_filters=partial(
            _side_by_side, layer.as_filters, count, 0 if layer.is_depthwise else stride
        ),
        filters_key=(layer.filters_key, count, stride),
        window=Window(
            (window.kernel[0], columns),
            (window.strides[0], count * stride),
            window.dilations,
            window.pads(*layer.shape[1:3]),
        ),
        abreast=count if layer.is_depthwise else 1,
    )


def _largest_divisor(number: int, limit: int) -> int:
    return max((n for n in range(1, limit + 1) if number % n == 0), default=1)


def _side_by_side(as_filters: Filters, count: int, shift: int, w: np.ndarray) -> np.ndarray:
    """`count` copies of the filters, each `shift` columns to the right of the one before."""
    filters = as_filters(w)
    margins = [(i * shift, (count - 1 - i) * shift) for i in range(count)]
    return np.concatenate([np.pad(filters, ((0, 0), (0, 0), each, (0, 0))) for each in margins])
