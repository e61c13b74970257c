"""The integer forms of division, parametric ReLU and comparison. All are purely elementwise."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import Derivation, Rescale, Rule, fixed_point
from quantref.arithmetic.dtypes import integer_range, saturate
from quantref.arithmetic.rescale import real_multiplier, rescale_by, split_multiplier
from quantref.graph import Node
from quantref.ops.binary import Comparison, Divide, PRelu
from quantref.ops.formulas.base import (
    Numbers,
    Unverified,
    clamp_limits,
    formula,
    per_tensor,
    scale_and_zero,
)


@dataclass(frozen=True, eq=False)
class Quotient(Numbers):
    """The dividend times the divisor's fixed-point reciprocal, rescaled and clamped.

    Dividing by zero gives the limit on the dividend's side.
    """

    a_zero_point: int
    b_zero_point: int
    mantissa: np.ndarray
    exponent: np.ndarray
    zero_point: int
    low: int
    high: int

    def apply(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        divisor = b.astype(np.int64) - self.b_zero_point
        dividend = (a.astype(np.int64) - self.a_zero_point) * np.where(divisor < 0, -1, 1)
        inverse, inverse_exponent = fixed_point.reciprocal(np.maximum(np.abs(divisor), 1))
        headroom = 31 - fixed_point.bit_length(np.maximum(dividend, ~dividend))
        quotient = fixed_point.multiply(dividend << headroom, inverse)
        # Beyond an exponent of zero, every quotient but zero saturates.
        exponent = np.minimum(self.exponent - inverse_exponent - headroom, 0)
        steps = fixed_point.scale(quotient, self.mantissa, exponent)
        steps = np.where(divisor == 0, dividend << 32, steps)
        return np.clip(steps + self.zero_point, self.low, self.high)


@dataclass(frozen=True, eq=False)
class SlopedPair(Numbers):
    """`rescale(a')` where `a' >= 0`, else `negative_rescale(a' * b')`; plus the zero point.

    `a'` and `b'` are the codes less their zero points.
    """

    a_zero_point: int
    b_zero_point: int
    rescale: Rescale
    negative_rescale: Rescale
    zero_point: int

    def apply(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        x, slope = a.astype(np.int64) - self.a_zero_point, b.astype(np.int64) - self.b_zero_point
        steps = np.where(x >= 0, self.rescale.apply(x), self.negative_rescale.apply(x * slope))
        return saturate(steps + self.zero_point, node.output.type.dtype)


@dataclass(frozen=True, eq=False)
class RescaledComparison(Numbers):
    """Compares `a_rescale((a - a_zero_point) << 8)` with the like of b: values to 1/256."""

    a_zero_point: int
    b_zero_point: int
    a_rescale: Rescale
    b_rescale: Rescale

    def apply(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return node.op.compute(
            self.a_rescale.apply((a.astype(np.int64) - self.a_zero_point) << 8),
            self.b_rescale.apply((b.astype(np.int64) - self.b_zero_point) << 8),
        )


@formula("divide", Divide)
def _divide(node: Node, rule: Rule) -> Quotient | Unverified | None:
    if (params := per_tensor(node)) is None or (limits := clamp_limits(node, rule)) is None:
        return None
    (a_scale, a_zero), (b_scale, b_zero), (y_scale, y_zero) = params
    mantissa, exponent = split_multiplier(float(a_scale) / (float(b_scale) * float(y_scale)))
    numbers = Quotient(a_zero, b_zero, mantissa, exponent, y_zero, *limits)
    # A small dividend over a large divisor can make the runtimes shift by more than 31 bits, which
    # C leaves undefined. They then return noise where the quotient rounds to zero.
    largest = max(abs(code - b_zero) for code in integer_range(node.inputs[1].type.dtype))
    return Unverified(numbers) if largest.bit_length() - 1 > exponent else numbers


@formula("prelu", PRelu)
def _prelu(node: Node, rule: Rule) -> SlopedPair | None:
    if (params := per_tensor(node)) is None:
        return None
    (a_scale, a_zero), (b_scale, b_zero), (y_scale, y_zero) = params
    # With no product to widen first, C divides two float32 scales in float32.
    plain = Derivation.FLOAT32 if rule.derivation == Derivation.MIXED else rule.derivation
    positive = rescale_by(real_multiplier(a_scale, 1, y_scale, plain), rule)
    negative = rescale_by(real_multiplier(a_scale, b_scale, y_scale, rule.derivation), rule)
    return SlopedPair(a_zero, b_zero, positive, negative, y_zero)


@formula("compare", Comparison)
def _compare(node: Node, rule: Rule) -> RescaledComparison | Unverified | None:
    if (params := scale_and_zero(node.inputs)) is None:
        return None
    (a_scale, a_zero), (b_scale, b_zero) = params
    numbers = RescaledComparison(
        a_zero, b_zero, rescale_by(a_scale, rule), rescale_by(b_scale, rule)
    )
    # From a scale of one on, TFLite Micro aborts and LiteRT returns noise.
    return numbers if max(a_scale, b_scale) < 1 else Unverified(numbers)
