"""Whether a node's result can outgrow the 32 bits that runtimes hold it in before they clamp it.

They then return noise, where the formulas here saturate. It takes an output scale that is
thousands of times too fine for its data.
"""

import math

from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import integer_range
from quantref.graph import Node
from quantref.ops.binary import Divide, Multiply
from quantref.ops.products import MatMul, Product
from quantref.ops.reductions import ReduceProduct, Sum
from quantref.ops.unary import Rsqrt


def may_overflow(node: Node) -> bool:
    quants = [value.type.quant for value in node.inputs[:2] if value.type.quant is not None]
    y = node.outputs[0].type.quant
    # A result that is itself 32-bit has no clamp to miss.
    if y is None or y.dtype.itemsize > 2 or not quants:
        return False
    # A value is shifted left before its mantissa, of a half or more, scales it down.
    return _largest_result(node, quants) >= 2**30 * float(y.scale.min())


def _largest_result(node: Node, quants: list[QuantParams]) -> float:
    extents = [_extent(quant) for quant in quants]
    match node.op:
        case Product():
            return math.prod(extents) * _depth(node)
        case Multiply():
            return math.prod(extents)
        case Divide():
            return extents[0] / float(quants[-1].scale.min())
        case Rsqrt():
            return float(quants[0].scale.min()) ** -0.5
        case Sum():
            return extents[0] * _reduced(node)
        case ReduceProduct():
            return 2.0 ** min(math.log2(extents[0]) * _reduced(node), 999)
    return max(extents)


def _extent(quant: QuantParams) -> float:
    lowest, highest = integer_range(quant.dtype)
    steps = max(highest - int(quant.zero_point.min()), int(quant.zero_point.max()) - lowest)
    return steps * float(quant.scale.max())


def _depth(node: Node) -> int:
    """How many products each result sums; one while that is not known."""
    w = node.inputs[1].type
    if not w.is_static:
        return 1
    if isinstance(node.op, MatMul):
        return w.dims[-1 if node.op.transpose_b else -2]
    return math.prod(w.dims[1:])


def _reduced(node: Node) -> int:
    x, y = node.inputs[0].type, node.output.type
    return x.size // max(y.size, 1) if x.is_static else 1
