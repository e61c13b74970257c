"""Multiplying integers by a real factor, reduced to the plain numbers that kernels consume."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from quantref.arithmetic.rules import Derivation, Rounding, Rule


def round_away(values: np.ndarray) -> np.ndarray:
    """Round to nearest with ties away from zero. Adding 0.5 first would round twice."""
    whole = np.trunc(values)
    with np.errstate(invalid="ignore"):
        return whole + np.copysign(np.abs(values - whole) >= 0.5, values).astype(whole.dtype)


@dataclass(frozen=True, eq=False)
class FixedRescale:
    """`(a * multiplier + offset - (tie if a < 0 else 0)) >> shift`, in int64.

    Every fixed-point rounding has this one form. Each field is a scalar or one value a channel.
    32-bit values cannot overflow it; wider ones that would are computed without a limit.
    """

    multiplier: np.ndarray
    offset: np.ndarray
    tie: np.ndarray
    shift: np.ndarray

    def apply(self, values: np.ndarray) -> np.ndarray:
        wide = np.asarray(values, np.int64)
        if self._may_overflow(wide):
            exact = self.in_own_width(wide.astype(object))
            return np.asarray(np.clip(exact, -(2**62), 2**62), np.int64)
        return self.in_own_width(wide)

    def in_own_width(self, wide: np.ndarray) -> np.ndarray:
        """The formula as it stands, for values that cannot overflow it."""
        return (wide * self.multiplier + self.offset - (wide < 0) * self.tie) >> self.shift

    def _may_overflow(self, wide: np.ndarray) -> bool:
        largest = max(int(wide.max(initial=0)), -int(wide.min(initial=0)))
        return largest * int(np.abs(self.multiplier).max()) > 2**62


@dataclass(frozen=True, eq=False)
class FloatRescale:
    """`round(a * factor)` in the factor's dtype: float32 ties to even, float64 away from zero."""

    factor: np.ndarray

    def __post_init__(self) -> None:
        # A ratio of scales can overflow, and zero times infinity has no code.
        largest = np.finfo(self.factor.dtype).max
        object.__setattr__(self, "factor", np.asarray(np.clip(self.factor, -largest, largest)))

    def apply(self, values: np.ndarray) -> np.ndarray:
        product = np.asarray(values).astype(self.factor.dtype) * self.factor
        rounded = np.rint(product) if self.factor.dtype == np.float32 else round_away(product)
        return np.clip(rounded, -(2.0**62), 2.0**62).astype(np.int64)


Rescale = FixedRescale | FloatRescale


def real_multiplier(
    x_scale: ArrayLike, w_scale: ArrayLike, y_scale: ArrayLike, derivation: Derivation
) -> np.ndarray:
    """`x_scale * w_scale / y_scale` as float64, rounded on the way as `derivation` says."""
    product_dtype = np.float64 if derivation == Derivation.FLOAT64 else np.float32
    quotient_dtype = np.float32 if derivation == Derivation.FLOAT32 else np.float64
    product = np.multiply(x_scale, w_scale, dtype=product_dtype)
    return np.asarray(np.divide(product, y_scale, dtype=quotient_dtype), np.float64)


def split_multiplier(real: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """A 31-bit mantissa and an exponent, with `real = mantissa * 2**(exponent - 31)`."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    mantissa = round_away(fraction * 2.0**31).astype(np.int64)
    carried = mantissa == 2**31
    mantissa = np.where(carried, 2**30, mantissa)
    exponent = exponent.astype(np.int64) + carried
    mantissa = np.where(exponent > 30, 2**31 - 1, mantissa)
    vanishes = exponent < -31
    return np.where(vanishes, 0, mantissa), np.where(vanishes, 0, np.minimum(exponent, 30))


def fixed_rescale(
    mantissa: ArrayLike, exponent: ArrayLike, rounding: Rounding, bits: int = 32
) -> FixedRescale:
    """The numbers for `mantissa * 2**(exponent - (bits - 1))` under a fixed-point rounding."""
    point = bits - 1
    multiplier = np.asarray(mantissa, np.int64)
    shift = point - np.asarray(exponent, np.int64)
    multiplier = multiplier << np.maximum(-shift, 0)
    shift = np.maximum(shift, 0)
    offset = (1 << shift) >> 1
    tie = np.zeros_like(offset)
    if rounding in (Rounding.DOUBLE, Rounding.DOUBLE_UP):
        # The first rounding, at the binary point, only adds a term below the second one's half.
        twice = shift > point
        offset = offset + twice * (1 << (point - 1))
        if rounding == Rounding.DOUBLE:
            tie = twice * (1 << point)
    elif rounding == Rounding.SINGLE_AWAY:
        tie = np.minimum(offset, 1)
    elif rounding == Rounding.FLOOR:
        offset = np.zeros_like(offset)
    # Only negative sums meet a negative multiplier, so their products are positive.
    tie = tie * (multiplier >= 0)
    return FixedRescale(*map(np.asarray, (multiplier, offset, tie, shift)))


def narrow_mantissa(mantissa: ArrayLike, bits: int) -> np.ndarray:
    """A 31-bit mantissa rounded to fit a signed integer of `bits`."""
    dropped = 32 - bits
    rounded = (np.asarray(mantissa, np.int64) + ((1 << dropped) >> 1)) >> dropped
    return np.minimum(rounded, 2 ** (bits - 1) - 1)


def rescale_from(mantissa: ArrayLike, exponent: ArrayLike, rule: Rule) -> Rescale:
    """Multiplication by `mantissa * 2**(exponent - 31)`, as `rule` rounds it."""
    if rule.rounding in (Rounding.FLOAT32, Rounding.FLOAT64):
        return rescale_by(np.multiply(mantissa, np.exp2(np.subtract(exponent, 31))), rule)
    narrowed = narrow_mantissa(mantissa, rule.multiplier_bits)
    return fixed_rescale(narrowed, exponent, rule.rounding, rule.multiplier_bits)


def rescale_by(real: ArrayLike, rule: Rule) -> Rescale:
    """Multiplication by `real`, as `rule` rounds it."""
    if rule.rounding in (Rounding.FLOAT32, Rounding.FLOAT64):
        if rule.multiplier_bits < 32:
            mantissa, exponent = split_multiplier(real)
            narrowed = narrow_mantissa(mantissa, rule.multiplier_bits)
            real = np.ldexp(narrowed, exponent + 1 - rule.multiplier_bits)
        return FloatRescale(np.asarray(real, rule.rounding.value))
    return rescale_from(*split_multiplier(real), rule)


def shifted_by(bits: int, rule: Rule) -> Rescale:
    """Division by `2**bits`, as `rule` rounds it."""
    if rule.rounding in (Rounding.FLOAT32, Rounding.FLOAT64):
        return rescale_by(2.0**-bits, rule)
    return fixed_rescale(1, 31 - bits, rule.rounding)


UNCHANGED = fixed_rescale(1, 31, Rounding.FLOOR)
