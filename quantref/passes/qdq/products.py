"""Convolutions and matrix products between pairs."""

import numpy as np

from quantref.arithmetic import Quantizing, QuantParams, quantize
from quantref.arithmetic.dtypes import FLOAT32, is_byte, saturate
from quantref.graph import Node, Value, apply, constant, make_node
from quantref.ops.activation import LINEAR
from quantref.ops.binary import Add
from quantref.ops.codes import Reinterpret
from quantref.ops.products import MatMul, Product
from quantref.ops.unary import Dequantize, Quantize
from quantref.passes.qdq.codes import Sweep, is_clamp, unsigned_beyond

# How far a bias's scale may lie from that of the sums.
_BIAS_SCALE_RTOL, _BIAS_SCALE_ATOL = 1e-2, 1e-6


def biased_matmul(sweep: Sweep, node: Node) -> Node | None:
    """The matrix product that `node` adds a vector to, if the two make one dense layer."""
    if node.op != Add():
        return None
    for product, bias in (node.inputs, node.inputs[::-1]):
        matmul = product.producer
        if matmul is None or matmul.op != MatMul() or len(matmul.inputs) > 2:
            continue
        x, w = (value.type for value in matmul.inputs)
        is_matrix = w.rank == 2 and (x.rank == 2 or x.is_static)
        if is_matrix and bias.type.shape == w.shape[1:] and sweep.pairs.uses(product) == 1:
            return matmul
    return None


def integer_operands(
    sweep: Sweep, node: Node, result: QuantParams | None, added: Value | None = None
) -> list[Value] | None:
    """Quantized input, weights and bias, or None if the runtime computes the product in float.

    `result` is the quantization of its output, if any, and `added` a bias that follows it.
    """
    op, folding = node.op, sweep.folding
    assert isinstance(op, Product)
    name = "Dense" if added else op.name
    operands = [*node.inputs, added] if added else node.inputs
    if not all(sweep.codes[value].in_sight for value in operands if value in sweep.codes):
        return None
    x, w, *bias = (sweep.codes[v].value if v in sweep.codes else sweep.rebuilt[v] for v in operands)
    if x.type.quant is None or x.type.quant.axis is not None:
        return None
    if added and x.type.rank > 2:
        x = sweep.converted(x, sweep.pairs.for_uses(x.type.quant, 1))
    if not sweep.has_kernel(name, x.type.dtype) or (result and result.dtype != x.type.dtype):
        return None
    if result and folding.quantizes_weights and name != "MatMul":
        w = _quantized_weights(w)
    if w.type.quant is None or not is_byte(w.type.dtype):
        return None
    if w.type.quant.axis not in (None, op.channel_axis(w.type)):
        return None
    # Signed inputs go with signed weights only. Otherwise the weights' dtype changes no sum, so
    # they keep the file's, which the kernels are fastest on.
    is_signed = x.type.dtype == np.int8
    if is_signed and unsigned_beyond(w, folding.unsigned_constants_beyond).type.dtype != np.int8:
        return None
    if not bias:
        return [x, w]
    scale = _sum_scale(x, w)
    if scale is None or (bias[0].type.quant is None and result is None):
        return None
    integers = _integer_bias(bias[0], scale, name in folding.trusts_bias)
    return None if integers is None else [x, w, integers]


def float_result(sweep: Sweep, node: Node) -> Value | None:
    """A product that no Quantize reads: summed in integers, then scaled in float32."""
    assert isinstance(node.op, Product)
    only = sweep.pairs.only_reader(node.output)
    if node.op.activation != LINEAR or (only and biased_matmul(sweep, only)):
        return None
    # A clamp with one reader is taken to lead to a pair.
    if only and is_clamp(only) and sweep.pairs.only_reader(only.output):
        return None
    if any(isinstance(reader.op, Quantize) for reader in sweep.pairs.readers(node.output)):
        return None
    operands = integer_operands(sweep, node, None)
    if operands is None or (scale := _sum_scale(*operands[:2])) is None:
        return None
    inputs = list(map(_unscaled, operands))
    sums = make_node(node.op, inputs, quants=[QuantParams(1, 0, np.int32)], name=node.name).output
    scaled = apply(Reinterpret(), sums, quant=QuantParams(scale, 0, np.int32, axis=-1))
    return apply(Dequantize(), scaled)


def _unscaled(value: Value) -> Value:
    old = value.type.params
    return apply(Reinterpret(), value, quant=QuantParams(1, old.zero_point, old.dtype, old.axis))


def _sum_scale(x: Value, w: Value) -> np.ndarray | None:
    with np.errstate(all="ignore"):
        scale = x.type.params.scale * w.type.params.scale
    return scale if np.all((scale > 0) & np.isfinite(scale)) else None


def _quantized_weights(w: Value) -> Value:
    if w.data is None or w.data.dtype != FLOAT32:
        return w
    low, high = w.data.min(initial=0), w.data.max(initial=0)
    with np.errstate(all="ignore"):
        scale = (high - low) / np.float32(255) if high != low else np.float32(1)
    if not 0 < scale < np.inf:
        return w
    params = QuantParams(scale, np.rint(np.clip(-128 - low / scale, -128, 127)), np.int8)
    return constant(quantize(w.data, params, Quantizing.EVEN), params)


def _integer_bias(bias: Value, scale: np.ndarray, is_trusted: bool) -> Value | None:
    """The integers that join the sums, typed with the scale of the sums."""
    quant, params = bias.type.quant, QuantParams(scale, 0, np.int32, axis=0)
    if quant is not None:
        fits = is_trusted or np.allclose(quant.scale, scale, _BIAS_SCALE_RTOL, _BIAS_SCALE_ATOL)
        if not fits or quant.dtype != np.int32:
            return None
        return bias if quant == params else apply(Reinterpret(), bias, quant=params)
    if bias.data is None or not np.isfinite(bias.data).all():
        return None
    with np.errstate(over="ignore"):
        return constant(saturate(np.rint(bias.data / scale), params.dtype), params)
