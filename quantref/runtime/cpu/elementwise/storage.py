"""Between stored elements and the float32 or int32 values that routines compute on."""

from typing import Any

import ml_dtypes
import numpy as np

from quantref.arithmetic import FixedRescale, Quantizing, Rescale
from quantref.arithmetic.dtypes import integer_range
from quantref.graph import TensorType, constant
from quantref.runtime.cpu.elementwise.chain import Expression, Term, term

CODES = tuple(map(np.dtype, ("int8", "uint8", "int16", "uint16")))
FLOATS = tuple(map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16)))
INTS = (*CODES, np.dtype(np.bool_), np.dtype(np.int32))

# Leaves room to add a zero point.
_LARGEST_RESULT = 2**31 - 2**18


def sign_bit(dtype: np.dtype) -> int:
    """What makes codes of this dtype unsigned, by exclusive or."""
    return 1 << (8 * dtype.itemsize - 1) if dtype.kind == "i" else 0


def code_reach(dtype: np.dtype, zero_point: int) -> int:
    """How far from the zero point a code can lie."""
    return max(abs(code - int(zero_point)) for code in integer_range(dtype))


def byte_flip(dtype: np.dtype) -> int:
    """What makes bytes of this dtype int8, by exclusive or."""
    return 0 if dtype.kind == "i" else -128


def byte_limits(dtype: np.dtype, low: int, high: int) -> dict[str, int]:
    """The `ByteLimits` struct."""
    flip = byte_flip(dtype)
    return {"low": low + flip, "high": high + flip, "flip": flip}


def widened(x: Expression, dtype: np.dtype, zero_point: int = 0, shift: int = 0) -> Expression:
    """`(x - zero_point) << shift` in int32. An int32 must have neither."""
    if dtype.itemsize == 4:
        return x
    routine = "widen_bytes" if dtype.itemsize == 1 else "widen_halves"
    return term(routine, x, flip=sign_bit(dtype), zero_point=zero_point, shift=shift)


def narrowed(
    x: Expression, dtype: np.dtype, zero_point: int = 0, limits: tuple[int, int] | None = None
) -> Term:
    """`x + zero_point`, clamped to the limits or else to the 8-bit or 16-bit dtype."""
    low, high = (limit - zero_point for limit in limits or integer_range(dtype))
    routine = "narrow_to_bytes" if dtype.itemsize == 1 else "narrow_to_halves"
    return term(routine, x, low=low, high=high, zero_point=zero_point, flip=byte_flip(dtype))


def wrapped(x: Expression, dtype: np.dtype) -> Expression:
    """The low bytes of an int32."""
    if dtype.itemsize == 2:
        return term("narrow_to_halves", x, low=-(2**31), high=2**31 - 1)
    return x if dtype.itemsize == 4 else term("wrap_to_bytes", x, flip=-128)


def clamped(x: Expression, dtype: np.dtype, low: int, high: int) -> Expression:
    """For codes, which stay as they are stored."""
    if (low, high) == integer_range(dtype):
        return x
    if dtype.itemsize == 1:
        return term("clamp_bytes", x, **byte_limits(dtype, low, high))
    return narrowed(widened(x, dtype), dtype, 0, (low, high))


def rescaling_fields(rescale: Rescale) -> dict[str, int] | None:
    """The `Rescaling` struct, if it can hold these numbers."""
    if not isinstance(rescale, FixedRescale):
        return None
    multiplier, offset, shift = int(rescale.multiplier), int(rescale.offset), int(rescale.shift)
    if not 0 < multiplier < min(_LARGEST_RESULT << shift, 2**31) or shift > 62:
        return None
    return {
        "multiplier": multiplier,
        "limit": min((_LARGEST_RESULT << shift) // multiplier, 2**31 - 1),
        "up": max(32 - shift, 0),
        "down": max(shift - 32, 0),
        "offset": offset,
        "negative_offset": offset - int(rescale.tie),
    }


def rescaled(x: Expression, rescale: Rescale) -> Expression | None:
    """Exact while the result is within 2^30 of zero. Larger ones still saturate any code."""
    if not isinstance(rescale, FixedRescale):
        if not np.isfinite(rescale.factor):
            return None
        if rescale.factor.dtype == np.float32:
            return term("scale_in_float", x, alpha=rescale.factor)
        # This routine does not saturate.
        limit = min(int(2**30 / max(float(rescale.factor), 0.25)), 2**31 - 1)
        bounded = term("clamp_ints", x, low=-limit, high=limit)
        return Term("scale_in_double", (bounded,), np.full(16, rescale.factor)) if limit else None
    if rescale.multiplier == 0 and not rescale.apply(np.array([-1, 1])).any():
        return term("clamp_ints", x, low=0, high=0)
    if (fields := rescaling_fields(rescale)) is None:
        return None
    is_identity = rescale.multiplier == 1 and rescale.shift == 0
    return x if is_identity else term("rescale", x, **fields)


def codes_keep_order(kind: TensorType) -> bool:
    """Whether codes compare as their real values do, which then stay finite and apart."""
    quant = kind.params
    return quant.axis is None and quant.dtype in CODES and bool(quant.scale < 2.0**100)


def holds_reals(kind: TensorType) -> bool:
    """Whether `decoded` and `encoded` take this type."""
    return kind.dtype in (FLOATS if kind.quant is None else CODES)


def decoded(x: Expression, kind: TensorType) -> Expression:
    """The float32 values that x stands for."""
    if kind.quant is None:
        if kind.dtype == np.float32:
            return x
        if kind.dtype == np.float16:
            return term("from_float16", x)
        return term("widen_halves", x, shift=16)
    scale, zero_point = kind.quant.along(kind.dims)
    if kind.quant.axis is None and kind.dtype.itemsize == 1:
        fields = {"scale": scale, "zero_point": int(zero_point), "flip": sign_bit(kind.dtype)}
        return term("dequantize_bytes", x, **fields)
    if np.ptp(zero_point):
        steps: Expression = term(
            "subtract_ints", widened(x, kind.dtype), constant(zero_point.astype(np.int32))
        )
    else:
        steps = widened(x, kind.dtype, int(zero_point.flat[0]))
    return term("multiply", term("to_float", steps), constant(scale))


def encoded(x: Expression, kind: TensorType, rounding: Quantizing) -> Expression:
    """The stored form of float32 values."""
    if kind.quant is None:
        if kind.dtype == np.float32:
            return x
        return term("to_float16" if kind.dtype == np.float16 else "to_bfloat16", x)
    scale, zero_point = kind.quant.along(kind.dims)
    is_reciprocal, is_shifted = "reciprocal" in rounding, "shifted" in rounding
    with np.errstate(over="ignore"):
        scale = 1 / scale if is_reciprocal else scale
    fields: dict[str, Any] = {"ties_away": "away" in rounding}
    if kind.quant.axis is None:
        late = 0 if is_shifted else int(zero_point)
        fields |= {"scale": scale, "is_reciprocal": is_reciprocal}
        fields |= {"early_zero_point": int(zero_point) - late, "zero_point": late}
        if kind.dtype.itemsize == 1:
            return term("quantize_to_bytes", x, flip=byte_flip(kind.dtype), **fields)
        return narrowed(term("quantize", x, **fields), kind.dtype, late)
    steps = term("multiply" if is_reciprocal else "divide", x, constant(scale))
    if is_shifted:
        known = term("select", term("equal", steps, steps), steps, constant(np.float32(0)))
        steps = term("add", known, constant(zero_point.astype(np.float32)))
    codes = term("quantize", steps, scale=1, is_reciprocal=True, **fields)
    if not is_shifted:
        codes = term("add_ints", codes, constant(zero_point.astype(np.int32)))
    return narrowed(codes, kind.dtype)
