"""Recognizing activations, softmax and layer norm that a file spells out in float primitives."""

from functools import cache
from typing import Any

import numpy as np

from quantref.arithmetic.dtypes import is_float
from quantref.graph import Node, Operator, Value, apply, constant
from quantref.ops.activation import LINEAR
from quantref.ops.binary import Add, Divide, Multiply, Power, Subtract
from quantref.ops.normalization import LayerNorm, LogSoftmax, Softmax
from quantref.ops.reductions import Mean, ReduceMax, Sum
from quantref.ops.unary import (
    Activate,
    Erf,
    Exp,
    Gelu,
    HardSigmoid,
    HardSwish,
    Log,
    Rsqrt,
    Sigmoid,
    Silu,
    Sqrt,
    Square,
    Tanh,
)
from quantref.passes.engine import Match, Tree, rule
from quantref.passes.nodes import is_float32, is_plain, other_operand, rebuilt, scalar

_PRIMITIVES = (Add, Subtract, Multiply, Divide, Power, Activate, HardSigmoid, Sigmoid, Tanh, Erf)

# Dense where activations bend, and out to the limits of float32, where any clamp shows.
_MAGNITUDES = np.concatenate([np.arange(1, 129) / 16, np.geomspace(1e-6, 3e38, 64)])
_PROBES = np.concatenate([-_MAGNITUDES, _MAGNITUDES])


@cache
def _probed(activation: Operator) -> np.ndarray:
    with np.errstate(over="ignore"):
        return activation.compute(_PROBES)


def _likely_activation(kinds: set[type[Operator]]) -> Operator:
    if kinds & {Erf, Tanh}:
        return Gelu(approximate=Tanh in kinds)
    return Silu() if Sigmoid in kinds else HardSwish()


@rule(Tree((Multiply, Divide), _PRIMITIVES, limit=12))
def recognize_activation(*nodes: Node) -> Value | None:
    """Exporters order and group these formulas in many ways, so they are told by their values."""
    kinds = {type(node.op) for node in nodes}
    candidate = _likely_activation(kinds)
    inner = {node.output for node in nodes}
    operands = {value for node in nodes for value in node.inputs} - inner
    variables = [value for value in operands if scalar(value) is None]
    if len(nodes) < 2 or len(variables) != 1 or variables[0].type != nodes[0].output.type:
        return None
    if variables[0].type.dtype != np.float32 or any(v.type.dtype != np.float32 for v in inner):
        return None
    if any(value.type.quant is not None for value in operands):
        return None
    known = {value: np.float64(scalar(value) or 0) for value in operands}
    known[variables[0]] = _PROBES  # type: ignore[assignment]
    with np.errstate(all="ignore"):
        for node in reversed(nodes):
            known[node.output] = node.op.compute(*(known[value] for value in node.inputs))
        expected = _probed(candidate)
        allowed = 1e-6 * (np.abs(expected) + np.minimum(np.abs(_PROBES), 1))
        is_equal = np.all(np.abs(known[nodes[0].output] - expected) <= allowed)
    return apply(candidate, variables[0]) if is_equal else None


_VARIANCE = Match(Add, Match(Mean, Match((Power, Square, Multiply))), commutes=True)


@rule(Match(Divide, None, Match(Sqrt, _VARIANCE)))
def recognize_layer_norm(divide: Node, root: Node, *variance: Node) -> Value | None:
    return _layer_norm(divide, divide.inputs[0], *variance) if is_float32(root) else None


@rule(Match(Multiply, Match(Rsqrt, _VARIANCE), commutes=True))
def recognize_layer_norm_by_rsqrt(multiply: Node, root: Node, *variance: Node) -> Value | None:
    return _layer_norm(multiply, other_operand(multiply, root), *variance)


def _layer_norm(last: Node, centered: Value, add: Node, mean: Node, square: Node) -> Value | None:
    assert isinstance(mean.op, Mean)
    epsilon = scalar(other_operand(add, mean))
    if epsilon is None or not mean.op.keep_dims or not is_plain(last, add, mean):
        return None
    if not _is_square_of(square, centered) or last.output.type != centered.type:
        return None
    axes = mean.op.distinct_axes(centered.type.rank)
    x = _uncentered(centered, axes)
    return apply(LayerNorm(axes, epsilon, center=x is not None), x or centered)


def _is_square_of(node: Node, x: Value) -> bool:
    if node.inputs[0] is not x or node.output.type != x.type:
        return False
    if isinstance(node.op, Power):
        return node.inputs[1].type.quant is None and scalar(node.inputs[1]) == 2
    return node.inputs[-1] is x and is_plain(node)


def _uncentered(centered: Value, axes: tuple[int, ...]) -> Value | None:
    """x, if `centered` is x less its mean over these axes."""
    subtract = centered.producer
    if subtract is None or not isinstance(subtract.op, Subtract):
        return None
    x, mean = subtract.inputs[0], subtract.inputs[1].producer
    if mean is None or not isinstance(mean.op, Mean) or not is_plain(subtract, mean):
        return None
    is_same_mean = mean.op.keep_dims and mean.op.distinct_axes(mean.inputs[0].type.rank) == axes
    return x if is_same_mean and mean.inputs[0] is x else None


@rule(Match((Multiply, Add), Match(LayerNorm), commutes=True))
def fold_into_layer_norm(node: Node, norm: Node) -> Value | None:
    """A constant factor becomes the scale, and a constant term the bias."""
    operand: Any = other_operand(node, norm)
    if operand.data is None or not is_plain(node, norm) or node.output.type != norm.output.type:
        return None
    if isinstance(node.op, Multiply):
        return rebuilt(norm, norm.op, *norm.inputs, operand) if len(norm.inputs) == 1 else None
    if len(norm.inputs) == 3:
        return None
    scale = norm.inputs[1:] or [constant(np.ones_like(operand.data))]
    return rebuilt(norm, norm.op, norm.inputs[0], *scale, operand)


@rule(Match(Divide, None, Match(Sum)))
def recognize_softmax(divide: Node, total: Node) -> Value | None:
    """Not in float16, where ONNX's attention asks for each step to be rounded."""
    if divide.inputs[0] is not total.inputs[0] or divide.output.type.dtype == np.float16:
        return None
    return _softmax(Softmax, divide, total)


@rule(Match(Subtract, None, Match(Log, Match(Sum, Match(Exp)))))
def recognize_log_softmax(subtract: Node, log: Node, total: Node, exp: Node) -> Value | None:
    is_same = subtract.inputs[0] is exp.inputs[0] and log.output.type == total.output.type
    return _softmax(LogSoftmax, subtract, total) if is_same else None


def _softmax(kind: type[Softmax | LogSoftmax], last: Node, total: Node) -> Value | None:
    """The softmax of x, if `total` sums `exp(x - max(x))` along one axis."""
    exp = total.inputs[0].producer
    shift = exp.inputs[0].producer if exp and isinstance(exp.op, Exp) else None
    peak = shift.inputs[1].producer if shift and isinstance(shift.op, Subtract) else None
    if not (exp and shift and peak and isinstance(peak.op, ReduceMax)):
        return None
    assert isinstance(total.op, Sum)
    x, axes = shift.inputs[0], total.op.distinct_axes(exp.output.type.rank)
    if peak.inputs[0] is not x or len(axes) != 1 or peak.op.distinct_axes(x.type.rank) != axes:
        return None
    is_bare = all(
        node.output.type.quant is None and getattr(node.op, "activation", LINEAR) == LINEAR
        for node in (last, total, exp, shift, peak)
    )
    keeps_type = is_float(x.type.dtype) and last.output.type == x.type
    fits = is_bare and keeps_type and total.op.keep_dims and peak.op.keep_dims
    return apply(kind(axes[0]), x) if fits else None


IDIOMS = (
    recognize_softmax,
    recognize_log_softmax,
    recognize_activation,
    recognize_layer_norm,
    recognize_layer_norm_by_rsqrt,
    fold_into_layer_norm,
)
