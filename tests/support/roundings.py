"""The fixed-point roundings in exact fractions, step by step as runtimes describe them."""

import math
from fractions import Fraction


def upward(value):
    return math.floor(value + Fraction(1, 2))


def away(value):
    return upward(value) if value >= 0 else -upward(-value)


# The last rounding of each.
ROUNDINGS = {
    "double": away,
    "double-up": upward,
    "single": upward,
    "single-away": away,
    "floor": math.floor,
}


def times(value, multiplier, rounding, bits=32):
    """`value * multiplier`, with a mantissa of that many bits."""
    fraction, exponent = math.frexp(multiplier)
    mantissa = away(Fraction(fraction) * 2**31)
    if abs(mantissa) == 2**31:
        mantissa, exponent = mantissa // 2, exponent + 1
    narrow = min(upward(Fraction(mantissa, 2 ** (32 - bits))), 2 ** (bits - 1) - 1)
    scaled = int(value) * Fraction(narrow, 2 ** (bits - 1)) * 2 ** max(exponent, 0)
    if rounding.startswith("double"):
        scaled = Fraction(upward(scaled))
    return ROUNDINGS[rounding](scaled / 2 ** max(-exponent, 0))
