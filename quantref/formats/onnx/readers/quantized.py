"""QuantizeLinear and DequantizeLinear, and the integer operators of dynamic quantization."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import integer_range, is_integer
from quantref.errors import require
from quantref.formats.onnx.builder import Builder
from quantref.formats.onnx.node import OnnxNode, reads
from quantref.formats.onnx.readers.elementwise import cast
from quantref.formats.onnx.readers.products import matmul
from quantref.formats.onnx.readers.spatial import convolution, optional
from quantref.formats.onnx.tensors import code_of, dtype_of
from quantref.graph import UNKNOWN, Dim, Value, constant
from quantref.graph.dims import element_count, normalize_axis
from quantref.ops.activation import Activation
from quantref.ops.binary import Add, Divide, Equal, Multiply, Subtract
from quantref.ops.codes import DequantizeBlocks, DynamicQuantize
from quantref.ops.dynamic import Range
from quantref.ops.indexing import Gather
from quantref.ops.movement import BroadcastTo, ExpandDims
from quantref.ops.reductions import Sum
from quantref.ops.unary import Activate, Dequantize, Quantize, Round

MICROSOFT = "com.microsoft"


def stored_params(node: OnnxNode, index: int, dtype: np.dtype, axis: int | None) -> QuantParams:
    """The constant scale at input `index`, with the zero point that follows it."""
    zero_point = node.data(index + 1).astype(np.int64) if node.has(index + 1) else 0
    return QuantParams(node.data(index).astype(np.float32), zero_point, dtype, axis)


def _linear_params(node: OnnxNode, dtype: np.dtype) -> QuantParams | None:
    """The parameters of a QuantizeLinear or DequantizeLinear, if a type can hold them."""
    if not node.known(1, 2) or not is_integer(dtype) or node.integer("block_size", 0):
        return None
    scale, axis = node.data(1), node.integer("axis", 1)
    if scale.dtype != np.float32 or scale.ndim > 1 or not np.all((scale > 0) & np.isfinite(scale)):
        return None
    axis = normalize_axis(axis, node.operand(0).type.rank) if scale.size > 1 else 0
    return stored_params(node, 1, dtype, axis)


def _spread(node: OnnxNode, index: int, dtype: np.dtype | str) -> Value:
    """A scale or zero point, as a tensor that broadcasts against the first input."""
    x, build = node.operand(0).type, node.build
    values = build.cast(node.input(index), dtype)
    axis, block = node.integer("axis", 1), node.integer("block_size", 0)
    if element_count(values.type.shape) == 1:
        return build.reshape(values, ())
    axis = normalize_axis(axis, x.rank)
    if not block:
        return build.reshape(values, (x.shape[axis], *[1] * (x.rank - axis - 1)))
    length = x.shape[axis]
    require(isinstance(length, int) and block > 0, "blocks need a fixed axis and a positive size")
    assert isinstance(length, int)
    blocks = build.apply(Divide(), build.apply(Range(0, length)), block)
    return build.apply(Gather(axis), values, blocks)


@reads("QuantizeLinear")
@reads("QuantizeLinear", domain=MICROSOFT)
def _quantize(node: OnnxNode) -> Value:
    x, build = node.input(), node.build
    declared, precision = node.integer("output_dtype", 0), node.integer("precision", 0)
    dtype = node.operand(2).type.dtype if node.has(2) else dtype_of(declared or code_of("uint8"))
    working = dtype_of(precision) if precision else node.operand(1).type.dtype
    working = np.dtype(np.float32) if is_integer(working) else working
    x = build.cast(x, working)
    node.ignore("saturate")
    if working == np.float32 and (params := _linear_params(node, dtype)):
        return build.apply(Quantize(), x, quant=params)
    steps = build.cast(build.apply(Divide(), x, _spread(node, 1, working)), "float32")
    if is_integer(dtype):
        steps = build.apply(Round(), steps)
    if node.has(2):
        steps = build.apply(Add(), steps, _spread(node, 2, "float32"))
    if is_integer(dtype):
        steps = build.apply(Activate(Activation(*map(float, integer_range(dtype)))), steps)
    return cast(node, steps, dtype)


@reads("DequantizeLinear")
@reads("DequantizeLinear", domain=MICROSOFT)
def _dequantize(node: OnnxNode) -> Value:
    codes, build = node.operand(0), node.build
    declared = node.integer("output_dtype", 0)
    dtype = dtype_of(declared) if declared else node.operand(1).type.dtype
    if dtype == np.float32 and (params := _linear_params(node, codes.type.dtype)):
        return build.apply(Dequantize(), build.reinterpret(codes, params))
    if (block := node.integer("block_size", 0)) and is_integer(codes.type.dtype):
        op = DequantizeBlocks(node.integer("axis", 1), block)
        scale = build.cast(node.input(1), "float32")
        return build.cast(build.apply(op, node.input(), scale, *optional(node, 2)), dtype)
    steps = build.cast(node.input(), "float32")
    if node.has(2):
        steps = build.apply(Subtract(), steps, _spread(node, 2, "float32"))
    return build.cast(build.apply(Multiply(), steps, _spread(node, 1, "float32")), dtype)


@reads("DynamicQuantizeLinear")
def _dynamic_quantize(node: OnnxNode) -> Sequence[Value]:
    return node.build.apply_all(DynamicQuantize(), node.input())


def _zero_point(node: OnnxNode, index: int) -> Value | None:
    if not node.has(index) or (node.known(index) and not node.data(index).any()):
        return None
    point = node.build.cast(node.input(index), "int32")
    return node.build.reshape(point, ()) if element_count(point.type.shape) == 1 else point


def _centered(build: Builder, codes: Value, zero_point: Value | None) -> Value:
    wide = build.cast(codes, "int32")
    return wide if zero_point is None else build.apply(Subtract(), wide, zero_point)


@reads("MatMulInteger")
def _matmul_integer(node: OnnxNode) -> Value:
    """The product runs on the codes as they are, and the zero points correct it afterwards."""
    a, b, build = node.input(0), node.input(1), node.build
    a_zero, b_zero = _zero_point(node, 2), _zero_point(node, 3)
    if a_zero is not None and a_zero.type.rank == 1:
        a_zero = build.apply(ExpandDims((1,)), a_zero)
    if min(a.type.rank, b.type.rank) < 2:
        return matmul(build, _centered(build, a, a_zero), _centered(build, b, b_zero))
    y = matmul(build, a, b)
    if a_zero is not None:
        columns = build.apply(Sum((-2,), True), _centered(build, b, b_zero))
        y = build.apply(Subtract(), y, build.apply(Multiply(), a_zero, columns))
    if b_zero is not None:
        rows = build.apply(Sum((-1,), True), build.cast(a, "int32"))
        y = build.apply(Subtract(), y, build.apply(Multiply(), rows, b_zero))
    return y


@reads("ConvInteger")
def _conv_integer(node: OnnxNode) -> Value:
    """As MatMulInteger. Padding is zero in the codes, so the corrections are convolutions too."""
    x, w, build = node.input(0), node.input(1), node.build
    x_zero, w_zero = _zero_point(node, 2), _zero_point(node, 3)

    def ones(like: Value, count: Dim) -> Value:
        if UNKNOWN in like.type.shape:
            return build.cast(build.apply(Equal(), like, like), like.type.dtype)
        return build.apply(BroadcastTo((count, *like.type.shape[1:])), build.scalar(1, like))

    def by_centered_weights(codes: Value) -> Value:
        y = convolution(node, codes, w, ())
        if w_zero is None:
            return y
        filters = 1 if node.integer("group", 1) == 1 else w.type.shape[0]
        sums = convolution(node, codes, ones(w, filters), ())
        spread = build.reshape(w_zero, (-1, *[1] * (w.type.rank - 2)))
        return build.apply(Subtract(), y, build.apply(Multiply(), sums, spread))

    y = by_centered_weights(x)
    if x_zero is None:
        return y
    return build.apply(
        Subtract(), y, build.apply(Multiply(), by_centered_weights(ones(x, 1)), x_zero)
    )


@reads("MatMulNBits", domain=MICROSOFT)
def _matmul_n_bits(node: OnnxNode) -> Value:
    """Weights of [N, K] codes in blocks along K, packed into bytes from the low bits up."""
    node.ignore("accuracy_level")
    features, units = node.integer("K"), node.integer("N")
    bits, block = node.integer("bits", 4), node.integer("block_size")
    require(bits in (4, 8) and not node.has(4), "only 4 or 8 bits, and no g_idx, are supported")
    require(min(features, units, block) > 0, "K, N and block_size must be positive")
    blocks, build = -(-features // block), node.build

    def unpacked(index: int, count: int) -> Value:
        packed = node.data(index)
        fits = packed.dtype == np.uint8 and packed.size % units == 0
        require(fits, f"input {index} must hold bytes for {units} rows")
        codes = packed.reshape(units, -1)
        if bits == 4:
            codes = (
                np.stack([codes & 15, codes >> 4], -1).reshape(units, -1).astype(ml_dtypes.uint4)
            )
        return constant(codes[:, :count].T, name=node.operand(index).name)

    codes = unpacked(1, features)
    scale = build.transpose(build.reshape(node.input(2), (units, blocks)), (1, 0))
    middle = np.full(scale.type.dims, 1 << (bits - 1), codes.type.dtype)
    zero_point = unpacked(3, blocks) if node.has(3) else constant(middle)
    weights = build.apply(DequantizeBlocks(0, block), codes, scale, zero_point)
    y = matmul(build, node.input(0), weights)
    return build.apply(Add(), y, node.input(5)) if node.has(5) else y
