"""Adding and multiplying 8-bit codes in float32, with the zero point added before rounding."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import Rule
from quantref.arithmetic.fma import fma
from quantref.graph import Node
from quantref.ops.binary import Add, Multiply
from quantref.ops.formulas.base import Numbers, Real, clamp_limits, formula, per_tensor

# With larger factors a result may not fit the int32 that the runtime converts it to.
_LARGEST_ADD_FACTOR = 2.0**21
_LARGEST_PRODUCT_FACTOR = 2.0**15


@dataclass(frozen=True)
class FusedAdd(Numbers):
    """`clamp(even(fma(a, a_factor, fma(b, b_factor, offset))), low, high)` on raw codes."""

    a_factor: np.float32
    b_factor: np.float32
    offset: np.float32
    low: int
    high: int

    def apply(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        total = fma(a, self.a_factor, fma(b, self.b_factor, self.offset))
        return np.clip(np.rint(total), self.low, self.high)


@dataclass(frozen=True)
class FloatProduct(Numbers):
    """`clamp(even((a - a_zero_point) * (b - b_zero_point) * factor + zero_point), low, high)`.

    The integer product becomes a float32, and the multiplication and the addition each round.
    """

    a_zero_point: int
    b_zero_point: int
    factor: np.float32
    zero_point: int
    low: int
    high: int

    def apply(self, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = a.astype(np.float32) - self.a_zero_point, b.astype(np.float32) - self.b_zero_point
        return np.clip(np.rint(a * b * self.factor + self.zero_point), self.low, self.high)


def _mixes_dtypes(node: Node) -> bool:
    """No kernel takes signed and unsigned codes at once, so such a node computes on real values."""
    return len({value.type.dtype for value in (*node.inputs, node.output)}) > 1


@formula("fused-add", Add)
def _fused_add(node: Node, rule: Rule) -> FusedAdd | Real | None:
    params = per_tensor(node, widest=1)
    if params is None or (limits := clamp_limits(node, rule)) is None:
        return None
    if _mixes_dtypes(node):
        return Real(rule.quantizing)
    (a_scale, a_zero), (b_scale, b_zero), (y_scale, y_zero) = params
    a_factor, b_factor = a_scale / y_scale, b_scale / y_scale
    if max(a_factor, b_factor) > _LARGEST_ADD_FACTOR:
        return None
    offset = np.float32(y_zero - fma(a_factor, a_zero, b_factor * b_zero))
    return FusedAdd(a_factor, b_factor, offset, *limits)


@formula("float-multiply", Multiply)
def _float_multiply(node: Node, rule: Rule) -> FloatProduct | Real | None:
    params = per_tensor(node, widest=1)
    if params is None or (limits := clamp_limits(node, rule)) is None:
        return None
    if _mixes_dtypes(node):
        return Real(rule.quantizing)
    (a_scale, a_zero), (b_scale, b_zero), (y_scale, y_zero) = params
    factor = a_scale * b_scale / y_scale
    if factor > _LARGEST_PRODUCT_FACTOR:
        return None
    return FloatProduct(a_zero, b_zero, factor, y_zero, *limits)
