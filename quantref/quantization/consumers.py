"""Ranges that know their consumer: no codes are spent on values that nothing can tell apart."""

import math
from collections.abc import Mapping

from quantref.analysis.statistics import TensorStatistics
from quantref.graph import Graph, Node, Value
from quantref.ops.binary import Add
from quantref.ops.movement import Concatenate, Transpose, View
from quantref.ops.pooling import MaxPool2D
from quantref.ops.unary import Activate, Gelu, HardSwish, Sigmoid, Silu, Tanh
from quantref.quantization.layers import is_real

Tensors = Mapping[str, TensorStatistics]
Bounds = tuple[float, float]
_UNBOUNDED = (-math.inf, math.inf)


def needed_bounds(graph: Graph, tensors: Tensors, levels: int) -> dict[str, Bounds]:
    """For each tensor, the bounds past which its consumers no longer respond."""
    needed: dict[Value, Bounds] = dict.fromkeys(graph.outputs, _UNBOUNDED)
    for node in reversed(graph.nodes):
        result = needed.get(node.output, _UNBOUNDED)
        for index, value in enumerate(node.inputs):
            if is_real(value) and value.data is None:
                low, high = _operand_bounds(node, index, result, tensors, levels)
                known_low, known_high = needed.get(value, (low, high))
                needed[value] = min(low, known_low), max(high, known_high)
    return {value.name: needed.get(value, _UNBOUNDED) for value in graph.values.values()}


def _operand_bounds(
    node: Node, index: int, result: Bounds, tensors: Tensors, levels: int
) -> Bounds:
    # Past this, a sigmoid is within half a step of its limit.
    saturated = math.log(2 * levels)
    match node.op:
        case View() | Transpose() | Concatenate():
            return result
        case MaxPool2D(activation=clamp) | Activate(activation=clamp) if clamp.slope == 1:
            return max(result[0], clamp.low), min(result[1], clamp.high)
        case Add(activation=clamp) if clamp.slope == 1:
            other_low, other_high = _extremes(node.inputs[1 - index], tensors)
            if math.isfinite(other_low + other_high):
                return max(result[0], clamp.low) - other_high, min(
                    result[1], clamp.high
                ) - other_low
        case HardSwish():
            return -3.0, math.inf
        case Silu():
            return -saturated - 0.1, math.inf
        case Gelu():
            return -math.sqrt(2 * saturated), math.inf
        case Sigmoid():
            return -saturated - 0.1, saturated + 0.1
        case Tanh():
            return -saturated / 2, saturated / 2
    return _UNBOUNDED


def _extremes(value: Value, tensors: Tensors) -> Bounds:
    if value.data is not None and value.data.size:
        return float(value.data.min()), float(value.data.max())
    return tensors[value.name].range if value.name in tensors else _UNBOUNDED
