"""Taking the scale factors of float attention out of the way.

Exporters scale the scores, or both the queries and the keys. A softmax takes such a factor for
free. Where a mask lies between, one factor remains, on the queries.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from quantref.graph import Node, Value, apply, constant
from quantref.ops.binary import Divide, Multiply
from quantref.ops.normalization import LogSoftmax, Softmax
from quantref.ops.products import MatMul
from quantref.passes.engine import Match, rule
from quantref.passes.nodes import is_plain, rebuilt, scalar

_SCALING = Match((Multiply, Divide))
_SOFTMAXES = (Softmax, LogSoftmax)

# A factor further from 1 may be what keeps the products within float32's range.
_LARGEST_FACTOR = 2.0**12


def _scaling(node: Node) -> tuple[Value, float] | None:
    """x and a moderate positive factor, if the node is their product."""
    x, other = node.inputs
    if isinstance(node.op, Multiply) and x.data is not None:
        x, other = other, x
    number = scalar(other)
    if number is None or not is_plain(node) or x.type != node.output.type:
        return None
    if not 1 / _LARGEST_FACTOR <= number <= _LARGEST_FACTOR:
        return None
    return x, number if isinstance(node.op, Multiply) else 1 / number


def _is_bare(product: Node) -> bool:
    """Whether a product has two operands, neither of them weights that could take a factor."""
    return is_plain(product) and [value.data is None for value in product.inputs] == [True, True]


def _scaled(x: Value, factor: float) -> Value:
    return apply(Multiply(), x, constant(np.float32(factor)))


def _with_beta(softmax: Node, x: Value, factor: float) -> Value:
    op: Any = softmax.op
    return rebuilt(softmax, replace(op, beta=op.beta * factor), x)


@rule(Match((Multiply, Divide), Match(MatMul), commutes=True))
def scale_queries_not_scores(node: Node, product: Node) -> Value | None:
    found = _scaling(node)
    if found is None or not _is_bare(product):
        return None
    queries, keys = product.inputs
    kinds = queries.type, product.output.type
    if not all(kind.is_static for kind in kinds) or kinds[0].size >= kinds[1].size:
        return None
    return rebuilt(product, product.op, _scaled(queries, found[1]), keys)


@rule(Match(MatMul, _SCALING, _SCALING))
def scale_queries_not_keys(product: Node, left: Node, right: Node) -> Value | None:
    queries, keys = _scaling(left), _scaling(right)
    if queries is None or keys is None or not _is_bare(product):
        return None
    return rebuilt(product, product.op, _scaled(queries[0], queries[1] * keys[1]), keys[0])


@rule(Match(_SOFTMAXES, _SCALING))
def fold_factor_into_softmax(softmax: Node, node: Node) -> Value | None:
    found = _scaling(node)
    return _with_beta(softmax, *found) if found and is_plain(softmax) else None


@rule(Match(_SOFTMAXES, Match(MatMul, _SCALING)))
def fold_query_factor_into_softmax(softmax: Node, product: Node, node: Node) -> Value | None:
    found = _scaling(node)
    if found is None or not _is_bare(product) or not is_plain(softmax):
        return None
    return _with_beta(softmax, rebuilt(product, product.op, found[0], product.inputs[1]), found[1])


ATTENTION = (
    scale_queries_not_scores,
    scale_queries_not_keys,
    fold_factor_into_softmax,
    fold_query_factor_into_softmax,
)
