"""Means and softmax of 8-bit codes, with their division in float32."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from quantref.arithmetic import FloatRescale, Quantizing, Rule, dequantize, libm, quantize
from quantref.arithmetic.dtypes import saturate
from quantref.graph import Node
from quantref.ops.activation import LINEAR
from quantref.ops.formulas.base import Numbers, formula, per_tensor
from quantref.ops.formulas.reduction import RescaledSum
from quantref.ops.formulas.softmax import distances, ordered_sum
from quantref.ops.normalization import Softmax
from quantref.ops.pooling import AveragePool2D
from quantref.ops.reductions import Mean

# The runtime scales its exponentials so that their sum stays e**5 below the largest float32.
_SOFTMAX_HEADROOM = 5


@dataclass(frozen=True, eq=False)
class RatioSoftmax(Numbers):
    """`saturate(even(exps * factor / total) + zero_point)`, where only `even` rounds.

    `exps` holds 256 float32 values, indexed by `max - x`; the total adds them in order, in float32.
    """

    exps: np.ndarray
    factor: np.float32
    zero_point: int

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        assert isinstance(node.op, Softmax)
        exps = self.exps[distances(x, node.op.axis)]
        steps = exps.astype(np.float64) * self.factor / ordered_sum(exps, node.op.axis)
        return saturate(np.rint(steps) + self.zero_point, node.output.type.dtype)


@dataclass(frozen=True)
class OrderedAverage(Numbers):
    """`saturate(even(total / count / y_scale + y_zero_point))`, all in float32.

    The total adds a window's real values one by one, row after row. Ties are common, and any other
    order breaks them differently.
    """

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        op = node.op
        assert isinstance(op, AveragePool2D)
        real = dequantize(x, node.inputs[0].type.params)
        total = reduce(np.add, (pixels for _, pixels in op.window.taps(real, 0)))
        mean = op.activation(total / op.counts(*x.shape[1:3]).astype(np.float32))
        return quantize(mean, node.output.type.params, Quantizing.SHIFTED_EVEN)


def _mean(node: Node, axes: tuple[int, ...]) -> RescaledSum | None:
    params, x = per_tensor(node, widest=1), node.inputs[0].type
    if params is None or not x.is_static:
        return None
    (x_scale, x_zero), (y_scale, y_zero) = params
    count = math.prod(x.dims[axis] for axis in axes)
    factor = np.asarray(x_scale / (y_scale * np.float32(count)))
    if not np.isfinite(factor):
        return None
    return RescaledSum(
        axes=axes, bias=-count * x_zero, rescale=FloatRescale(factor), zero_point=y_zero
    )


@formula("float-mean", Mean)
def _float_mean(node: Node, rule: Rule) -> RescaledSum | None:
    assert isinstance(node.op, Mean)
    return _mean(node, node.op.distinct_axes(node.inputs[0].type.rank))


@formula("float-average-pool", AveragePool2D)
def _float_average_pool(node: Node, rule: Rule) -> RescaledSum | OrderedAverage | None:
    """A window over the whole image sums codes; any other sums real values."""
    op, x = node.op, node.inputs[0].type
    assert isinstance(op, AveragePool2D)
    if per_tensor(node, widest=1) is None or not x.is_static:
        return None
    size = x.dims[1], x.dims[2]
    is_global = op.window.kernel == size and not np.any(op.window.pads(*size))
    if is_global and op.activation == LINEAR:
        return _mean(node, (1, 2))
    return OrderedAverage()


@formula("ratio-softmax", Softmax)
def _ratio_softmax(node: Node, rule: Rule) -> RatioSoftmax | None:
    op, x = node.op, node.inputs[0].type
    assert isinstance(op, Softmax)
    params, length = per_tensor(node, widest=1), x.shape[op.axis]
    if params is None or op.beta != 1 or not isinstance(length, int) or not length:
        return None
    (x_scale, _), (y_scale, y_zero) = params
    share = np.finfo(np.float32).max / np.float32(length)
    [logarithm] = libm.evaluate("log", np.array([share]))
    lift = (float(logarithm) - _SOFTMAX_HEADROOM) / float(x_scale)
    exps = np.exp((lift - np.arange(256)) * float(x_scale)).astype(np.float32)
    # Neither step changes a result; they keep the kernels' products finite and normal.
    exps = np.where(exps < 2.0**-20, 0, np.ldexp(exps, -40))
    return RatioSoftmax(exps, np.floor(1 / y_scale), y_zero) if y_scale > 2**-24 else None
