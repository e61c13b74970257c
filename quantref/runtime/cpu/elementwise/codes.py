"""Terms for the integer formulas of elementwise operators."""

from itertools import product
from typing import Any

import numpy as np

from quantref.arithmetic import FixedRescale, QuantParams, Rescale, dequantize
from quantref.arithmetic.dtypes import integer_range, is_byte
from quantref.graph import TensorType, constant
from quantref.ops.binary import Comparison
from quantref.ops.formulas.binary import RescaledPair
from quantref.ops.formulas.float_binary import FloatProduct, FusedAdd
from quantref.ops.formulas.pairwise import Quotient, RescaledComparison, SlopedPair
from quantref.ops.step import Step
from quantref.runtime.cpu.elementwise.chain import Expression, Term, term
from quantref.runtime.cpu.elementwise.loops import applied, converted
from quantref.runtime.cpu.elementwise.storage import (
    byte_limits,
    code_reach,
    decoded,
    narrowed,
    rescaled,
    rescaling_fields,
    sign_bit,
    widened,
    wrapped,
)
from quantref.runtime.lowering.tables import pair_table

_BYTES = np.arange(256, dtype=np.uint8)
_INT32 = np.dtype(np.int32)
_NO_RESCALING = dict.fromkeys(("multiplier", "limit", "up", "down", "offset", "negative_offset"), 0)
# `LinearSum` splits its numbers here, so that each part is an int16.
_SPLIT = 15


def looked_up(
    x: Expression, entries: np.ndarray, kind: TensorType | None = None
) -> Expression | None:
    """A table of 256 or 65,536 entries. Given the type of x, one that is a line is computed."""
    size = entries.dtype.itemsize
    if len(entries) > 256:
        return Term(f"look_up_2_{size}", (x,), entries) if size <= 4 else None
    if size == 1:
        changes = entries.view(np.uint8) ^ _BYTES
        if np.ptp(changes):
            return Term("look_up_bytes", (x,), entries)
        return term("flip_bytes", x, flip=int(changes.view(np.int8)[0])) if changes[0] else x
    if kind is not None:
        codes, quant = _BYTES.view(kind.dtype), kind.quant or QuantParams(1, 0, kind.dtype)
        if entries.dtype == np.float32 and np.array_equal(entries, dequantize(codes, quant)):
            return decoded(x, TensorType((), quant=quant))
        if entries.dtype in (np.int32, np.int64) and np.array_equal(entries, codes):
            return converted(x, kind.dtype, entries.dtype)
    return Term(f"look_up_1_{size}", (x,), entries) if size <= 4 else None


def pair_looked_up(step: Step, a: Expression, b: Expression) -> Expression | None:
    """The general way for two 8-bit operands."""
    if (table := pair_table(step)) is None:
        return None
    index = term("add_ints", widened(a, _BYTES.dtype, shift=8), widened(b, _BYTES.dtype))
    return looked_up(wrapped(index, np.dtype(np.uint16)), table.ravel())


def byte_routine(step: Step) -> tuple[str, dict[str, Any]] | None:
    """The one function of code_functions.pxi that computes a step on two bytes, and its struct."""
    numbers = step.numbers
    a, b, y = (value.type.dtype for value in (*step.node.inputs, step.node.output))
    if not isinstance(numbers, RescaledPair | FusedAdd | FloatProduct):
        return None
    if not all(map(is_byte, (a, b, y))):
        return None
    limits = byte_limits(y, numbers.low, numbers.high)
    pair = {"pair": {"a_flip": -sign_bit(a), "b_flip": -sign_bit(b), "limits": limits}}
    if isinstance(numbers, FusedAdd):
        factors = {"a_factor": numbers.a_factor, "b_factor": numbers.b_factor}
        return "float_sum", pair | factors | {"offset": numbers.offset}
    if isinstance(numbers, RescaledPair) and numbers.combine in ("add", "subtract"):
        line = _fit_line(step, numbers, limits["flip"])
        return None if line is None else ("linear_sum", pair | line)
    fields = pair | {
        "a_zero_point": numbers.a_zero_point + sign_bit(a),
        "b_zero_point": numbers.b_zero_point + sign_bit(b),
        "zero_point": numbers.zero_point,
        "early_zero_point": 0,
        "factor": 0,
        "rescaling": _NO_RESCALING,
    }
    if isinstance(numbers, FloatProduct):
        early = {"zero_point": 0, "early_zero_point": numbers.zero_point}
        return "float_product", fields | early | {"factor": numbers.factor}
    if numbers.combine != "multiply":
        return None
    if not isinstance(numbers.rescale, FixedRescale):
        factor = numbers.rescale.factor
        fits = factor.dtype == np.float32 and factor < 2**15
        return ("float_product", fields | {"factor": factor}) if fits else None
    rescaling = rescaling_fields(numbers.rescale)
    if rescaling is None or rescaling["limit"] < 255**2:
        return None
    return "fixed_product", fields | {"rescaling": rescaling}


def _factor(rescale: Rescale) -> float:
    if isinstance(rescale, FixedRescale):
        return int(rescale.multiplier) / 2 ** int(rescale.shift)
    return float(rescale.factor)


def _fit_line(step: Step, numbers: RescaledPair, flip: int) -> dict[str, int] | None:
    """A sum that rounds once and still gives the step's result for each of the 65,536 pairs.

    The weights are the real factors. Every pair then bounds the offset from below and from above.
    """
    common = _factor(numbers.rescale) * 2**numbers.left_shift
    sign = 1 if numbers.combine == "add" else -1
    factors = common * _factor(numbers.a_rescale), sign * common * _factor(numbers.b_rescale)
    bits = min(29 - int(np.frexp(max(map(abs, factors)))[1]), _SPLIT + 21)
    if bits < _SPLIT:
        return None
    a_weight, b_weight = (round(factor * 2**bits) for factor in factors)
    table = pair_table(step)
    assert table is not None
    a, b = (_BYTES.astype(np.int64) ^ sign_bit(x.type.dtype) for x in step.node.inputs)
    least = ((table.astype(np.int64) + flip) << bits) - (a * a_weight)[:, None] - b * b_weight
    lowest = int(least.max(where=table > numbers.low, initial=-(2**45)))
    highest = int(least.min(where=table < numbers.high, initial=2**45)) + 2**bits - 1
    if lowest > highest:
        return None
    offset, mask = min(max(0, lowest), highest), 2**_SPLIT - 1

    def halves(first: int, second: int) -> int:
        return (first & 0xFFFF) | second << 16

    return {
        "high_weights": halves(a_weight >> _SPLIT, b_weight >> _SPLIT),
        "low_weights": halves(a_weight & mask, b_weight & mask),
        "high_offset": offset >> _SPLIT,
        "low_offset": offset & mask,
        "shift": bits - _SPLIT,
    }


def rescaled_pair(step: Step, a: Expression, b: Expression) -> Expression | None:
    """The formula's own operations in int32, if its numbers cannot overflow that."""
    numbers = step.numbers
    assert isinstance(numbers, RescaledPair)
    zero_points = numbers.a_zero_point, numbers.b_zero_point
    rescales = numbers.a_rescale, numbers.b_rescale
    sides, ends = [], []
    for x, value, zero, rescale in zip(
        (a, b), step.node.inputs, zero_points, rescales, strict=True
    ):
        centered = (np.array(integer_range(value.type.dtype)) - zero) << numbers.left_shift
        side = rescaled(widened(x, value.type.dtype, zero, numbers.left_shift), rescale)
        ends.append(rescale.apply(centered).tolist())
        if side is None or np.abs(centered).max() >= 2**31 or np.abs(ends[-1]).max() > 2**30:
            return None
        sides.append(side)
    if numbers.combine == "squared_difference":
        combined = term("multiply_ints", *[term("subtract_ints", *sides)] * 2)
        largest = max((first - second) ** 2 for first, second in product(*ends))
    else:
        combined = term(f"{numbers.combine}_ints", *sides)
        largest = max(abs(getattr(np, numbers.combine)(*pair)) for pair in product(*ends))
    if largest >= 2**31 or (steps := rescaled(combined, numbers.rescale)) is None:
        return None
    limits = numbers.low, numbers.high
    return narrowed(steps, step.node.output.type.dtype, numbers.zero_point, limits)


def wide_pair(step: Step, a: Expression, b: Expression) -> Expression | None:
    """The formulas of `pairwise`, for codes too wide for a table of all pairs."""
    numbers, op, y = step.numbers, step.node.op, step.node.output.type
    if not isinstance(numbers, Quotient | RescaledComparison | SlopedPair):
        return None
    shift = 8 if isinstance(numbers, RescaledComparison) else 0
    dtypes = [value.type.dtype for value in step.node.inputs]
    zero_points = numbers.a_zero_point, numbers.b_zero_point
    a, b = map(widened, (a, b), dtypes, zero_points, (shift, shift))
    a_reach, b_reach = (np.array(n << shift) for n in map(code_reach, dtypes, zero_points))
    if isinstance(numbers, Quotient):
        fields = {"mantissa": int(numbers.mantissa), "exponent": int(numbers.exponent)}
        steps = term("fixed_quotient", a, b, **fields)
        return narrowed(steps, y.dtype, numbers.zero_point, (numbers.low, numbers.high))
    if isinstance(numbers, SlopedPair):
        above = rescaled(a, numbers.rescale)
        below = rescaled(term("multiply_ints", a, b), numbers.negative_rescale)
        if above is None or below is None or a_reach * b_reach >= 2**31:
            return None
        steps = term("select", term("less_ints", a, constant(np.int32(0))), below, above)
        return narrowed(steps, y.dtype, numbers.zero_point)
    assert isinstance(op, Comparison)
    left, right = rescaled(a, numbers.a_rescale), rescaled(b, numbers.b_rescale)
    reach = max(numbers.a_rescale.apply(a_reach), numbers.b_rescale.apply(b_reach))
    if left is None or right is None or reach > 2**30:
        return None
    return applied(op.function, (left, right), (_INT32, _INT32, y.dtype))
