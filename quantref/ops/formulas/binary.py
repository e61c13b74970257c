"""Elementwise integer arithmetic on two tensors."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from quantref.arithmetic import FixedRescale, Rescale, Rounding, Rule
from quantref.arithmetic.dtypes import is_byte
from quantref.arithmetic.rescale import (
    UNCHANGED,
    fixed_rescale,
    real_multiplier,
    rescale_by,
    shifted_by,
)
from quantref.graph import Node
from quantref.ops.binary import Add, Multiply, SquaredDifference, Subtract
from quantref.ops.formulas.base import Numbers, Unverified, clamp_limits, formula, per_tensor

Combine = Literal["add", "subtract", "multiply", "squared_difference"]


@dataclass(frozen=True, eq=False)
class RescaledPair(Numbers):
    """`clamp(rescale(combine(a', b')) + zero_point, low, high)`.

    `a' = a_rescale((a - a_zero_point) << left_shift)`, and likewise `b'`. For 8-bit and 16-bit
    codes each of these, and what `combine` makes of them, fits in 32 bits.
    """

    combine: Combine
    a_zero_point: int
    b_zero_point: int
    rescale: Rescale
    zero_point: int
    low: int
    high: int
    left_shift: int = 0
    a_rescale: Rescale = UNCHANGED
    b_rescale: Rescale = UNCHANGED

    def apply(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a = self.a_rescale.apply((a.astype(np.int64) - self.a_zero_point) << self.left_shift)
        b = self.b_rescale.apply((b.astype(np.int64) - self.b_zero_point) << self.left_shift)
        if self.combine == "squared_difference":
            combined = np.square(a - b)
        else:
            combined = getattr(np, self.combine)(a, b)
        return np.clip(self.rescale.apply(combined) + self.zero_point, self.low, self.high)


def _sign(node: Node) -> Combine:
    return "add" if isinstance(node.op, Add) else "subtract"


def _is_narrow(node: Node) -> bool:
    return all(is_byte(value.type.dtype) for value in node.inputs)


def _on_common_scale(
    combine: Combine,
    params: list[tuple[np.float32, int]],
    limits: tuple[int, int],
    left_shift: int,
    rule: Rule,
) -> RescaledPair:
    """Both operands are brought to one fine scale, then combined and rescaled."""
    (a_scale, a_zero), (b_scale, b_zero), (y_scale, y_zero) = params
    common = 2 * float(max(a_scale, b_scale))
    fine = common / 2**left_shift
    combined = fine * fine if combine == "squared_difference" else fine
    rescale = rescale_by(combined / float(y_scale), rule)
    a_rescale, b_rescale = (rescale_by(float(scale) / common, rule) for scale in (a_scale, b_scale))
    return RescaledPair(
        combine, a_zero, b_zero, rescale, y_zero, *limits, left_shift, a_rescale, b_rescale
    )


@formula("add", Add, Subtract)
def _add(node: Node, rule: Rule) -> RescaledPair | Unverified | None:
    if (params := per_tensor(node)) is None or (limits := clamp_limits(node, rule)) is None:
        return None
    if _is_narrow(node):
        return _on_common_scale(_sign(node), params, limits, 20, rule)
    numbers = _on_common_scale(_sign(node), params, limits, 15, rule)
    # Between unequal powers of two, an option in a TFLite file can choose plain shifts instead.
    powers = np.log2([scale for scale, _ in params])
    may_shift = np.all(np.abs(powers - np.rint(powers)) < 1e-3) and np.ptp(powers) > 0
    return Unverified(numbers) if may_shift else numbers


@formula("add-negated", Subtract)
def _add_negated(node: Node, rule: Rule) -> RescaledPair | Unverified | None:
    """As "add" with the second multiplier negated, which turns its upward ties downward."""
    numbers = _add(node, rule)
    if not isinstance(numbers, RescaledPair) or not isinstance(numbers.b_rescale, FixedRescale):
        return numbers
    offset = np.asarray(np.maximum(numbers.b_rescale.offset - 1, 0))
    return replace(numbers, b_rescale=replace(numbers.b_rescale, offset=offset))


@formula("multiply", Multiply)
def _multiply(node: Node, rule: Rule) -> RescaledPair | None:
    if (params := per_tensor(node)) is None or (limits := clamp_limits(node, rule)) is None:
        return None
    (a_scale, a_zero), (b_scale, b_zero), (y_scale, y_zero) = params
    rescale = rescale_by(real_multiplier(a_scale, b_scale, y_scale, rule.derivation), rule)
    return RescaledPair("multiply", a_zero, b_zero, rescale, y_zero, *limits)


@formula("bounded-multiply", Multiply)
def _bounded_multiply(node: Node, rule: Rule) -> RescaledPair | Unverified | None:
    """As "multiply", for a runtime that leaves extreme multipliers to another."""
    if (numbers := _multiply(node, rule)) is None:
        return None
    a, b, y = (value.type.params.scale for value in (*node.inputs, node.output))
    return numbers if 2**-16 <= a * b / y < 256 else Unverified(numbers)


@formula("squared-difference", SquaredDifference)
def _squared_difference(node: Node, rule: Rule) -> RescaledPair | None:
    if (params := per_tensor(node)) is None or (limits := clamp_limits(node, rule)) is None:
        return None
    left_shift = 7 if _is_narrow(node) else 0
    return _on_common_scale("squared_difference", params, limits, left_shift, rule)


@formula("multiply-add", Add, Subtract)
def _multiply_add(node: Node, rule: Rule) -> RescaledPair | None:
    """Both operands take a 21-bit multiplier under one shift, and their sum rounds once."""
    params, limits = per_tensor(node), clamp_limits(node, rule)
    if params is None or limits is None or not _is_narrow(node):
        return None
    (a_scale, a_zero), (b_scale, b_zero), (y_scale, y_zero) = params
    ratios = np.array([a_scale, b_scale]) / y_scale
    if not np.all((ratios >= 2**-10) & (ratios < 256)):
        return None
    shift = 21 - int(np.frexp(ratios.max())[1])
    a_rescale, b_rescale = (
        fixed_rescale(multiplier, 31, Rounding.FLOOR) for multiplier in np.rint(ratios * 2**shift)
    )
    rescale = shifted_by(shift, rule)
    return RescaledPair(
        _sign(node), a_zero, b_zero, rescale, y_zero, *limits, 0, a_rescale, b_rescale
    )


@formula("requantize-add", Add, Subtract)
def _requantize_add(node: Node, rule: Rule) -> RescaledPair | None:
    """Each operand is rounded to the output's scale first."""
    if (params := per_tensor(node)) is None or (limits := clamp_limits(node, rule)) is None:
        return None
    (a_scale, a_zero), (b_scale, b_zero), (y_scale, y_zero) = params
    a_rescale, b_rescale = (
        rescale_by(real_multiplier(scale, 1, y_scale, rule.derivation), rule)
        for scale in (a_scale, b_scale)
    )
    return RescaledPair(
        _sign(node), a_zero, b_zero, UNCHANGED, y_zero, *limits, 0, a_rescale, b_rescale
    )
