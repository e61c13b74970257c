"""Computing ahead of time whatever does not depend on the inputs' values."""

from collections.abc import Sequence

import numpy as np

from quantref.arithmetic import Arithmetic
from quantref.graph import Graph, Node, Value, constant
from quantref.ops.dynamic import Late, ShapeOf
from quantref.ops.step import prepare
from quantref.passes.engine import transform


def fold_node(node: Node, arithmetic: Arithmetic) -> Sequence[Value]:
    """The node's outputs: as constants where its operands allow, and with Late resolved."""
    if isinstance(node.op, ShapeOf) and node.inputs[0].type.is_static:
        return [constant(np.array(node.inputs[0].type.dims, node.op.dtype))]
    if isinstance(node.op, Late):
        count = len(node.op.fields)
        attributes = [value.data for value in node.inputs[-count:] if value.data is not None]
        if len(attributes) < count:
            return node.outputs
        node = node.with_inputs(node.inputs[:-count], node.op.resolve(*attributes))
    arrays = [value.data for value in node.inputs if value.data is not None]
    if len(arrays) < len(node.inputs):
        return node.outputs
    results = prepare(node, arithmetic).evaluate(*arrays)
    return [
        constant(result, value.type.quant)
        for result, value in zip(results, node.outputs, strict=True)
    ]


def fold_constants(graph: Graph, arithmetic: Arithmetic) -> Graph:
    return transform(graph, lambda _, node: fold_node(node, arithmetic))


def specialize(graph: Graph, shapes: Sequence[tuple[int, ...]], arithmetic: Arithmetic) -> Graph:
    """The graph for inputs of these shapes. Every type rule is checked again, on numbers."""
    inputs = [
        Value(value.name, value.type.with_shape(shape))
        for value, shape in zip(graph.inputs, shapes, strict=True)
    ]
    return transform(graph, lambda _, node: fold_node(node, arithmetic), inputs)
