"""Which products have a kernel, and in which form they reach it."""

from dataclasses import replace
from functools import partial

import numpy as np

from quantref.arithmetic.dtypes import is_byte, is_float
from quantref.graph import TensorType, Value
from quantref.ops.activation import LINEAR
from quantref.ops.formulas import OutputStage, Real
from quantref.ops.formulas.base import is_quantized
from quantref.ops.products import Conv2D, ConvTranspose2D, Dense, MatMul, Product
from quantref.ops.step import Step
from quantref.ops.unary import Dequantize
from quantref.runtime.lowering import products
from quantref.runtime.lowering.layer import Layer
from quantref.runtime.opencl.builder import Builder, lowers
from quantref.runtime.opencl.layers import emit_layer
from quantref.runtime.opencl.output_stage import can_finish
from quantref.runtime.opencl.structs import has_dtype, is_code

# With fewer outputs for each channel than this, a depthwise layer would waste most of a tile.
_LEAST_TILED_MULTIPLIER = 16


@lowers(OutputStage, Conv2D, ConvTranspose2D, Dense, MatMul)
def lower_codes(builder: Builder, step: Step) -> bool:
    layer, stage = products.as_rows(step), step.numbers
    assert isinstance(stage, OutputStage)
    x, w, y, bias = layer.x.type, layer.w.type, layer.y.type, layer.bias
    if not (is_byte(x.dtype) and is_byte(w.dtype) and (is_code(y) or y.dtype == np.int32)):
        return False
    if stage.saturate_pairs or not can_finish(stage):
        return False
    if bias is not None and bias.data is None and bias.type.dtype != np.int32:
        return False
    op = step.node.op
    is_shared = not isinstance(op, MatMul) or products.shares_matrix(op, layer)
    packs_on_host = is_shared and layer.w.data is not None
    if not packs_on_host and np.ptp(w.params.zero_point):
        return False
    if stage.accumulator_bits != 32 or stage.saturate:
        return False
    _restate(builder, step, layer)
    return True


@lowers(Real, Conv2D, ConvTranspose2D, Dense, MatMul)
def lower_plain_bytes(builder: Builder, step: Step) -> bool:
    layer, op = products.as_rows(step), step.node.op
    assert isinstance(op, Product)
    x, w, *others = (value.type.dtype for value in (*step.node.inputs, layer.y))
    if is_quantized(step.node) or op.activation != LINEAR:
        return False
    if not (is_byte(x) and is_byte(w) and all(dtype == np.int32 for dtype in others)):
        return False
    _restate(builder, step, layer)
    return True


@lowers(Real, Conv2D, ConvTranspose2D, Dense, MatMul)
def lower_floats(builder: Builder, step: Step) -> bool:
    """Operands of any other type, such as 8-bit weights, become float32 first."""
    node = step.node
    assert isinstance(node.op, Product)
    kinds, y = [value.type for value in node.inputs], node.output
    is_real = all(kind.quant is not None or is_float(kind.dtype) for kind in kinds)
    if not (is_real and is_float(y.type.dtype) and has_dtype(y.type, *kinds)):
        return False
    layer = products.as_rows(step)
    is_stored = layer.x.type.dtype == y.type.dtype and y.type.dtype in (np.float32, np.float16)
    x = layer.x if is_stored else _float32(builder, layer.x)
    result = y if is_stored or y.type.dtype == np.float32 else Value("", TensorType(y.type.shape))
    w = layer.w if layer.w.type.quant is None else _float32(builder, layer.w)
    bias = layer.bias and _float32(builder, layer.bias)
    _restate(
        builder, step, replace(layer, x=x, w=w, bias=bias, y=result, finish=node.op.activation)
    )
    if result is not y:
        builder.alias(y, builder.compute(Dequantize(y.type.dtype.name), result))
    return True


def _float32(builder: Builder, value: Value) -> Value:
    return value if value.type.dtype == np.float32 else builder.compute(Dequantize(), value)


def _restate(builder: Builder, step: Step, layer: Layer) -> None:
    op = step.node.op
    if isinstance(op, Conv2D):
        _emit(builder, products.as_convolution(op, layer))
    elif isinstance(op, ConvTranspose2D):
        products.convolve_by_phases(builder, op, layer, partial(_emit, builder))
    else:
        assert isinstance(op, Dense | MatMul)
        matmul = products.as_matrix_product(op)
        is_shared = products.shares_matrix(matmul, layer)
        layer = products.as_matrices(builder, matmul, layer)
        emit_layer(builder, layer, 1 if is_shared else layer.shape[0])


def _emit(builder: Builder, layer: Layer) -> None:
    emit_layer(builder, products.without_multiplier(builder, layer, _LEAST_TILED_MULTIPLIER))
