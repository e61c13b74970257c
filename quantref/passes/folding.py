"""Computing ahead of time whatever does not depend on the inputs' values."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from operator import is_
from typing import Any

import numpy as np

from quantref.arithmetic import Arithmetic
from quantref.graph import UNKNOWN, Graph, Node, Operator, Value, constant
from quantref.graph.dims import Symbolic
from quantref.graph.limits import MAX_FOLDING_GROWTH
from quantref.ops.dynamic import Composite, Late, ShapeOf, split_late
from quantref.ops.step import prepare
from quantref.passes.engine import Match, RewriteRule, rule, transform


def fold_node(node: Node, arithmetic: Arithmetic) -> Sequence[Value]:
    """The node's outputs: as constants where its operands allow, and with Late resolved."""
    if isinstance(node.op, ShapeOf) and node.inputs[0].type.is_static:
        return [constant(np.array(node.inputs[0].type.dims, node.op.dtype))]
    if isinstance(node.op, Late):
        _, operands, late = split_late(node)
        attributes = [value.data for value in late.values() if value.data is not None]
        if len(attributes) < len(late):
            return node.outputs
        node = node.with_inputs(operands, node.op.resolve(*attributes))
    if isinstance(node.op, Composite):
        return node.op.expand(*node.inputs)
    arrays = [value.data for value in node.inputs if value.data is not None]
    if len(arrays) < len(node.inputs) or _grows_too_much(node) or _awaits_lengths(node):
        return node.outputs
    results = prepare(node, arithmetic).evaluate(*arrays)
    return [
        constant(result, value.type.quant)
        for result, value in zip(results, node.outputs, strict=True)
    ]


def _awaits_lengths(node: Node) -> bool:
    """A constant can be broadcast to a shape that only the graph's inputs settle."""
    dims = (dim for value in node.outputs for dim in value.type.shape)
    return any(isinstance(dim, Symbolic) and dim != UNKNOWN for dim in dims)


def _grows_too_much(node: Node) -> bool:
    produced = sum(value.type.nbytes for value in node.outputs if value.type.is_static)
    return produced > 8 * sum(value.type.nbytes for value in node.inputs) + MAX_FOLDING_GROWTH


def folding_rule(arithmetic: Arithmetic) -> RewriteRule:
    @rule(Match(Operator))
    def fold(node: Node) -> Sequence[Value] | None:
        folded = fold_node(node, arithmetic)
        return None if folded is node.outputs else folded

    return fold


def specialize(graph: Graph, shapes: Sequence[tuple[int, ...]], arithmetic: Arithmetic) -> Graph:
    """The graph for inputs of these shapes. Every type rule is checked again, on numbers."""
    inputs = [
        Value(value.name, value.type.with_shape(shape))
        for value, shape in zip(graph.inputs, shapes, strict=True)
    ]
    lengths = {
        str(dim): length
        for value, shape in zip(graph.inputs, shapes, strict=True)
        for dim, length in zip(value.type.shape, shape, strict=True)
        if isinstance(dim, Symbolic)
    }

    def visit(_: Node, node: Node) -> Sequence[Value]:
        op = _substituted(node.op, lengths)
        return fold_node(node if op is node.op else node.with_inputs(node.inputs, op), arithmetic)

    return transform(graph, visit, inputs)


def _substituted(attribute: Any, lengths: Mapping[str, int]) -> Any:
    """An operator or attribute with numbers for its named dimensions; itself if it has none."""
    if isinstance(attribute, Symbolic):
        return attribute.substituted(lengths)
    if isinstance(attribute, Operator):
        names = [field.name for field in fields(attribute)]
        old = tuple(getattr(attribute, name) for name in names)
        new = _substituted(old, lengths)
        return attribute if new is old else replace(attribute, **dict(zip(names, new, strict=True)))
    if type(attribute) is tuple:
        items = tuple(_substituted(item, lengths) for item in attribute)
        return attribute if all(map(is_, items, attribute)) else items
    return attribute
