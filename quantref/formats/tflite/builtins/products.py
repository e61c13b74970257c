"""Convolutions, dense layers and matrix products."""

from typing import Any

import numpy as np

from quantref.arithmetic import QuantParams
from quantref.errors import require
from quantref.formats.tflite.fields import ACTIVATION, PADDING, STRIDES, option, pair
from quantref.formats.tflite.mapping import (
    Call,
    Options,
    Results,
    Written,
    builtin,
    computed,
    expressible,
    integers,
    read_fields,
    reads,
    write_fields,
    writes,
)
from quantref.formats.tflite.records import type_code
from quantref.graph import Node, Value, apply, constant
from quantref.ops.dynamic import split_late
from quantref.ops.indexing import Slice
from quantref.ops.movement import Reshape, Transpose
from quantref.ops.products import Conv2D, ConvTranspose2D, Dense, MatMul

_TRANSPOSED = {"strides": STRIDES, "padding": PADDING, "activation": ACTIVATION}
_CONVOLUTION = _TRANSPOSED | {"dilations": pair("DilationHFactor", "DilationWFactor")}
_ASYMMETRIC = option("AsymmetricQuantizeInputs")
_DENSE = {"activation": ACTIVATION, "asymmetric_inputs": _ASYMMETRIC}

_BIAS_TYPES = {type_code(name): name for name in ("int32", "int64")}

# Between [1, height, width, outputs] and [outputs, height, width, 1], either way.
_SWAP_DEPTHWISE = Transpose((3, 1, 2, 0))
# The height and width, from the whole output shape that TRANSPOSE_CONV is given.
IMAGE_SIZE = Slice((1,), (3,))


def _read_bias(call: Call, w: Value, bias: Value | None) -> list[Value]:
    """The bias as the operator's last operands: one vector, or none."""
    if bias is not None:
        return [bias if bias.type.rank == 1 else _view(Reshape((-1,)), bias)]
    # Even with no bias, its type chooses between the 32-bit and the 64-bit kernels for int16.
    dtype = _BIAS_TYPES.get(call.options.get("QuantizedBiasType", 0))
    if dtype and call.dtype == np.int16 and w.type.rank > 1 and w.type.is_static:
        return [constant(np.zeros(w.type.dims[0], dtype))]
    return []


def _view(op: Any, value: Value) -> Value:
    """Rearranged weights. A constant stays one, on the same memory and under its name."""
    result = apply(op, value)
    if value.data is None:
        return result
    require(result.type.dtype == value.type.dtype, f"'{value.name}' has scales on a wrong axis")
    return Value(value.name, result.type, op.compute(value.data))


def _channels(x: Value, w: Value) -> int:
    require(x.type.rank == w.type.rank == 4, "the input and the weights must have rank 4")
    require(w.type.is_static and w.type.size > 0, "the weights need a fixed shape, not empty")
    channels = x.type.shape[3]
    return channels if isinstance(channels, int) else w.type.dims[3]


@reads("CONV_2D", "Conv2DOptions", optional=[2])
def _read_convolution(call: Call, x: Value, w: Value, bias: Value | None = None) -> Results:
    groups = _channels(x, w) // w.type.dims[3]
    op = Conv2D(groups=groups, **read_fields(_CONVOLUTION, call.options))
    return call.apply(op, x, w, *_read_bias(call, w, bias))


@reads("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", optional=[2])
def _read_depthwise(call: Call, x: Value, w: Value, bias: Value | None = None) -> Results:
    groups = _channels(x, w)
    op = Conv2D(groups=groups, depthwise=groups == 1, **read_fields(_CONVOLUTION, call.options))
    w = _view(_SWAP_DEPTHWISE, w)
    return call.apply(op, x, w, *_read_bias(call, w, bias))


@writes(Conv2D)
def _write_convolution(node: Node) -> Written:
    op: Any = node.op
    x, w, *given = node.inputs
    options = write_fields(_CONVOLUTION, op)
    bias = _written_bias(x, w, given[0] if given else _zero_bias(x, w))
    # The depthwise kernel reads any bias under int16 activations as int64.
    is_narrow = x.type.dtype == np.int16 and bias.type.dtype == np.int32
    # With groups, hybrid kernels read a scale for each channel without asking how many there are.
    is_hybrid = x.type.quant is None and w.type.quant is not None
    if op.is_depthwise(w.type) and w.data is not None and not is_narrow:
        options["DepthMultiplier"] = w.type.dims[0] // op.groups
        inputs = [x, _view(_SWAP_DEPTHWISE, w), bias]
        return Written("DEPTHWISE_CONV_2D", inputs, options, scales_along=3 if is_hybrid else None)
    axis = 0 if is_hybrid and op.groups > 1 else None
    return Written("CONV_2D", [x, w, bias], options | _bias_options(x, bias), scales_along=axis)


def _zero_bias(x: Value, w: Value) -> Value:
    dtype = x.type.dtype if x.type.quant is None else np.int32
    return constant(np.zeros(w.type.dims[0], np.int64 if x.type.dtype == np.int16 else dtype))


def _written_bias(x: Value, w: Value, bias: Value) -> Value:
    """An integer bias has the scale of the sums, and runtimes check that it says so."""
    if x.type.quant is None or w.type.quant is None:
        expressible(bias.type.dtype == x.type.dtype, f"{bias.type.dtype} bias on {x.type.dtype}")
        return bias
    wide = (np.int32, np.int64) if x.type.dtype == np.int16 else (np.int32,)
    expressible(bias.type.dtype in wide, f"{bias.type.dtype} bias on {x.type.dtype}")
    if bias.type.quant is not None or bias.data is None:
        return bias
    scale = np.maximum(x.type.quant.scale * w.type.quant.scale, np.finfo(np.float32).tiny)
    return constant(bias.data, QuantParams(scale, 0, bias.type.dtype, axis=0), bias.name)


def _bias_options(x: Value, bias: Value | None) -> Options:
    if bias is None or x.type.dtype != np.int16 or bias.type.dtype != np.int32:
        return {}
    return {"QuantizedBiasType": type_code("int32")}


@reads("TRANSPOSE_CONV", "TransposeConvOptions", optional=[3])
def _read_transposed(
    call: Call, shape: Value, w: Value, x: Value, bias: Value | None = None
) -> Results:
    op = ConvTranspose2D(size=(1, 1), **read_fields(_TRANSPOSED, call.options))
    size = computed(IMAGE_SIZE, shape)
    return call.apply(op, x, w, *_read_bias(call, w, bias), rank=4, size=size)


@writes(ConvTranspose2D, late=True)
def _write_transposed(node: Node) -> Written:
    op, (x, w, *given), late = split_late(node)
    is_plain = op.groups == 1 and op.dilations == (1, 1)
    expressible(is_plain, "grouped or dilated TRANSPOSE_CONV")
    expressible(op.padding == "valid" or op.output_padding == (0, 0), "output padding")
    bias = _written_bias(x, w, given[0]) if given else None
    inputs = [_output_shape(node, late.get("size")), w, x, *([bias] if bias else [])]
    return Written("TRANSPOSE_CONV", inputs, write_fields(_TRANSPOSED, op) | _bias_options(x, bias))


def _output_shape(node: Node, size: Value | None) -> Value:
    if size is None:
        return integers(node.output.type.shape)
    source = size.producer
    expressible(source and source.op == IMAGE_SIZE, "TRANSPOSE_CONV that is given only a size")
    assert source is not None
    return source.inputs[0]


@reads("FULLY_CONNECTED", "FullyConnectedOptions", optional=[2])
def _read_dense(call: Call, x: Value, w: Value, bias: Value | None = None) -> Results:
    require(call.options["WeightsFormat"] == 0, "shuffled weights are not supported")
    require(w.type.rank == 2, "the weights must be a matrix")
    features = w.type.shape[1]
    if not call.options["KeepNumDims"] and x.type.shape[1:] != (features,):
        x = apply(Reshape((-1, features)), x)
    return call.apply(Dense(**read_fields(_DENSE, call.options)), x, w, *_read_bias(call, w, bias))


@writes(Dense)
def _write_dense(node: Node) -> Written:
    x, w, *given = node.inputs
    bias = _written_bias(x, w, given[0]) if given else None
    options = write_fields(_DENSE, node.op) | {"KeepNumDims": x.type.rank != 2}
    return Written("FULLY_CONNECTED", [x, w, bias], options | _bias_options(x, bias))


builtin(
    "BATCH_MATMUL",
    MatMul(),
    "BatchMatMulOptions",
    inputs=2,
    transpose_a=option("AdjX"),
    transpose_b=option("AdjY"),
    asymmetric_inputs=_ASYMMETRIC,
)
