"""What a layer's weights are multiplied by: a random choice of rows of its unrolled input."""

import math

import numpy as np

from quantref.arithmetic import QuantParams
from quantref.graph import Node
from quantref.ops.products import Conv2D
from quantref.quantization.layers import groups_of, weights_of
from quantref.quantization.streams import Spool

_ROWS_PER_FEATURE = 16
_FEWEST_ROWS = 4096
_MOST_ELEMENTS = 32 << 20


def sample_patches(
    layer: Node, exact: Spool, noisy: Spool, params: QuantParams | None
) -> tuple[np.ndarray, np.ndarray]:
    """The same patches of both inputs, each as real values: [groups, rows, features of a group]."""
    weights, groups = weights_of(layer), groups_of(layer)
    features, channels = weights[0].size, weights.shape[-1] * groups
    budget = max(_FEWEST_ROWS, _ROWS_PER_FEATURE * features)
    budget = min(budget, _MOST_ELEMENTS // (features * groups))
    available = [_position_count(layer, shape) for shape in exact.shapes]
    share = min(1.0, budget / max(sum(available), 1))
    counts = [math.ceil(count * share) for count in available]
    taps = features // weights.shape[-1]
    patches = np.empty((2, groups, sum(counts), taps, weights.shape[-1]), np.float32)
    random = np.random.default_rng(0)
    start = 0
    for *arrays, total, count in zip(exact, noisy, available, counts, strict=True):
        positions = np.sort(random.choice(total, count, replace=False))
        pixels, is_padding = _pixels_at(layer, arrays[0].shape, positions)
        for rows, array, quant in zip(patches, arrays, (None, params), strict=True):
            values = array.reshape(-1, channels).take(pixels, axis=0)
            if quant is not None:
                values = (values - np.float32(quant.zero_point)) * quant.scale
            values[is_padding] = 0
            grouped = values.reshape(count, taps, groups, weights.shape[-1])
            rows[:, start : start + count] = grouped.transpose(2, 0, 1, 3)
        start += count
    first, second = patches.reshape(2, groups, start, features)
    return first, second


def _output_shape(layer: Node, shape: tuple[int, ...]) -> tuple[int, ...]:
    if not isinstance(layer.op, Conv2D):
        return shape[:-1]
    size = layer.op.window(weights_of(layer).shape).output_size(*shape[1:3])
    return shape[0], *map(int, size)  # type: ignore[arg-type]


def _position_count(layer: Node, shape: tuple[int, ...]) -> int:
    return math.prod(_output_shape(layer, shape))


def _pixels_at(
    layer: Node, shape: tuple[int, ...], positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The input pixel under each tap of each output position, and which taps meet padding."""
    if not isinstance(layer.op, Conv2D):
        return positions[:, None], np.zeros((len(positions), 1), bool)
    window = layer.op.window(weights_of(layer).shape)
    height, width = shape[1:3]
    images, *places = np.unravel_index(positions, _output_shape(layer, shape))
    pads = window.pads(height, width)
    taps = np.indices(window.kernel).reshape(2, -1)
    rows, columns = (
        places[axis][:, None] * window.strides[axis] + taps[axis] * window.dilations[axis] - pad[0]
        for axis, pad in enumerate(pads)
    )
    is_padding = (rows < 0) | (rows >= height) | (columns < 0) | (columns >= width)
    pixels = (images[:, None] * height + rows) * width + columns
    return np.where(is_padding, 0, pixels), is_padding
