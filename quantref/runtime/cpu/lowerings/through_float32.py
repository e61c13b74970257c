"""Steps on narrow floats or codes that are defined in float32: convert, compute, convert back."""

from quantref.arithmetic.dtypes import FLOAT32
from quantref.graph import Node, TensorType, Value
from quantref.ops.formulas import Real
from quantref.ops.formulas.base import is_quantized
from quantref.ops.indexing import Gather, Slice
from quantref.ops.movement import Concatenate, Transpose, View
from quantref.ops.normalization import AlongAxis, LayerNorm, LocalResponseNorm
from quantref.ops.padding import Pad
from quantref.ops.pooling import Pool2D
from quantref.ops.products import Product
from quantref.ops.reductions import ArgExtreme, CumSum, ReduceMax, ReduceMin, Reduction
from quantref.ops.resize import Resize2D
from quantref.ops.scatter import Scatter
from quantref.ops.step import Step
from quantref.ops.unary import Cast, Dequantize
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.cpu.elementwise.loops import converted
from quantref.runtime.cpu.elementwise.storage import CODES, encoded, holds_reals
from quantref.runtime.cpu.lowerings.elementwise import store_with_users

# The kernels of these keep the definition's bits, so their results may be quantized.
_EXACT = (Pool2D, Resize2D, LayerNorm, LocalResponseNorm, ReduceMax, ReduceMin, CumSum, Scatter)
_MOVEMENTS = (Concatenate, Gather, Pad, Slice, Transpose, View)
_APPROXIMATE = (Product, AlongAxis, Reduction, ArgExtreme)


@lowers(Real, *_EXACT, *_MOVEMENTS, *_APPROXIMATE)
def lower_through_float32(builder: Builder, step: Step) -> bool:
    node, numbers, y = step.node, step.numbers, step.node.output
    assert isinstance(numbers, Real)
    if not _converts(node) or (y.type.quant and not isinstance(node.op, _EXACT + _MOVEMENTS)):
        return False
    result = builder.compute(node.op, *(_in_float32(builder, value) for value in node.inputs))
    stored = encoded(result, y.type, numbers.quantizing) if holds_reals(y.type) else result
    return store_with_users(builder, stored, y)


@lowers(Real, Resize2D)
def lower_integer_resize(builder: Builder, step: Step) -> bool:
    """Plain integers of up to 16 bits are interpolated in float32 too."""
    [x], y = step.node.inputs, step.node.output
    if is_quantized(step.node) or x.type.dtype not in CODES:
        return False
    image = builder.compute(step.node.op, builder.compute(Cast("float32"), x))
    return store_with_users(builder, converted(image, FLOAT32, y.type.dtype), y)


def _is_narrow(kind: TensorType) -> bool:
    return kind.quant is not None or (holds_reals(kind) and kind.dtype.itemsize < 4)


def _converts(node: Node) -> bool:
    x, y = node.inputs[0].type, node.output.type
    has_result = holds_reals(y) or (isinstance(node.op, ArgExtreme) and y.quant is None)
    return (
        holds_reals(x)
        and has_result
        and any(_is_narrow(v.type) for v in (*node.inputs, node.output))
    )


def _in_float32(builder: Builder, x: Value) -> Value:
    if not _is_narrow(x.type):
        return x
    return builder.compute(Dequantize() if x.type.quant else Cast("float32"), x)
