"""Smooth functions of one tensor, tabulated as each runtime approximates them."""

import math
from functools import partial

import numpy as np

from quantref.arithmetic import Quantizing, Rule, fixed_point, libm, quantize
from quantref.arithmetic.dtypes import integer_range, is_byte
from quantref.arithmetic.interpolation import interpolate, sample_function, sigmoid_q15, tanh_q15
from quantref.arithmetic.rescale import rescale_from, split_multiplier
from quantref.graph import Node
from quantref.ops import unary
from quantref.ops.formulas.base import Unverified, formula, has_output, per_tensor
from quantref.ops.formulas.table import Table, WideTable, every_code, table_of


def _curve(node: Node, x: np.ndarray) -> np.ndarray:
    """The node's function in float32, rounded step by step as in C."""
    y = node.output.type.params
    lowest, highest = (
        np.float32(y.scale) * int(code - y.zero_point) for code in integer_range(y.dtype)
    )
    match node.op:
        case unary.Sigmoid():
            return 1 / (1 + libm.evaluate("exp", -x))
        case unary.Tanh():
            return libm.evaluate("tanh", x)
        case unary.Exp():
            return libm.evaluate("exp", x)
        case unary.Log():
            return np.where(x > 0, libm.evaluate("log", x), lowest)
        case unary.Rsqrt():
            return np.where(x > 0, 1 / np.sqrt(x), highest)
        case unary.Elu(alpha):
            return np.where(x < 0, alpha * libm.evaluate("expm1", x), x)
        case unary.Gelu(approximate=True):
            inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
            return 0.5 * x * (1 + libm.evaluate("tanh", inner))
        case unary.Gelu():
            return 0.5 * x * libm.evaluate("erfc", x * -math.sqrt(0.5))
    return node.op.compute(x)


def _real_inputs(node: Node) -> np.ndarray:
    x = node.inputs[0].type.params
    return (every_code(x.dtype) - x.zero_point).astype(np.float32) * x.scale


def _quantized_table(node: Node, real: np.ndarray, quantizing: Quantizing) -> Table | WideTable:
    return table_of(node, quantize(real, node.output.type.params, quantizing))


@formula("float-table", unary.Unary)
def _float_table(node: Node, rule: Rule) -> Table | WideTable | None:
    """The function at every 8-bit code, or interpolated between 513 of the int16 codes."""
    if (params := per_tensor(node)) is None:
        return None
    (x_scale, x_zero), (y_scale, _) = params
    dtype = node.inputs[0].type.dtype
    if is_byte(dtype):
        return _quantized_table(node, _curve(node, _real_inputs(node)), rule.quantizing)
    if dtype != np.int16 or not has_output(node, dtype, y_scale, 0):
        return None
    samples = sample_function(partial(_curve, node), x_scale, x_zero, y_scale)
    return table_of(node, interpolate(samples, every_code(dtype)))


@formula("exp-elu", unary.Elu)
def _exp_elu(node: Node, rule: Rule) -> Table | WideTable | None:
    """With `exp(x) - 1`, which loses bits that `expm1` keeps."""
    assert isinstance(node.op, unary.Elu)
    if per_tensor(node, widest=1) is None:
        return None
    x = _real_inputs(node)
    real = np.where(x < 0, node.op.alpha * (libm.evaluate("exp", x) - 1), x)
    return _quantized_table(node, real, rule.quantizing)


@formula("float64-sigmoid", unary.Sigmoid)
def _float64_sigmoid(node: Node, rule: Rule) -> Table | WideTable | None:
    if per_tensor(node, widest=1) is None:
        return None
    powers = np.exp(np.minimum(_real_inputs(node), 100).astype(np.float64))
    return _quantized_table(node, powers / (1 + powers), rule.quantizing)


@formula("truncated-sqrt", unary.Sqrt)
def _truncated_sqrt(node: Node, rule: Rule) -> Table | WideTable | None:
    if (params := per_tensor(node)) is None:
        return None
    y_scale, y_zero = params[1]
    return table_of(node, np.trunc(np.sqrt(np.maximum(_real_inputs(node), 0)) / y_scale) + y_zero)


@formula("fixed-rsqrt", unary.Rsqrt)
def _fixed_rsqrt(node: Node, rule: Rule) -> Table | WideTable | None:
    """Newton's steps on the code, with 20 fractional bits. Zero gives the highest code."""
    if (params := per_tensor(node)) is None:
        return None
    (x_scale, x_zero), (y_scale, y_zero) = params
    centered = np.maximum(every_code(node.inputs[0].type.dtype) - x_zero, 0)
    mantissas, exponents = fixed_point.inverse_sqrt(centered)
    inverses = fixed_point.scale(np.ones_like(centered), mantissas, exponents + 20)
    mantissa, exponent = split_multiplier(1 / (math.sqrt(x_scale) * float(y_scale)))
    steps = rescale_from(mantissa, max(exponent - 20, -31), rule).apply(inverses)
    return table_of(node, np.where(centered == 0, 2**31, steps + y_zero))


@formula("fixed-sigmoid", unary.Sigmoid, unary.Tanh)
def _fixed_sigmoid(node: Node, rule: Rule) -> Table | WideTable | None:
    """gemmlowp's functions on Q4.27, for an output that spreads their range over all codes."""
    params, dtype = per_tensor(node), node.inputs[0].type.dtype
    if params is None or not is_byte(dtype):
        return None
    is_tanh = isinstance(node.op, unary.Tanh)
    lowest, _ = integer_range(dtype)
    bits, zero_point = (7, lowest + 128) if is_tanh else (8, lowest)
    if not has_output(node, dtype, 2.0**-bits, zero_point):
        return None
    x_scale, x_zero = params[0]
    if x_scale >= 8:  # Q4.27 holds no such step
        return None
    mantissa, exponent = split_multiplier(float(x_scale) * 2**27)
    radius = int(15 * 2.0 ** (27 - int(exponent)))
    centered = every_code(dtype) - x_zero
    scaled = rescale_from(mantissa, exponent, rule).apply(np.clip(centered, -radius, radius))
    fine = (fixed_point.tanh if is_tanh else fixed_point.logistic)(scaled, 4)
    steps = fixed_point.shift_right(fine, 31 - bits)
    steps = np.select([centered <= -radius, centered >= radius], [-256, 256], steps)
    return table_of(node, steps + zero_point)


def _native_power(node: Node) -> int | None:
    """The power of two that the runtimes take the input's scale for, if it needs no multiplier."""
    logarithm = math.log2(node.inputs[0].type.params.scale)
    powers = (-12, -11) if isinstance(node.op, unary.Tanh) else (-12,)
    return next((power for power in powers if abs(logarithm - power) < 1e-3), None)


@formula("wide-sigmoid", unary.Sigmoid, unary.Tanh)
def _wide_sigmoid(node: Node, rule: Rule) -> Table | WideTable | None:
    """int16 codes are scaled by a 15-bit multiplier, rounded down, to index one sigmoid table."""
    params, dtype = per_tensor(node), node.inputs[0].type.dtype
    if params is None or dtype != np.int16 or not has_output(node, dtype, 2**-15, 0):
        return None
    x_scale, x_zero = params[0]
    is_tanh = isinstance(node.op, unary.Tanh)
    multiplier, shift = float(x_scale) * 3 * 4096, 0
    if (power := _native_power(node)) is not None:
        multiplier = 3 * 2.0 ** (12 + power)
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = 2 * multiplier, shift + 1
    scaled = (every_code(dtype) - x_zero) * int(min(multiplier, 2**31)) + ((1 << shift) >> 1)
    return table_of(node, (tanh_q15 if is_tanh else sigmoid_q15)(scaled >> shift))


@formula("scaled-wide-sigmoid", unary.Sigmoid, unary.Tanh)
def _scaled_wide_sigmoid(node: Node, rule: Rule) -> Table | WideTable | Unverified | None:
    """As "wide-sigmoid", for a runtime with another kernel for the scales that need none."""
    table = _wide_sigmoid(node, rule)
    return Unverified(table) if table and _native_power(node) is not None else table
