"""`einsum` of one or two operands, as transposes, sums and a matrix product."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from quantref.ops.contraction import Label, parse_equation
from quantref.runtime.cpu.elementwise.loops import Unsupported
from quantref.runtime.cpu.tracing.array import Traced
from quantref.runtime.cpu.tracing.functions import stands_for


class _Labelled(NamedTuple):
    array: Any
    labels: list[Label]

    def lengths(self, labels: Sequence[Label]) -> list[int]:
        return [self.array.shape[self.labels.index(label)] for label in labels]

    def grouped(self, *groups: Sequence[Label]) -> Any:
        """One axis for each group of labels. The other labels are summed over."""
        order = [label for group in groups for label in group]
        dropped = tuple(axis for axis, label in enumerate(self.labels) if label not in order)
        array = self.array.sum(dropped, self.array.dtype) if dropped else self.array
        kept = [label for label in self.labels if label in order]
        turned = array.transpose([kept.index(label) for label in order])
        return turned.reshape(*(math.prod(self.lengths(group)) for group in groups))


def _product(a: _Labelled, b: _Labelled, needed: set[Label]) -> _Labelled:
    shared = [label for label in a.labels if label in b.labels]
    batch = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    rows, columns = ([n for n in each.labels if n in needed - set(shared)] for each in (a, b))
    matrices = a.grouped(batch, rows, summed) @ b.grouped(batch, summed, columns)
    shape = *a.lengths(batch + rows), *b.lengths(columns)
    return _Labelled(matrices.reshape(*shape), batch + rows + columns)


@stands_for(np.einsum)
def _einsum(equation: str, *arrays: Any, optimize: bool) -> Any:
    terms, result = parse_equation(equation, [array.ndim for array in arrays])
    # NumPy takes diagonals, and finds a cheap order for many operands.
    if len(arrays) > 2 or any(len(set(labels)) < len(labels) for labels in terms):
        raise Unsupported
    traced = next(array for array in arrays if isinstance(array, Traced))
    dtype = np.result_type(*(array.dtype for array in arrays))
    traced.trace.is_exact &= dtype.kind != "f"
    operands = []
    for array, labels in zip(arrays, terms, strict=True):
        # An axis of length 1 broadcasts, so it counts as absent.
        lengths = {label: n for label, n in zip(labels, array.shape, strict=True) if n > 1}
        squeezed = traced.operand(array, dtype).reshape(*lengths.values())
        operands.append(_Labelled(squeezed, list(lengths)))
    total = _product(operands[0], operands[1], set(result)) if operands[1:] else operands[0]
    return total.grouped(*([label] if label in total.labels else [] for label in result))
