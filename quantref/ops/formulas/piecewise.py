"""Piecewise linear and quadratic functions of one tensor, computed in integers."""

from dataclasses import replace

import numpy as np

from quantref.arithmetic import Rounding, Rule, fixed_point
from quantref.arithmetic.dtypes import is_byte
from quantref.arithmetic.rescale import (
    narrow_mantissa,
    real_multiplier,
    rescale_by,
    shifted_by,
    split_multiplier,
)
from quantref.graph import Node
from quantref.ops.activation import LINEAR
from quantref.ops.formulas.base import Unverified, code_limits, formula, per_tensor, shares_dtype
from quantref.ops.formulas.table import Table, WideTable, every_code, table_of
from quantref.ops.unary import Abs, Activate, HardSwish, Quantize


@formula("requantize", Quantize, Activate, Abs)
def _requantize(node: Node, rule: Rule) -> Table | WideTable | None:
    """A change of scale, with the operator's slope and clamp if it has them."""
    if (params := per_tensor(node)) is None:
        return None
    (x_scale, x_zero), (y_scale, y_zero) = params
    activation = getattr(node.op, "activation", LINEAR)
    centered = every_code(node.inputs[0].type.dtype) - x_zero
    if isinstance(node.op, Abs):
        centered = np.abs(centered)

    def times(slope: float) -> np.ndarray:
        real = real_multiplier(x_scale, np.float32(abs(slope)), y_scale, rule.derivation)
        return rescale_by(real, rule).apply(centered) * (-1 if slope < 0 else 1)

    scaled = times(1)
    if activation.slope != 1:
        scaled = np.where(centered < 0, times(activation.slope), scaled)
    limits = code_limits(activation, node.output.type, rule)
    return table_of(node, np.clip(scaled + y_zero, *limits))


@formula("vector-requantize", Quantize)
def _vector_requantize(node: Node, rule: Rule) -> Table | WideTable | Unverified | None:
    """For a kernel whose vectors round ties upward, and whose last elements follow the rule."""
    vectors = _requantize(node, replace(rule, rounding=Rounding.DOUBLE_UP))
    tail = _requantize(node, rule)
    if vectors is None or tail is None:
        return None
    return tail if np.array_equal(vectors.entries, tail.entries) else Unverified(vectors)


@formula("clamp-requantize", Activate)
def _clamp_requantize(node: Node, rule: Rule) -> Table | WideTable | None:
    """A clamp in the input's quantization, and then a change of scale."""
    assert isinstance(node.op, Activate)
    if (params := per_tensor(node)) is None or node.op.activation.slope != 1:
        return None
    (x_scale, x_zero), (y_scale, y_zero) = params
    x = node.inputs[0].type
    clamped = np.clip(every_code(x.dtype), *code_limits(node.op.activation, x, rule))
    rescale = rescale_by(real_multiplier(x_scale, 1, y_scale, rule.derivation), rule)
    return table_of(node, rescale.apply(clamped - x_zero) + y_zero)


@formula("hard-swish", HardSwish)
def _hard_swish(node: Node, rule: Rule) -> Table | WideTable | None:
    """`x * gate` in 16-bit fixed point, where the gate maps -3..3 to 0..1."""
    dtype = node.inputs[0].type.dtype
    if (params := per_tensor(node)) is None or not is_byte(dtype):
        return None
    (x_scale, x_zero), (y_scale, y_zero) = params
    fine = (every_code(dtype) - x_zero) << 7
    (y_mantissa, y_exponent), (gate_mantissa, gate_exponent) = (
        split_multiplier(real_multiplier(x_scale, 1 / 128, scale, rule.derivation))
        for scale in (y_scale, 3 / 32768)
    )
    # The runtimes refuse larger exponents, and smaller ones shift a 16-bit value too far.
    if not -15 < y_exponent <= 0:
        return None

    def times(values: np.ndarray, mantissa: np.ndarray) -> np.ndarray:
        return (values * narrow_mantissa(mantissa, 16) + 2**14) >> 15

    if gate_exponent > 0:
        # The last doubling comes after the product, so that it overrides any earlier saturation.
        widened = np.clip(fine << (gate_exponent - 1), -32768, 32767)
        gate = np.clip(2 * times(widened, gate_mantissa), -32768, 32767)
    else:
        gate = fixed_point.shift_right(times(fine, gate_mantissa), -gate_exponent)
    gated = np.trunc(((gate + 32768) >> 1) * times(fine, y_mantissa) / 32768).astype(np.int64)
    return table_of(node, fixed_point.shift_right(gated, -y_exponent) + y_zero)


@formula("requantize-q8", Quantize, Activate)
def _requantize_q8(node: Node, rule: Rule) -> Table | WideTable | None:
    """A change of scale and a slope, by multipliers with eight fractional bits."""
    if (params := per_tensor(node)) is None:
        return None
    (x_scale, x_zero), (y_scale, y_zero) = params
    activation = getattr(node.op, "activation", LINEAR)
    ratios = x_scale / y_scale * np.array([1, activation.slope], np.float32)
    if not np.all((np.abs(ratios) >= 1 / 256) & (np.abs(ratios) <= 128)):
        return None
    positive, negative = np.rint(256 * ratios).astype(np.int64)
    centered = every_code(node.inputs[0].type.dtype) - x_zero
    steps = shifted_by(8, rule).apply(centered * np.where(centered < 0, negative, positive))
    return table_of(node, np.clip(steps + y_zero, *code_limits(activation, node.output.type, rule)))


@formula("clamp-codes", Activate)
def _clamp_codes(node: Node, rule: Rule) -> Table | WideTable | None:
    """A clamp in the input's quantization, whatever the output's."""
    assert isinstance(node.op, Activate)
    x = node.inputs[0].type
    if not shares_dtype(node) or node.op.activation.slope != 1:
        return None
    return table_of(node, np.clip(every_code(x.dtype), *code_limits(node.op.activation, x, rule)))
