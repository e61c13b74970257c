"""Softmax on integers. Each form looks up the exponential of a code's distance from the maximum."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import FixedRescale, Rounding, Rule, fixed_point, libm
from quantref.arithmetic.dtypes import integer_range, saturate
from quantref.arithmetic.rescale import fixed_rescale, round_away, split_multiplier
from quantref.graph import Node
from quantref.ops.formulas.base import Numbers, formula, per_tensor
from quantref.ops.normalization import Softmax

# Scaled distances are Q5.26, and sums of exponentials have 19 fractional bits.
_INTEGER_BITS = 5
_SUM_FRACTION_BITS = 19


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
        shift = exponent - _SUM_FRACTION_BITS + 31 - 8 * dtype.itemsize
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
    return fixed_point.shift_right(exps, 31 - _SUM_FRACTION_BITS).sum(axis, keepdims=True)


def ordered_sum(values: np.ndarray, axis: int) -> np.ndarray:
    """A sum from the first element to the last, where NumPy's own adds pairwise."""
    return np.cumsum(values, axis).take([-1], axis) if values.size else values


def scaled_distances(step: float) -> tuple[FixedRescale, int]:
    """The rescaling of a distance to Q5.26, and the greatest distance that it can hold."""
    mantissa, exponent = split_multiplier(min(step * 2 ** (31 - _INTEGER_BITS), 2**31 - 1))
    radius = int((2**_INTEGER_BITS - 1) * 2.0 ** (31 - _INTEGER_BITS - int(exponent)))
    return fixed_rescale(mantissa, exponent, Rounding.DOUBLE), radius


def fixed_exps(rescale: FixedRescale, radius: int) -> np.ndarray:
    """`exp(-distance)` in Q0.31 for each distance of two bytes."""
    exps = np.zeros(256, np.int32)
    within = np.arange(min(radius + 1, 256))
    exps[within] = fixed_point.exp_of_negative(rescale.apply(-within), _INTEGER_BITS)
    return exps


def float_exps(step: np.float32) -> np.ndarray:
    return libm.evaluate("exp", -step * np.arange(256, dtype=np.float32))


def _covers(node: Node) -> bool:
    assert isinstance(node.op, Softmax)
    is_narrow = node.inputs[0].type.dtype in (np.int8, np.uint8)
    return is_narrow and node.op.beta > 0 and per_tensor(node) is not None


@formula("softmax")
def _softmax(node: Node, rule: Rule) -> FixedSoftmax | None:
    """The output must spread 0..1 over all of its codes."""
    assert isinstance(node.op, Softmax)
    if not _covers(node):
        return None
    x, y = node.inputs[0].type.params, node.output.type.params
    low, high = integer_range(y.dtype)
    if y.zero_point != low or abs(y.scale * (high - low + 1) - 1) > 0.01:
        return None
    step = float(np.float32(node.op.beta)) * float(x.scale)
    return FixedSoftmax(fixed_exps(*scaled_distances(step)))


@formula("float-softmax")
def _float_softmax(node: Node, rule: Rule) -> FloatSoftmax | None:
    assert isinstance(node.op, Softmax)
    if not _covers(node):
        return None
    x, y = node.inputs[0].type.params, node.output.type.params
    exps = float_exps(np.float32(x.scale) * np.float32(node.op.beta))
    return FloatSoftmax(exps, np.float32(y.scale), int(y.zero_point))
