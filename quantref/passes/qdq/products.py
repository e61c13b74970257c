"""The operands of an integer product, from the codes and float constants of a model."""

import numpy as np

from quantref.arithmetic import Quantizing, QuantParams, quantize
from quantref.arithmetic.dtypes import FLOAT32, is_byte, saturate
from quantref.arithmetic.folding import Folding
from quantref.graph import Value, apply, constant
from quantref.ops.codes import Reinterpret
from quantref.ops.products import MatMul, Product
from quantref.ops.unary import Dequantize
from quantref.passes.qdq.codes import unsigned_beyond


def integer_operands(
    op: Product, operands: list[Value], folding: Folding, is_requantized: bool
) -> list[Value] | None:
    """Quantized input, weights and bias, or None if the runtime would compute in float."""
    x, w, *bias = operands
    if x.type.quant is None or x.type.quant.axis is not None:
        return None
    if is_requantized and folding.quantizes_weights and not isinstance(op, MatMul):
        w = _quantized_weights(w)
    if w.type.quant is None or not is_byte(w.type.dtype):
        return None
    if w.type.quant.axis not in (None, op.channel_axis(w.type)):
        return None
    # Signed activations go with signed weights only. Otherwise the dtype changes no sum, and
    # the kernels are fastest on the file's own.
    if x.type.dtype == np.int8:
        held = unsigned_beyond(w, folding.unsigned_constants_beyond)
        if held.type.dtype != np.int8:
            return None
    if not bias:
        return [x, w]
    scale = _sum_scale(x, w)
    if scale is None or (bias[0].type.quant is None and not is_requantized):
        return None
    integers = _integer_bias(bias[0], scale, op.name in folding.trusts_bias)
    return None if integers is None else [x, w, integers]


def float_result(op: Product, operands: list[Value]) -> Value | None:
    """The product summed in integers, then multiplied by the scales in float32."""
    scale = _sum_scale(*operands[:2])
    if scale is None:
        return None
    unscaled = [_rescaled(value, 1) for value in operands[:2]]
    sums = apply(op, *unscaled, *operands[2:], quant=QuantParams(1, 0, np.int32))
    scaled = apply(Reinterpret(), sums, quant=QuantParams(scale, 0, np.int32, axis=-1))
    return apply(Dequantize(), scaled)


def _rescaled(value: Value, scale: float) -> Value:
    old = value.type.params
    params = QuantParams(scale, old.zero_point, old.dtype, old.axis)
    return apply(Reinterpret(), value, quant=params)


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
    quant = bias.type.quant
    if quant is not None:
        fits = is_trusted or np.allclose(quant.scale, scale, rtol=1e-2, atol=1e-6)
        return bias if fits and quant.dtype == np.int32 else None
    if bias.data is None or not np.isfinite(bias.data).all():
        return None
    with np.errstate(over="ignore"):
        steps = np.rint(bias.data / scale)
    return constant(saturate(steps, np.dtype(np.int32)), QuantParams(scale, 0, np.int32, axis=0))
