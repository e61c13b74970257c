"""Quantization parameters, and converting between real values and codes."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quantref import QuantParams, QuantrefError, dequantize, quantize
from quantref.arithmetic import Quantizing

seeded = settings(max_examples=100, derandomize=True, deadline=None)

ranges = st.lists(st.floats(-1e4, 1e4, width=32), min_size=2, max_size=2).map(sorted)
dtypes = st.sampled_from(["int4", "uint4", "int8", "uint8", "int16", "uint16"])


@seeded
@given(ranges, dtypes, st.booleans())
def test_a_range_survives_to_half_a_step_and_zero_exactly(ends, dtype, symmetric):
    params = QuantParams.from_range(*ends, dtype, symmetric=symmetric)
    values = np.linspace(*ends, 50, dtype=np.float32)
    codes = quantize(values, params)
    assert codes.dtype.name == dtype
    # float32 itself rounds a 16-bit code by a hundredth of a step.
    assert np.abs(dequantize(codes, params) - values).max() <= 0.52 * params.scale
    assert dequantize(quantize(0, params), params) == 0


@seeded
@given(st.floats(2**-20, 2**20), st.integers(-128, 127))
def test_every_code_survives(scale, zero_point):
    params, codes = QuantParams(scale, zero_point), np.arange(-128, 128, dtype=np.int8)
    np.testing.assert_array_equal(quantize(dequantize(codes, params), params), codes, strict=True)


def test_known_ranges():
    assert QuantParams.from_range(-1, 6, "uint8") == QuantParams(7 / 255, 36, "uint8")
    assert QuantParams.from_range(2, 6) == QuantParams(6 / 255, -128)
    assert QuantParams.from_range(-1, 6, symmetric=True) == QuantParams(6 / 127, 0)
    both = QuantParams.from_range([-1, -2], [1, 1], symmetric=True, axis=0)
    assert both == QuantParams([1 / 127, 2 / 127], axis=0)


@pytest.mark.parametrize(
    ("low", "high", "steps_below", "zero_point"),
    [(-1, 1, 128, 128), (-1, 6, 37.29, 38), (0, 254, 1, 1), (-254, 0, 255, 255), (3, 5, 0, 0)],
)
def test_the_non_zero_rule_starts_a_step_lower_and_rounds_up(low, high, steps_below, zero_point):
    params = QuantParams.from_range(low, high, "uint8", non_zero=True)
    assert params.zero_point == zero_point
    assert 255 - high / params.scale == pytest.approx(steps_below, abs=0.01)


@seeded
@given(st.floats(-1e3, -0.125, width=32), st.floats(0.125, 1e3, width=32))
def test_the_non_zero_rule_leaves_code_zero_unused(low, high):
    params = QuantParams.from_range(low, high, "uint8", non_zero=True)
    assert quantize(low, params, "shifted-reciprocal-away") >= 1


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("away", [-2, -1, 0, 2, 3]),
        ("even", [-1, -1, 1, 1, 3]),
        ("shifted-away", [-2, -1, 1, 2, 3]),
        ("shifted-even", [-2, 0, 0, 2, 2]),
    ],
)
def test_ties(rounding, expected):
    assert quantize([-5, -3, -1, 1, 3], QuantParams(2, 1), rounding).tolist() == expected


def test_values_without_a_code():
    codes = quantize([np.nan, np.inf, -np.inf, 1e300], QuantParams(0.1, 7))
    assert codes.tolist() == [7, 127, -128, 127]


def test_32_bit_codes_keep_all_their_bits():
    params = QuantParams(1, 0, "int32")
    assert quantize([2**24 + 1, 2**40], params).tolist() == [2**24 + 1, 2**31 - 1]


def test_each_channel_has_its_own_parameters():
    params = QuantParams([1, 0.5], [0, 10], "uint8", axis=-1)
    codes = quantize([[1, 1], [3, 3]], params)
    assert codes.tolist() == [[1, 12], [3, 16]]
    assert dequantize(codes, params).tolist() == [[1, 1], [3, 3]]


def test_parameters_are_values():
    scales = np.float32([1, 2])
    params = QuantParams(scales, axis=0)
    scales[0] = 5
    copy = pickle.loads(pickle.dumps(params))
    assert {params, copy} == {QuantParams([1, 2], axis=0)}
    assert not copy.scale.flags.writeable
    assert QuantParams([3], axis=1) == QuantParams(3) != QuantParams(3, 0, "uint8")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: QuantParams(0), "positive"),
        (lambda: QuantParams(1e-60), "positive"),
        (lambda: QuantParams(np.nan), "finite"),
        (lambda: QuantParams("wide"), "numbers"),
        (lambda: QuantParams(1, 128), "-128..127"),
        (lambda: QuantParams(1, 0.5), "whole"),
        (lambda: QuantParams(1, 0, "float32"), "integer dtype"),
        (lambda: QuantParams(1, 0, "byte8"), "not a dtype"),
        (lambda: QuantParams([1, 2]), "axis"),
        (lambda: QuantParams([1, 2], axis="last"), "axis"),
        (lambda: QuantParams([]), "scale"),
        (lambda: QuantParams([1, 2], [0, 0, 0], axis=0), "2 scales"),
        (lambda: QuantParams.from_range(1, 0), "ends before"),
        (lambda: QuantParams.from_range(0, np.inf), "finite"),
        (lambda: QuantParams.from_range(0, 1, non_zero=True), "uint8"),
        (lambda: quantize(np.ones(3), QuantParams([1, 2], axis=0)), "2 scales"),
        (lambda: quantize(1, QuantParams(1), "nearest"), "shifted-even"),
        (lambda: quantize(["one"], QuantParams(1)), "numbers"),
        (lambda: quantize(None, QuantParams(1)), "numbers"),
        (lambda: quantize(np.array([1j]), QuantParams(1)), "numbers"),
        (lambda: quantize([1], (0.1, 0)), "must be QuantParams"),
        (lambda: dequantize([0.5], QuantParams(1)), "integers"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(QuantrefError, match=message):
        call()


def test_parameters_cannot_change_under_the_graphs_that_share_them():
    with pytest.raises(AttributeError):
        QuantParams(1).scale = 2


@pytest.mark.parametrize("rounding", list(Quantizing))
@pytest.mark.parametrize("axis", [0, 1])
def test_a_large_array_quantizes_as_its_rows_do(rounding, axis):
    rng = np.random.default_rng(0)
    values = rng.choice([np.nan, np.inf, *np.arange(-99, 99) / 8], (300, 300)).T
    scales, zero_points = rng.choice([0.25, 0.1], 300), rng.integers(-9, 9, 300)
    codes = quantize(values, QuantParams(scales, zero_points, "int8", axis), rounding)
    for index in range(300):
        params = QuantParams(scales[index], zero_points[index], "int8")
        expected = quantize(values.take(index, axis), params, rounding)
        np.testing.assert_array_equal(codes.take(index, axis), expected)
