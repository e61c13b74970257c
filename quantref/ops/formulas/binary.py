"""Elementwise integer arithmetic on two tensors."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from quantref.arithmetic import Rescale, Rule
from quantref.arithmetic.rescale import UNCHANGED, real_multiplier, rescale_by
from quantref.graph import Node
from quantref.ops.formulas.base import Numbers, clamp_limits, formula, per_tensor


@dataclass(frozen=True, eq=False)
class RescaledPair(Numbers):
    """`clamp(rescale(combine(a', b')) + zero_point, low, high)`.

    `a' = a_rescale((a - a_zero_point) << left_shift)`, and likewise `b'`. For 8-bit and 16-bit
    codes each of these, and what `combine` makes of them, fits in 32 bits.
    """

    combine: Literal["add", "subtract", "multiply", "squared_difference"]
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


@formula("add")
def _add(node: Node, rule: Rule) -> RescaledPair | None:
    """Both operands are brought to one fine scale, then combined and rescaled."""
    params, limits = per_tensor(node), clamp_limits(node, rule)
    if params is None or limits is None:
        return None
    (a_scale, a_zero), (b_scale, b_zero), (y_scale, y_zero) = params
    left_shift = 20 if all(value.type.dtype.itemsize == 1 for value in node.inputs) else 15
    common = 2 * float(max(a_scale, b_scale))
    return RescaledPair(
        "add" if node.op.name == "Add" else "subtract",
        a_zero,
        b_zero,
        rescale_by(common / (2**left_shift * float(y_scale)), rule),
        y_zero,
        *limits,
        left_shift,
        rescale_by(float(a_scale) / common, rule),
        rescale_by(float(b_scale) / common, rule),
    )


@formula("multiply")
def _multiply(node: Node, rule: Rule) -> RescaledPair | None:
    params, limits = per_tensor(node), clamp_limits(node, rule)
    if params is None or limits is None:
        return None
    (a_scale, a_zero), (b_scale, b_zero), (y_scale, y_zero) = params
    rescale = rescale_by(real_multiplier(a_scale, b_scale, y_scale, rule.derivation), rule)
    return RescaledPair("multiply", a_zero, b_zero, rescale, y_zero, *limits)
