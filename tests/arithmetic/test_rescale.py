"""The one integer form of `FixedRescale` against each rounding as it is usually written."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quantref.arithmetic import Derivation, Rule
from quantref.arithmetic.fma import fma
from quantref.arithmetic.rescale import real_multiplier, rescale_by, round_away, split_multiplier
from tests.support.roundings import ROUNDINGS, times

seeded = settings(max_examples=150, derandomize=True, deadline=None)

sums = st.integers(-300, 300) | st.integers(-(2**31), 2**31 - 1)
# Multipliers of few bits put many sums on ties.
multipliers = st.floats(2**-30, 200) | st.builds(math.ldexp, st.integers(1, 9), st.integers(-9, 2))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@seeded
@given(st.lists(sums, min_size=1, max_size=20), multipliers, st.sampled_from([32, 32, 16, 8, 2]))
def test_fixed_point_roundings(rounding, values, multiplier, bits):
    rescale = rescale_by(multiplier, Rule(rounding=rounding, multiplier_bits=bits))
    expected = [times(value, multiplier, rounding, bits) for value in values]
    assert rescale.apply(np.array(values)).tolist() == expected


def test_sums_beyond_32_bits_do_not_overflow():
    rescale = rescale_by(0.3 / 2**20, Rule(rounding="single"))
    values = [2**47 - 1, -(2**47), 12345]
    assert rescale.apply(np.array(values)).tolist() == [
        times(value, 0.3 / 2**20, "single") for value in values
    ]


@pytest.mark.parametrize(
    ("real", "expected"),
    [
        (0.75, (3 * 2**29, 0)),
        (1 - 2**-40, (2**30, 1)),
        (2.0**-32, (2**30, -31)),
        (2.0**-33, (0, 0)),
        (2.0**40, (2**31 - 1, 30)),
    ],
)
def test_splitting_carries_vanishes_and_saturates(real, expected):
    assert split_multiplier(real) == expected


def test_each_derivation_gives_its_own_multiplier():
    x, w, y = np.float32([0.1, 0.3, 0.7])
    assert {each: real_multiplier(x, w, y, each).item() for each in Derivation} == {
        "float64": float(x) * float(w) / float(y),
        "mixed": float(x * w) / float(y),
        "float32": float(x * w / y),
    }
    assert len({real_multiplier(x, w, y, each).item() for each in Derivation}) == 3


def test_rounding_away_does_not_round_twice():
    values = np.float32([np.nextafter(np.float32(0.5), 0), 0.5, -2.5, 2**23 + 1])
    assert round_away(values).tolist() == [0, 1, -3, 2**23 + 1]


@seeded
@given(st.tuples(*[st.floats(-(2**20), 2**20, width=32)] * 3))
def test_fma_is_the_nearest_float32(operands):
    a, b, c = map(Fraction, operands)
    result = fma(*operands)
    around = (np.nextafter(result, np.float32(side)) for side in (-np.inf, np.inf))
    error, *others = (abs(Fraction(float(each)) - (a * b + c)) for each in (result, *around))
    assert error <= min(others)


def test_fma_sees_a_term_below_float64():
    # The product lies on a tie of float32, and the addend decides it.
    a = 1 + 2.0**-12
    assert fma(a, a, 2.0**-80) > fma(a, a, -(2.0**-80))
