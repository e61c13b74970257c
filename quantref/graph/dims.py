"""Dimensions that are not known until a graph meets its inputs.

Type rules run twice: on these when a graph is built, and on plain integers when it is prepared.
So a rule that cannot be decided here is accepted, and checked then.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from numbers import Integral

from quantref.errors import QuantrefError

Monomial = tuple[str, ...]


@dataclass(frozen=True)
class Symbolic:
    """A polynomial in named dimensions. With no terms it is UNKNOWN, which absorbs arithmetic."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Dim) -> Dim:
        if UNKNOWN in (self, other):
            return UNKNOWN
        return _polynomial([*self.terms, *_terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        if UNKNOWN in (self, other):
            return UNKNOWN
        return _polynomial(
            (tuple(sorted(names + other_names)), factor * other_factor)
            for names, factor in self.terms
            for other_names, other_factor in _terms(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: Dim) -> Dim:
        return self * -1 + other

    def __floordiv__(self, other: Dim) -> Dim:
        """Known only where a single term divides every term that has a name."""
        if self == UNKNOWN or other == 0 or len(_terms(other)) != 1:
            return UNKNOWN
        [(divisor_names, divisor)] = _terms(other)
        quotient = []
        for names, factor in self.terms:
            if Counter(divisor_names) - Counter(names) or (names and factor % divisor):
                return UNKNOWN
            remaining = Counter(names) - Counter(divisor_names)
            quotient.append((tuple(remaining.elements()), factor // divisor))
        return _polynomial(quotient)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return UNKNOWN

    def substituted(self, lengths: Mapping[str, int]) -> Dim:
        """This dimension with numbers for the names that `lengths` has."""
        if self == UNKNOWN:
            return self
        return _polynomial(
            (
                tuple(name for name in names if name not in lengths),
                factor * math.prod(lengths.get(name, 1) for name in names),
            )
            for names, factor in self.terms
        )

    def __repr__(self) -> str:
        products = [
            {1: "", -1: "-"}.get(factor, f"{factor}*") + "*".join(names) if names else str(factor)
            for names, factor in self.terms
        ]
        return " + ".join(products).replace("+ -", "- ") or "?"


Dim = int | Symbolic
Shape = tuple[Dim, ...]
UNKNOWN = Symbolic(())

# The transpositions that turn an image of the other layout into this one.
CHANNELS_LAST = (0, 2, 3, 1)
CHANNELS_FIRST = (0, 3, 1, 2)


def symbol(name: str) -> Symbolic:
    return Symbolic((((name,), 1),))


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Symbolic) else (((), dim),)


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: Counter[Monomial] = Counter()
    for names, factor in terms:
        sums[names] += factor
    number = sums.pop((), 0)
    named = sorted(term for term in sums.items() if term[1])
    if not named:
        return number
    return Symbolic((*named, ((), number)) if number else tuple(named))


def as_shape(dims: Iterable[Dim | str | None]) -> Shape:
    """A shape from integers, names and None, which stands for an unknown dimension."""
    if isinstance(dims, str) or not hasattr(dims, "__iter__"):
        raise QuantrefError(f"a shape is a sequence of dimensions, not {dims!r}")
    return tuple([dim if type(dim) is int else _as_dim(dim) for dim in dims])


def _as_dim(dim: Dim | str | None) -> Dim:
    if dim is None:
        return UNKNOWN
    if isinstance(dim, str):
        return symbol(dim)
    if isinstance(dim, Symbolic):
        return dim
    if not isinstance(dim, Integral):
        raise QuantrefError(f"a dimension must be an integer, a name or None, not {dim!r}")
    return int(dim)


def element_count(shape: Iterable[Dim]) -> Dim:
    count: Dim = 1
    for dim in shape:
        count = count * dim
    return count


def unify(first: Dim, second: Dim, what: str) -> Dim:
    """The better known of two dimensions that must be equal."""
    if isinstance(first, int) and isinstance(second, int) and first != second:
        raise QuantrefError(f"{what} differ: {first} and {second}")
    return second if isinstance(second, int) or first == UNKNOWN else first


def broadcast(*shapes: Sequence[Dim]) -> Shape:
    """NumPy's broadcasting rule."""
    result: list[Dim] = []
    for dims in zip_longest(*map(reversed, shapes), fillvalue=1):
        stretched = set(dims) - {1}
        numbers = sorted(dim for dim in stretched if isinstance(dim, int))
        if len(numbers) > 1:
            raise QuantrefError(f"dimensions {numbers[0]} and {numbers[1]} do not broadcast")
        if numbers or len(stretched) < 2:
            result.append(next(iter(numbers or stretched), 1))
        else:
            result.append(UNKNOWN)
    return tuple(reversed(result))


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise QuantrefError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """Axes counted from the front, in the order given. None may repeat."""
    normalized = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(normalized)) < len(normalized):
        raise QuantrefError(f"axes {list(axes)} name an axis twice")
    return normalized


def with_dim(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """`shape` with one axis replaced by any number of dimensions."""
    axis = normalize_axis(axis, len(shape))
    return (*shape[:axis], *dims, *shape[axis + 1 :])
