"""Integer sums and means over axes."""

import math
from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import Rescale, Rule
from quantref.arithmetic.dtypes import saturate
from quantref.arithmetic.rescale import rescale_from, split_multiplier
from quantref.graph import Node
from quantref.ops.formulas.base import Numbers, formula, per_tensor
from quantref.ops.reductions import Reduction


@dataclass(frozen=True, eq=False)
class RescaledSum(Numbers):
    """`saturate(rescale(sum(x) + bias) + zero_point)`, summing raw codes over the node's axes."""

    bias: int
    rescale: Rescale
    zero_point: int

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        scaled = self.rescale.apply(_sums(node, x) + self.bias)
        return saturate(scaled + self.zero_point, node.output.type.dtype)


def _sums(node: Node, x: np.ndarray) -> np.ndarray:
    assert isinstance(node.op, Reduction)
    return x.sum(node.op.distinct_axes(x.ndim), np.int64, keepdims=node.op.keep_dims)


def _count(node: Node) -> int:
    """How many elements each sum has."""
    assert isinstance(node.op, Reduction)
    x = node.inputs[0].type
    return math.prod(x.dims[axis] for axis in node.op.distinct_axes(x.rank))


@formula("sum")
def _sum(node: Node, rule: Rule) -> RescaledSum | None:
    """A mean folds its division into the multiplier's mantissa, rounding down."""
    params = per_tensor(node)
    if params is None or not node.inputs[0].type.is_static or not (count := _count(node)):
        return None
    (x_scale, x_zero), (y_scale, y_zero) = params
    mantissa, exponent = map(int, split_multiplier(float(x_scale) / float(y_scale)))
    if node.op.name == "Mean":
        shift = min(count.bit_length() - 1, 32, 31 + exponent)
        mantissa, exponent = (mantissa << shift) // count, exponent - shift
    return RescaledSum(-count * x_zero, rescale_from(mantissa, exponent, rule), y_zero)
