"""Integer sums, means and products over axes."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from quantref.arithmetic import Rescale, Rounding, Rule
from quantref.arithmetic.dtypes import integer_range, saturate
from quantref.arithmetic.rescale import fixed_rescale, rescale_by, rescale_from, split_multiplier
from quantref.graph import Node
from quantref.ops.formulas.base import Numbers, formula, per_tensor, shares_dtype
from quantref.ops.reductions import Mean, ReduceProduct, Reduction, Sum


@dataclass(frozen=True, eq=False)
class RescaledSum(Numbers):
    """`saturate(rescale(sum(x) + bias) + zero_point)`, summing raw codes over `axes`."""

    bias: int
    rescale: Rescale
    zero_point: int
    axes: tuple[int, ...]

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        sums = x.sum(self.axes, np.int64).reshape(node.output.type.dims)
        scaled = self.rescale.apply(sums + self.bias)
        return saturate(scaled + self.zero_point, node.output.type.dtype)


@dataclass(frozen=True)
class FloatSum(Numbers):
    """`saturate(even(sum(x) * factor + offset))` on raw codes, rounding each step to float32."""

    factor: np.float32
    offset: np.float32

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        steps = _sums(node, x).astype(np.float32) * self.factor + self.offset
        return saturate(np.rint(steps), node.output.type.dtype)


@dataclass(frozen=True, eq=False)
class TruncatedMean(Numbers):
    """The mean of the raw codes, truncated toward zero, and then requantized."""

    count: int
    x_zero_point: int
    rescale: Rescale
    zero_point: int

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        sums = _sums(node, x)
        means = np.sign(sums) * (np.abs(sums) // self.count)
        steps = self.rescale.apply(means - self.x_zero_point)
        return saturate(steps + self.zero_point, node.output.type.dtype)


@dataclass(frozen=True, eq=False)
class RunningProduct(Numbers):
    """A 32-bit product in index order, rescaled after each multiplication and once at the end."""

    x_zero_point: int
    rescale: Rescale
    zero_point: int

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        axes, y = _axes(node), node.output.type
        centered = x.astype(np.int64) - self.x_zero_point
        factors = np.moveaxis(centered, axes, range(len(axes))).reshape(_count(node), *y.dims)
        product = reduce(lambda a, b: self.rescale.apply(a * b).astype(np.int32), factors)
        return saturate(self.rescale.apply(product) + self.zero_point, y.dtype)


def _axes(node: Node) -> tuple[int, ...]:
    assert isinstance(node.op, Reduction)
    return node.op.distinct_axes(node.inputs[0].type.rank)


def _sums(node: Node, x: np.ndarray) -> np.ndarray:
    return x.sum(_axes(node), np.int64).reshape(node.output.type.dims)


def _count(node: Node) -> int:
    """How many elements each result reduces; 0 while the shape is not known."""
    x = node.inputs[0].type
    return math.prod(x.dims[axis] for axis in _axes(node)) if x.is_static else 0


@formula("sum", Sum, Mean)
def _sum(node: Node, rule: Rule) -> RescaledSum | None:
    """A mean folds its division into the multiplier's mantissa, rounding down."""
    if (params := per_tensor(node)) is None or not (count := _count(node)):
        return None
    (x_scale, x_zero), (y_scale, y_zero) = params
    mantissa, exponent = map(int, split_multiplier(float(x_scale) / float(y_scale)))
    if isinstance(node.op, Mean):
        shift = min(count.bit_length() - 1, 32, 31 + exponent)
        mantissa, exponent = (mantissa << shift) // count, exponent - shift
    return RescaledSum(-count * x_zero, rescale_from(mantissa, exponent, rule), y_zero, _axes(node))


@formula("float-sum", Sum, Mean)
def _float_sum(node: Node, rule: Rule) -> FloatSum | None:
    if (params := per_tensor(node)) is None or not (count := _count(node)):
        return None
    (x_scale, x_zero), (y_scale, y_zero) = params
    factor = x_scale / y_scale
    if isinstance(node.op, Mean):
        factor *= 1 / np.float32(count)
    return FloatSum(factor, y_zero - np.float32(count * x_zero) * factor)


@formula("truncated-mean", Mean)
def _truncated_mean(node: Node, rule: Rule) -> TruncatedMean | None:
    if (params := per_tensor(node)) is None or not (count := _count(node)):
        return None
    (x_scale, x_zero), (y_scale, y_zero) = params
    return TruncatedMean(count, x_zero, rescale_by(float(x_scale) / float(y_scale), rule), y_zero)


@formula("rounded-mean", Mean)
def _rounded_mean(node: Node, rule: Rule) -> RescaledSum | None:
    """The mean of the raw codes, with ties upward. The scales play no part."""
    if not shares_dtype(node) or not (count := _count(node)):
        return None
    lowest, highest = integer_range(node.output.type.dtype)
    if count * (highest - lowest + 1) > 2**29:
        return None
    # A 30-bit reciprocal, rounded up, divides such sums exactly.
    shift = 29 + count.bit_length()
    divide = fixed_rescale(-(-(2**shift) // count), 31 - shift, Rounding.FLOOR)
    return RescaledSum(count // 2 - count * lowest, divide, lowest, _axes(node))


@formula("running-product", ReduceProduct)
def _running_product(node: Node, rule: Rule) -> RunningProduct | None:
    """Each factor takes an equal share of the output's scale."""
    if (params := per_tensor(node)) is None or not (count := _count(node)):
        return None
    (x_scale, x_zero), (y_scale, y_zero) = params
    rescale = rescale_by(float(x_scale) / float(y_scale) ** (1 / count), rule)
    return RunningProduct(x_zero, rescale, y_zero)
