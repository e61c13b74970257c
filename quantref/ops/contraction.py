"""Sums of products in Einstein's notation."""

import re
from collections.abc import Sequence

import numpy as np

from quantref.errors import QuantrefError, require
from quantref.graph import Dim, Kind, Operator, TensorType
from quantref.graph.dims import broadcast
from quantref.ops.declaration import operator

Label = str | int

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _labels(term: str, rank: int) -> list[Label]:
    """A label for each axis. Those of an ellipsis count from its end: ..., -2, -1."""
    match = _TERM.fullmatch(term)
    require(match, f"{term!r} is not a term of an equation")
    assert match is not None
    before, ellipsis, after = match.groups()
    hidden = rank - len(before) - len(after)
    require(hidden >= 0 if ellipsis else hidden == 0, f"{term!r} does not fit rank {rank}")
    return [*before, *range(-hidden, 0), *after]


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand, and those of the result."""
    left, arrow, result = equation.partition("->")
    require(len(left.split(",")) == len(ranks), "the equation needs one term for each operand")
    terms = list(map(_labels, left.split(","), ranks))
    known = {label for labels in terms for label in labels}
    if not arrow:
        once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        result = "..." + "".join(once)
    hidden = sum(isinstance(label, int) for label in known)
    labels = _labels(result, len(result.replace("...", "")) + hidden)
    is_valid = len(set(labels)) == len(labels) and set(labels) <= known
    require(is_valid, f"the result {result!r} repeats a label or has a new one")
    return terms, labels


@operator
class Einsum(Operator):
    """NumPy's einsum."""

    accepts = Kind.NUMBER
    equation: str

    def infer(self, *operands: TensorType) -> TensorType:
        terms, result = parse_equation(self.equation, [operand.rank for operand in operands])
        lengths: dict[Label, Dim] = {}
        for labels, operand in zip(terms, operands, strict=True):
            for label, dim in zip(labels, operand.shape, strict=True):
                [lengths[label]] = broadcast([lengths.get(label, 1)], [dim])
        return TensorType([lengths[label] for label in result], operands[0].dtype)

    def compute(self, *operands: np.ndarray) -> np.ndarray:
        try:
            return np.einsum(self.equation, *operands, optimize=len(operands) > 1)
        except ValueError as error:
            raise QuantrefError(str(error)) from None
