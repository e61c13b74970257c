"""The QOperator style: each of these is one of our operators, on quantized types."""

from collections.abc import Callable

import numpy as np

from quantref.arithmetic import QuantParams
from quantref.errors import require
from quantref.formats.onnx.node import NotYetKnown, OnnxNode, reads
from quantref.formats.onnx.readers.normalization import trailing_axes
from quantref.formats.onnx.readers.products import dense_operands, matmul
from quantref.formats.onnx.readers.quantized import MICROSOFT, stored_params
from quantref.formats.onnx.readers.spatial import (
    average_pool,
    convolution,
    global_average,
    on_image,
)
from quantref.graph import Operator, TensorType, Value
from quantref.graph.dims import element_count
from quantref.ops.activation import Activation
from quantref.ops.binary import Add, Multiply
from quantref.ops.indexing import Select
from quantref.ops.movement import Concatenate
from quantref.ops.normalization import Softmax
from quantref.ops.products import Dense
from quantref.ops.reductions import Mean
from quantref.ops.unary import Activate, Dequantize, Quantize, Sigmoid


def _codes(node: OnnxNode, index: int, axis: int | None = None) -> Value:
    """The input at `index`, typed by the scale and the zero point that follow it."""
    codes = node.operand(index)
    if axis is not None and codes.type.rank:
        axis %= codes.type.rank
    return node.build.reinterpret(codes, stored_params(node, index + 1, codes.type.dtype, axis))


def _result(node: OnnxNode, index: int, like: Value) -> QuantParams:
    dtype = (node.operand(index + 1) if node.has(index + 1) else like).type.dtype
    return stored_params(node, index, dtype, None)


def _bias(node: OnnxNode, index: int, x: Value, w: Value) -> list[Value]:
    if not node.has(index):
        return []
    require(x.type.params.axis is None, "the input needs a single scale")
    scale = np.maximum(x.type.params.scale * w.type.params.scale, np.finfo(np.float32).tiny)
    return [node.build.reinterpret(node.operand(index), QuantParams(scale, 0, np.int32, axis=0))]


def _await_product_params(node: OnnxNode, plain: Callable[[Value, Value], Value]) -> None:
    indices = (1, 2, 4, 5, 6, 7)
    if not node.known(*indices):
        shape = plain(node.input(0), node.input(3)).type.shape
        raise NotYetKnown(indices, TensorType(shape, node.operand(7).type.dtype))


@reads("QLinearConv")
def _conv(node: OnnxNode) -> Value:
    _await_product_params(node, lambda x, w: convolution(node, x, w, ()))
    x, w = _codes(node, 0), _codes(node, 3, axis=0)
    return convolution(node, x, w, _bias(node, 8, x, w), _result(node, 6, x))


@reads("QLinearMatMul")
def _matmul(node: OnnxNode) -> Value:
    _await_product_params(node, lambda a, b: matmul(node.build, a, b))
    a, b = _codes(node, 0, axis=-2), _codes(node, 3, axis=-1)
    return matmul(node.build, a, b, _result(node, 6, a))


@reads("QGemm", domain=MICROSOFT)
def _gemm(node: OnnxNode) -> Value:
    require(node.number("alpha", 1.0) == 1, "only alpha=1 is supported")
    weights = _codes(node, 3, axis=0 if node.flag("transB") else 1)
    x, w = dense_operands(node, _codes(node, 0), weights)
    bias = _bias(node, 6, x, w)
    if node.has(7):
        return node.build.apply(Dense(), x, w, *bias, quant=_result(node, 7, x))
    real = (node.build.apply(Dequantize(), value) for value in (x, w, *bias))
    return node.build.apply(Dense(), *real)


@reads("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def _binary(node: OnnxNode) -> Value:
    a, b = _codes(node, 0), _codes(node, 3)
    op = Add() if node.kind == "QLinearAdd" else Multiply()
    return node.build.apply(op, a, b, quant=_result(node, 6, a))


def _unary(node: OnnxNode, op: Operator) -> Value:
    x = _codes(node, 0)
    return node.build.apply(op, x, quant=_result(node, 3, x))


@reads("QLinearSigmoid", domain=MICROSOFT)
def _sigmoid(node: OnnxNode) -> Value:
    return _unary(node, Sigmoid())


@reads("QLinearLeakyRelu", domain=MICROSOFT)
def _leaky_relu(node: OnnxNode) -> Value:
    return _unary(node, Activate(Activation(slope=node.number("alpha", 0.01))))


@reads("QLinearSoftmax", domain=MICROSOFT)
def _softmax(node: OnnxNode) -> Value:
    x, axis = _codes(node, 0), node.integer("axis", -1)
    if node.integer("opset") >= 13 or len(trailing_axes(x, axis)) == 1:
        return _unary(node, Softmax(axis))
    rows = node.build.reshape(x, (*x.type.shape[:axis], element_count(x.type.shape[axis:])))
    y = node.build.apply(Softmax(), rows, quant=_result(node, 3, x))
    return node.build.reshape(y, x.type.shape)


@reads("QLinearGlobalAveragePool", domain=MICROSOFT)
def _global_average_pool(node: OnnxNode) -> Value:
    first, rank = 1 if node.flag("channels_last") else 2, node.operand(0).type.rank
    return _unary(node, global_average(tuple(range(first, first + rank - 2))))


@reads("QLinearReduceMean", domain=MICROSOFT)
def _reduce_mean(node: OnnxNode) -> Value:
    return _unary(node, Mean(node.integers("axes"), node.flag("keepdims", True)))


@reads("QLinearAveragePool", domain=MICROSOFT)
def _average_pool(node: OnnxNode) -> Value:
    x = _codes(node, 0)
    op = average_pool(node, x)
    if node.flag("channels_last"):
        return _unary(node, op)
    return on_image(node.build, op, x, quant=_result(node, 3, x))


def _requantized(node: OnnxNode, quant: QuantParams, *values: Value) -> list[Value]:
    return [
        value if value.type.quant == quant else node.build.apply(Quantize(), value, quant=quant)
        for value in values
    ]


@reads("QLinearConcat", domain=MICROSOFT)
def _concat(node: OnnxNode) -> Value:
    first, *others = (_codes(node, index) for index in range(2, max(len(node.operands), 3), 3))
    parts = _requantized(node, _result(node, 0, first), first, *others)
    return node.build.apply(Concatenate(node.integer("axis")), *parts)


@reads("QLinearWhere", domain=MICROSOFT)
def _where(node: OnnxNode) -> Value:
    a, b = _codes(node, 1), _codes(node, 4)
    return node.build.apply(Select(), node.input(0), *_requantized(node, _result(node, 7, a), a, b))
