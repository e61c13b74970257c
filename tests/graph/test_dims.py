"""Arithmetic on named dimensions agrees with arithmetic on numbers."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import quantref as qr
from quantref.graph import UNKNOWN, symbol
from quantref.graph.dims import Symbolic, as_shape, broadcast, unify

N, T = symbol("n"), symbol("t")
OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv]

expressions = st.recursive(
    st.sampled_from([N, T]) | st.integers(1, 6),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=6,
)
lengths = st.fixed_dictionaries({"n": st.integers(1, 9), "t": st.integers(1, 9)})


def substituted(dim, numbers):
    return dim.substituted(numbers) if isinstance(dim, Symbolic) else dim


def value_of(expression, numbers):
    if not isinstance(expression, tuple):
        return substituted(expression, numbers)
    operation, *operands = expression
    return operation(*(value_of(each, numbers) for each in operands))


@given(expressions, lengths)
def test_a_result_is_right_or_unknown(expression, numbers):
    try:
        expected = value_of(expression, numbers)
    except ZeroDivisionError:
        return
    assert substituted(value_of(expression, {}), numbers) in (expected, UNKNOWN)


def test_equal_polynomials_are_equal():
    assert T + T == 2 * T
    assert (N + 1) * (T - 1) == T * N - N + T - 1
    assert (N + 3) - N == 3
    assert (6 * N * T + 3 * T) // (3 * T) == 2 * N + 1
    assert (2 * N + 1) // 2 == N


def test_what_cannot_be_known_is_unknown():
    assert N // 2 == N // T == 4 // N == N + UNKNOWN == 2 * UNKNOWN == UNKNOWN


def test_dimensions_print_as_formulas():
    assert str([N, T + T, N * T - 1, 3 - N, UNKNOWN]) == "[n, 2*t, n*t - 1, -n + 3, ?]"


def test_a_shape_takes_numbers_names_and_none():
    assert as_shape([np.int64(2), "n", None, T + 1]) == (2, N, UNKNOWN, T + 1)
    with pytest.raises(qr.QuantrefError, match=r"not 2\.0"):
        as_shape([2.0])


def test_unifying_keeps_the_better_known():
    pairs = [(N, 3), (3, N), (UNKNOWN, N), (N, UNKNOWN)]
    assert [unify(*pair, "lengths") for pair in pairs] == [3, 3, N, N]
    with pytest.raises(qr.QuantrefError, match="lengths differ: 2 and 3"):
        unify(2, 3, "lengths")


@given(st.lists(st.lists(st.sampled_from([0, 1, 1, 3, N, T]), max_size=3), max_size=3), lengths)
def test_broadcasting_agrees_with_numpy(shapes, numbers):
    fixed = [[substituted(dim, numbers) for dim in shape] for shape in shapes]
    try:
        expected = np.broadcast_shapes(*fixed)
    except ValueError:
        with pytest.raises(qr.QuantrefError, match="do not broadcast"):
            broadcast(*fixed)
        return
    assert broadcast(*fixed) == expected
    for dim, length in zip(broadcast(*shapes), expected, strict=True):
        assert substituted(dim, numbers) in (length, UNKNOWN)
