"""The integer forms of 16-bit softmax, log-softmax and L2 normalization."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from quantref.arithmetic import Derivation, Rescale, Rule, fixed_point, libm
from quantref.arithmetic.dtypes import integer_range, is_byte, saturate
from quantref.arithmetic.interpolation import interpolate, sample_function
from quantref.arithmetic.rescale import rescale_by
from quantref.graph import Node
from quantref.ops.formulas import softmax
from quantref.ops.formulas.base import Numbers, formula, has_output, per_tensor
from quantref.ops.normalization import L2Normalize, LogSoftmax, Softmax


@dataclass(frozen=True, eq=False)
class WideSoftmax(Numbers):
    """Softmax of int16 codes, through samples of `exp` on -10..0 and `1 / (1 + x)` on 0..1."""

    rescale: Rescale
    exps: np.ndarray
    reciprocals: np.ndarray

    def exps_at(self, distances: np.ndarray) -> np.ndarray:
        return interpolate(self.exps, np.maximum(self.rescale.apply(-distances) + 32767, -32768))

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        assert isinstance(node.op, Softmax)
        exps = self.exps_at(softmax.distances(x, node.op.axis))
        total = np.maximum(exps.sum(node.op.axis, keepdims=True), 1)
        shift = fixed_point.bit_length(total) - 1
        # The total becomes 1 + x, with 16 fractional bits.
        normalized = fixed_point.shift_right(total << 16, shift)
        inverse = interpolate(self.reciprocals, np.minimum(normalized - 3 * 2**15, 32767))
        return np.clip(fixed_point.shift_right(exps * inverse, shift), 0, 32767)


@dataclass(frozen=True, eq=False)
class FixedLogSoftmax(Numbers):
    """`logs - log(total)` in sixteenths below the highest code. `exps` is as in `FixedSoftmax`.

    `logs` holds each distance from the maximum as a negative Q5.26 value.
    """

    exps: np.ndarray
    logs: np.ndarray

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        assert isinstance(node.op, LogSoftmax)
        below = softmax.distances(x, node.op.axis)
        total = softmax.sum_of_exps(self.exps[below].astype(np.int64), node.op.axis)
        logs = self.logs[below] - fixed_point.logarithm(total, softmax.SUM_FRACTION_BITS)
        dtype = node.output.type.dtype
        return saturate(fixed_point.shift_right(logs, 22) + integer_range(dtype)[1], dtype)


@dataclass(frozen=True, eq=False)
class FloatLogSoftmax(Numbers):
    """Log-softmax in float32, with `exps` as in `FloatSoftmax`."""

    exps: np.ndarray
    x_scale: np.float32
    scale: np.float32
    zero_point: int

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        assert isinstance(node.op, LogSoftmax)
        axis = node.op.axis
        totals = softmax.ordered_sum(self.exps[softmax.distances(x, axis)], axis)
        logs = libm.evaluate("log", totals.ravel()).reshape(totals.shape)
        codes = x.astype(np.float32)
        largest = codes.max(axis, keepdims=True, initial=-np.inf)
        steps = self.x_scale / self.scale * codes - (self.x_scale * largest + logs) / self.scale
        return saturate(np.rint(steps) + self.zero_point, node.output.type.dtype)


@dataclass(frozen=True)
class FixedL2Normalize(Numbers):
    """`128 * x' / sqrt(sum(x'**2)) + zero_point` in fixed point, with `x' = x - x_zero_point`."""

    x_zero_point: int
    zero_point: int
    # Whether the factor 128 multiplies x' before the first rounding, or joins the exponent.
    widens_first: bool

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        assert isinstance(node.op, L2Normalize)
        centered = x.astype(np.int64) - self.x_zero_point
        squares = np.square(centered).sum(node.op.axis, keepdims=True)
        mantissa, exponent = fixed_point.inverse_sqrt(squares)
        early = 7 if self.widens_first else 0
        steps = fixed_point.scale(centered << early, mantissa, exponent + 7 - early)
        return saturate(steps + self.zero_point, node.output.type.dtype)


@cache
def _wide_samples(in_float64: bool) -> tuple[np.ndarray, np.ndarray]:
    real = np.float64 if in_float64 else np.float32
    exp = np.exp if in_float64 else partial(libm.evaluate, "exp")
    y_scale = real(2) / 65535
    return (
        sample_function(exp, real(10) / 65535, 32767, y_scale),
        sample_function(lambda x: 1 / (1 + x), real(1) / 65535, -32768, y_scale),
    )


@formula("wide-softmax", Softmax)
def _wide_softmax(node: Node, rule: Rule) -> WideSoftmax | None:
    """The rule's derivation is the precision of the samples."""
    assert isinstance(node.op, Softmax)
    params = per_tensor(node)
    if params is None or node.op.beta <= 0 or not has_output(node, "int16", 2**-15, 0):
        return None
    step = float(params[0][0]) * float(np.float32(node.op.beta)) / (10 / 65535)
    return WideSoftmax(
        rescale_by(step, rule), *_wide_samples(rule.derivation == Derivation.FLOAT64)
    )


@formula("log-softmax", LogSoftmax)
def _log_softmax(node: Node, rule: Rule) -> FixedLogSoftmax | None:
    dtype = node.inputs[0].type.dtype
    if not softmax.covers(node) or not has_output(node, dtype, 1 / 16, integer_range(dtype)[1]):
        return None
    logs = softmax.fixed_logs(node)
    return FixedLogSoftmax(softmax.fixed_exps(logs), logs)


@formula("float-log-softmax", LogSoftmax)
def _float_log_softmax(node: Node, rule: Rule) -> FloatLogSoftmax | None:
    assert isinstance(node.op, LogSoftmax)
    if not softmax.covers(node) or (params := per_tensor(node)) is None or node.op.beta != 1:
        return None
    return FloatLogSoftmax(softmax.float_exps(node), params[0][0], *params[1])


@formula("l2-normalize", L2Normalize)
def _l2_normalize(node: Node, rule: Rule) -> FixedL2Normalize | None:
    params, dtype = per_tensor(node), node.inputs[0].type.dtype
    middle = 128 if dtype == np.uint8 else 0
    if params is None or not is_byte(dtype) or not has_output(node, dtype, 1 / 128, middle):
        return None
    return FixedL2Normalize(params[0][1], middle, widens_first=dtype == np.uint8)
