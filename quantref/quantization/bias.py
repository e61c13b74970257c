"""Bias correction: each channel keeps the mean that it has in the float model."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from quantref.arithmetic import dequantize
from quantref.graph import Graph
from quantref.quantization.consumers import needed_bounds
from quantref.quantization.layers import activation_of, is_layer
from quantref.quantization.weights import Rounded

# The low and high end of each channel, or of all: [2, channels] or [2, 1].
ActiveRange = np.ndarray

_MOST_ROWS = 4096
# A channel that is active in fewer rows than this leans on the mean of all rows.
_PRIOR_ROWS = 4
# Beyond what so few levels resolve, a smooth activation counts as flat.
_LEVELS = 4


def active_ranges(graph: Graph, factors: Mapping[str, np.ndarray]) -> dict[str, ActiveRange]:
    """Where each layer's output has an effect, once its channels have taken their factors."""
    bounds = needed_bounds(graph, {}, _LEVELS)
    ranges = {}
    for layer in filter(is_layer, graph.nodes):
        name, clamp = layer.output.name, activation_of(layer)
        ends = np.array(bounds[name])[:, None] * factors.get(name, 1)
        ranges[name] = np.clip(ends, clamp.low, clamp.high) if clamp.slope == 1 else ends
    return ranges


def with_corrected_bias(
    rounded: Rounded,
    weights: np.ndarray,
    exact: np.ndarray,
    noisy: np.ndarray,
    active: ActiveRange,
) -> Rounded:
    """The patches are the float model's and the integer one's: [groups, rows, features].

    So the correction covers this layer's rounding, and the drift of all layers before it. Only
    outputs in the `active` range count: an error where the activation is flat does no harm, and
    cancelling its mean would.
    """
    groups, rows, features = exact.shape
    every = -(-rows // _MOST_ROWS)
    shape = (groups, -1, features)
    expected = exact[:, ::every] @ weights.reshape(shape).mT
    actual = noisy[:, ::every] @ dequantize(rounded.codes, rounded.params).reshape(shape).mT
    errors = expected - actual
    expected += rounded.bias.reshape(groups, 1, -1)
    low, high = np.broadcast_to(active, (2, len(weights))).reshape(2, groups, 1, -1)
    counts = (expected > low) & (expected < high)
    total = (errors * counts).sum(1) + _PRIOR_ROWS * errors.mean(1)
    return replace(rounded, bias=rounded.bias + (total / (counts.sum(1) + _PRIOR_ROWS)).ravel())
