"""Following a shape computation: the entries of short integer tensors, as symbolic dimensions.

This is what turns Shape, Gather, Concat and Reshape into one Reshape to (batch, length, 12, 32).
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from quantref.graph import UNKNOWN, Dim, Node, Value
from quantref.graph.dims import element_count
from quantref.ops import binary
from quantref.ops.dynamic import ShapeOf
from quantref.ops.indexing import Gather, Select, Slice
from quantref.ops.movement import Concatenate, Identity, Split, View
from quantref.ops.reductions import ReduceProduct
from quantref.ops.unary import Cast

# An array whose elements are Python integers and symbolic dimensions.
Contents = np.ndarray

MAX_ENTRIES = 256

_DTYPES = (np.int64, np.int32, np.bool_)
_MAX_TEXT = 200


def is_nonnegative(dim: Dim) -> bool:
    if isinstance(dim, int):
        return dim >= 0
    return dim != UNKNOWN and all(factor > 0 for _, factor in dim.terms)


def _divide(a: Dim, b: Dim) -> Dim:
    return a // b if b != 0 and is_nonnegative(a) and is_nonnegative(b) else UNKNOWN


def _equal(a: Dim, b: Dim) -> Dim:
    if UNKNOWN in (a, b):
        return UNKNOWN
    if a == b:
        return 1
    return 0 if is_nonnegative(a - b - 1) or is_nonnegative(b - a - 1) else UNKNOWN


def _select(condition: Dim, a: Dim, b: Dim) -> Dim:
    return (a if condition else b) if isinstance(condition, int) else UNKNOWN


_ELEMENTWISE: dict[type, Callable[..., Dim]] = {
    binary.Add: operator.add,
    binary.Subtract: operator.sub,
    binary.Multiply: operator.mul,
    binary.Divide: _divide,
    binary.Equal: _equal,
    Select: _select,
}


def contents_of(node: Node, known: Callable[[Value], Contents | None]) -> list[Contents | None]:
    """What each output holds, or None where nothing is known."""
    if isinstance(node.op, ShapeOf):
        return [np.array(node.inputs[0].type.shape, object)]
    if all(map(_is_short, (*node.inputs, *node.outputs))):
        given = list(map(known, node.inputs))
        if any(entries is not None for entries in given):
            operands = [
                np.full(value.type.dims, UNKNOWN) if entries is None else entries.astype(object)
                for value, entries in zip(node.inputs, given, strict=True)
            ]
            results = _compute(node, *operands)
            if results is not None:
                return [_bounded(np.asarray(result, object)) for result in results]
    return [None] * len(node.outputs)


def _is_short(value: Value) -> bool:
    kind = value.type
    is_plain = kind.dtype in _DTYPES and kind.quant is None
    return is_plain and kind.is_static and kind.size <= MAX_ENTRIES


def _bounded(contents: Contents) -> Contents | None:
    """Repeated products would grow without limit."""
    return contents if all(len(repr(entry)) <= _MAX_TEXT for entry in contents.flat) else None


def _compute(node: Node, *operands: Contents) -> Any:
    op = node.op
    if type(op) in _ELEMENTWISE:
        return [np.frompyfunc(_ELEMENTWISE[type(op)], len(operands), 1)(*operands)]
    if isinstance(op, View | Identity | Slice | Concatenate):
        return [op.compute(*operands)]
    if isinstance(op, Split):
        return op.compute(*operands)
    if isinstance(op, Gather) and node.inputs[1].data is not None:
        return [op.compute(operands[0], node.inputs[1].data)]
    if isinstance(op, Cast) and op.dtype != "bool":
        return operands
    if isinstance(op, ReduceProduct) and node.output.type.size == 1 and operands[0].size <= 8:
        return [np.full(node.output.type.dims, element_count(operands[0].flat), object)]
    return None
