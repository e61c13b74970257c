"""A layer with fewer outputs than a vector has lanes computes several pixels abreast.

Neighbouring output pixels lie together in memory, so they can pose as the channels of one.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from quantref.graph import constant
from quantref.ops.window import Window
from quantref.runtime.lowering.layer import POINTWISE, Layer, for_channels


def fill_lanes(layer: Layer, lanes: int) -> Layer:
    """An equivalent layer that wastes fewer lanes, or the same one."""
    is_constant = all(value is None or value.data is not None for value in (layer.w, layer.bias))
    if not is_constant or layer.saturates_pairs or (layer.is_float and not layer.is_depthwise):
        # The zeros in a widened float filter would spread an infinity to its neighbours.
        return layer
    images, height, width, channels = layer.shape
    window = layer.window
    is_column = window == POINTWISE and width == 1 and not layer.is_depthwise
    length = height if is_column else layer.out_size[1]
    most = min(lanes // layer.outputs, length)
    count = max((n for n in range(1, most + 1) if length % n == 0), default=1)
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


def _side_by_side(
    as_filters: Callable[[np.ndarray], np.ndarray], count: int, shift: int, w: np.ndarray
) -> np.ndarray:
    """`count` copies of the filters, each `shift` columns to the right of the one before."""
    filters = as_filters(w)
    margins = [(i * shift, (count - 1 - i) * shift) for i in range(count)]
    return np.concatenate([np.pad(filters, ((0, 0), (0, 0), each, (0, 0))) for each in margins])
