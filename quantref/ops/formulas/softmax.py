"""8-bit softmax. Each form looks up the exponential of a code's distance from the maximum."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import Rule, fixed_point, libm
from quantref.arithmetic.dtypes import integer_range, is_byte, saturate
from quantref.arithmetic.rescale import round_away, split_multiplier
from quantref.graph import Node
from quantref.ops.formulas.base import Numbers, formula, has_output, per_tensor
from quantref.ops.normalization import LogSoftmax, Softmax

SUM_FRACTION_BITS = 19
# Stands for a distance that Q5.26 cannot hold.
_TOO_FAR = -(2**31)


def distances(x: np.ndarray, axis: int) -> np.ndarray:
    """How far each code lies below the largest along `axis`."""
    return x.max(axis, keepdims=True, initial=integer_range(x.dtype)[0]) - x.astype(np.int64)


@dataclass(frozen=True, eq=False)
class FixedSoftmax(Numbers):
    """gemmlowp's softmax. `exps` holds 256 Q0.31 values (int32), indexed by `max - x`.

    With `total = sum((exps + 2**11) >> 12)` and `m, e = fixed_point.reciprocal(total)`, the result
    is `(exps * m + 2**30) >> 31`, shifted right with rounding by `e + 12 - output bits`, plus the
    output's lowest code, saturated. The total and the shift take 64 bits: from 512 equal logits
    on, they outgrow the runtimes' own 32.
    """

    exps: np.ndarray

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        assert isinstance(node.op, Softmax)
        dtype = node.output.type.dtype
        exps = self.exps[distances(x, node.op.axis)].astype(np.int64)
        mantissa, exponent = fixed_point.reciprocal(sum_of_exps(exps, node.op.axis))
        shift = exponent - SUM_FRACTION_BITS + 31 - 8 * dtype.itemsize
        steps = fixed_point.shift_right(fixed_point.multiply(exps, mantissa), shift)
        return saturate(steps + integer_range(dtype)[0], dtype)


@dataclass(frozen=True, eq=False)
class FloatSoftmax(Numbers):
    """`saturate(away(exps * (1 / (total * scale))) + zero_point)`, all in float32.

    `exps` holds 256 values, indexed by `max - x`; the total adds them in order.
    """

    exps: np.ndarray
    scale: np.float32
    zero_point: int

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        assert isinstance(node.op, Softmax)
        exps = self.exps[distances(x, node.op.axis)]
        steps = exps * (1 / (ordered_sum(exps, node.op.axis) * self.scale))
        return saturate(round_away(steps) + self.zero_point, node.output.type.dtype)


def sum_of_exps(exps: np.ndarray, axis: int) -> np.ndarray:
    return fixed_point.shift_right(exps, 31 - SUM_FRACTION_BITS).sum(axis, keepdims=True)


def ordered_sum(values: np.ndarray, axis: int) -> np.ndarray:
    """A sum from the first element to the last, where NumPy's own adds pairwise."""
    return np.cumsum(values, axis).take([-1], axis) if values.size else values


def _beta(node: Node) -> np.float32:
    assert isinstance(node.op, Softmax | LogSoftmax)
    return np.float32(node.op.beta)


def fixed_logs(node: Node) -> np.ndarray:
    """`-beta * scale * distance` in Q5.26, for each distance of two bytes."""
    step = float(_beta(node)) * float(node.inputs[0].type.params.scale)
    mantissa, exponent = split_multiplier(min(step * 2**26, 2**30 - 1))
    radius = int(31 * 2.0 ** (26 - int(exponent)))
    distance = np.arange(256)
    logs = fixed_point.scale(-np.minimum(distance, radius), mantissa, exponent)
    return np.where(distance <= radius, logs, _TOO_FAR)


def fixed_exps(logs: np.ndarray) -> np.ndarray:
    return np.where(logs == _TOO_FAR, 0, fixed_point.exp_of_negative(logs, 5)).astype(np.int32)


def float_exps(node: Node) -> np.ndarray:
    step = node.inputs[0].type.params.scale * _beta(node)
    return libm.evaluate("exp", -step * np.arange(256, dtype=np.float32))


def covers(node: Node) -> bool:
    is_rising = float(_beta(node)) > 0
    return is_rising and is_byte(node.inputs[0].type.dtype) and per_tensor(node) is not None


@formula("softmax", Softmax)
def _softmax(node: Node, rule: Rule) -> FixedSoftmax | None:
    """The output must spread 0..1 over all of its codes."""
    if not covers(node):
        return None
    dtype = node.output.type.dtype
    if not has_output(node, dtype, 256.0**-dtype.itemsize, integer_range(dtype)[0]):
        return None
    return FixedSoftmax(fixed_exps(fixed_logs(node)))


@formula("float-softmax", Softmax)
def _float_softmax(node: Node, rule: Rule) -> FloatSoftmax | None:
    if not covers(node) or (params := per_tensor(node)) is None:
        return None
    return FloatSoftmax(float_exps(node), *params[1])
