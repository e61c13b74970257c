"""The 32-bit fixed-point functions of gemmlowp, which TFLite's kernels are built on.

Qm.n has m integer and n fractional bits, with m + n = 31. Values are held in int64 arrays.
Where a function takes `point`, 15 gives its 16-bit form, in which m + n = 15.
"""

import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

# The largest Q0.31 value, which stands for one.
ONE = 2**31 - 1


def _constant(real: float, integer_bits: int = 0, point: int = 31) -> int:
    return round(real * 2 ** (point - integer_bits))


def multiply(a: np.ndarray, b: np.ndarray | int, point: int = 31) -> np.ndarray:
    """The product, with ties upward. Its integer bits are those of both factors together."""
    return (a * b + 2 ** (point - 1)) >> point


def shift_right(values: np.ndarray, bits: np.ndarray | int) -> np.ndarray:
    """`values / 2**bits`, with ties away from zero."""
    half = (1 << bits) >> 1
    return (values + half - ((values < 0) & (half > 0))) >> bits


def shift_left(values: np.ndarray, bits: np.ndarray | int, point: int = 31) -> np.ndarray:
    """`values * 2**bits`, saturated."""
    return np.minimum(np.maximum(values << bits, -(2**point)), 2**point - 1)


def bit_length(values: ArrayLike) -> np.ndarray:
    """The position of the highest set bit, counted from one, of values below 2**53."""
    return np.frexp(np.asarray(values, np.float64))[1].astype(np.int64)


def exp_of_negative(values: np.ndarray, integer_bits: int, point: int = 31) -> np.ndarray:
    """`exp(x)` in Q0.31, for `x <= 0`."""
    times, constant = partial(multiply, point=point), partial(_constant, point=point)
    fraction_bits, one = point - integer_bits, 2**point - 1
    quarter = 1 << (fraction_bits - 2)
    # x = remainder - quarters, where the remainder lies in [-1/4, 0).
    remainder = (values & (quarter - 1)) - quarter
    quarters = remainder - values

    # A Taylor series of the fourth order around -1/8.
    x = (remainder << integer_bits) + constant(1 / 8)
    square = times(x, x)
    cubic_and_quartic = times(square, x) + shift_right(times(square, square), 2)
    series = x + shift_right(times(cubic_and_quartic, constant(1 / 3)) + square, 1)
    centre = constant(math.exp(-1 / 8))
    result = np.minimum(centre + times(series, centre), one)

    for power in range(-2, integer_bits):
        factor = constant(math.exp(-(2.0**power)))
        is_set = quarters & (1 << (fraction_bits + power))
        result = np.where(is_set, times(result, factor), result)
    return np.where(values == 0, one, result)


def _two_over_one_plus(x: np.ndarray, point: int = 31) -> np.ndarray:
    """`2 / (1 + x)` in Q2.29, for x in Q0.31, by three Newton steps."""
    times, constant = partial(multiply, point=point), partial(_constant, point=point)
    half_denominator = (x + 2**point) >> 1
    estimate = constant(48 / 17, 2) + times(half_denominator, constant(-32 / 17, 2))
    for _ in range(3):
        error = constant(1, 2) - times(half_denominator, estimate)
        estimate = estimate + shift_left(times(estimate, error), 2, point)
    return estimate


def one_over_one_plus(x: np.ndarray, point: int = 31) -> np.ndarray:
    """`1 / (1 + x)`, both in Q0.31."""
    return shift_left(_two_over_one_plus(x, point), 1, point)


def reciprocal(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A Q0.31 mantissa and an exponent, with `1 / value = mantissa / 2**exponent`."""
    exponent = bit_length(values) - 1
    normalized = (values << np.maximum(31 - exponent, 0)) >> np.maximum(exponent - 31, 0)
    return one_over_one_plus(normalized - 2**31), exponent


def logistic(values: np.ndarray, integer_bits: int, point: int = 31) -> np.ndarray:
    """`1 / (1 + exp(-x))` in Q0.31."""
    upper = one_over_one_plus(exp_of_negative(-np.abs(values), integer_bits, point), point)
    lower = 2**point - 1 - upper
    return np.where(values == 0, 2 ** (point - 1), np.where(values > 0, upper, lower))


def tanh(values: np.ndarray, integer_bits: int, point: int = 31) -> np.ndarray:
    """`tanh(x)` in Q0.31."""
    # One more integer bit doubles the value.
    doubled = exp_of_negative(-np.abs(values), integer_bits + 1, point)
    magnitude = _two_over_one_plus(doubled, point) - _constant(1, 2, point)
    return np.sign(values) * shift_left(magnitude, 2, point)


def scale(values: np.ndarray, mantissa: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """`values * mantissa * 2**(exponent - 31)`, rounded twice."""
    product = multiply(values << np.maximum(exponent, 0), mantissa)
    return shift_right(product, np.clip(-exponent, 0, 62))


def inverse_sqrt(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`1 / sqrt(value)` as a mantissa and an exponent for `scale`. Zero counts as one."""
    # Powers of four bring each value into 2**27..2**29, where Q3.28 holds Newton's steps.
    fours = (29 - bit_length(np.maximum(values, 1))) // 2
    normalized = (values << 2 * np.maximum(fours, 0)) >> 2 * np.maximum(-fours, 0)
    half = shift_right(normalized >> 1, 1)
    estimate = np.full_like(values, _constant(1, 3))
    for _ in range(5):
        cube = shift_left(multiply(multiply(estimate, estimate), estimate), 6)
        estimate = shift_left(multiply(estimate, _constant(1.5, 3)) - multiply(half, cube), 3)
    mantissa = multiply(estimate, _constant(math.sqrt(0.5))) << np.maximum(fours - 11, 0)
    is_small = values <= 1
    return np.where(is_small, ONE, mantissa), np.where(is_small, 0, np.minimum(fours - 11, 0))


def logarithm(values: np.ndarray, fraction_bits: int) -> np.ndarray:
    """The natural logarithm in Q5.26, of values of at least one."""
    excess = np.maximum(bit_length(values) - 31, 0)
    values, integer_bits = values >> excess, 31 - fraction_bits + excess

    # value = rest * 2**power, with the power an odd multiple of 1/4 and the rest near 2**-0.25.
    sqrt_half, centre = _constant(math.sqrt(0.5)), _constant(0.5**0.25)
    headroom = 31 - bit_length(values)
    scaled_headroom = 31 - bit_length(multiply(values, sqrt_half))
    rest = np.minimum(
        shift_left(multiply(values << headroom, sqrt_half), 1), shift_left(values, scaled_headroom)
    )
    quarters = 4 * integer_bits - np.minimum(4 * headroom + 3, 4 * scaled_headroom + 1)

    # A rational approximation around that centre, summed in Q6.25.
    root = 2**0.25
    mean, gap = (rest + centre + 1) >> 1, 2 * (rest - centre)
    square = multiply(gap, gap)
    numerator = multiply(gap, rest) + multiply(multiply(gap, square), _constant(11 / 240 * root))
    factor = _constant(2 / root - root) + gap + multiply(square, _constant(root / 20))
    inverse = one_over_one_plus(multiply(mean, factor) + multiply(gap, _constant(root / 4)))
    whole = multiply(quarters * _constant(1 / 4, 6), _constant(math.log(2)))
    return shift_left(whole + multiply(shift_right(numerator, 6), inverse), 1)
