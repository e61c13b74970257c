"""uint8 activations as int8, the only type that TFLite pairs with int8 weights."""

from collections.abc import Sequence

import numpy as np

from quantref.arithmetic import QuantParams
from quantref.graph import Graph, Node, Value, apply, constant, make_node
from quantref.ops.codes import Reinterpret
from quantref.ops.products import Product
from quantref.ops.unary import Quantize
from quantref.passes.engine import transform

_OFFSET = 128


def with_signed_activations(graph: Graph) -> Graph:
    """The same real values, in codes that are 128 lower. Inputs and outputs keep their types.

    A graph with uint8 weights stays as it is, since their kernels are for uint8 activations.
    """
    weights = {node.inputs[1] for node in graph.nodes if isinstance(node.op, Product)}
    if any(_is_unsigned(w) and w.data is not None for w in weights):
        return graph
    ends = {value.name for value in graph.outputs}
    twins: dict[Value, Value] = {}

    def signed(value: Value) -> Value:
        if not _is_unsigned(value):
            return value
        if value not in twins:
            params = _signed_params(value)
            if value.data is None:
                twins[value] = apply(Quantize(), value, quant=params)
            else:
                twins[value] = constant((value.data ^ _OFFSET).view(np.int8), params, value.name)
        return twins[value]

    def unsigned(value: Value, like: Value) -> Value:
        if not _is_unsigned(like):
            return value
        # Only a reader of plain integers, or the graph's caller, keeps this conversion alive.
        restored = apply(Quantize(), value, quant=like.type.quant)
        twins[restored] = value
        if like.name not in ends:
            value.name, value.synthetic = like.name, like.synthetic
        return restored

    def visit(_: Node, node: Node) -> Sequence[Value] | None:
        operands = (*node.inputs, *node.outputs)
        if isinstance(node.op, Reinterpret) or not any(map(_is_unsigned, operands)):
            return None
        quants = [_signed_params(v) if _is_unsigned(v) else v.type.quant for v in node.outputs]
        results = make_node(node.op, list(map(signed, node.inputs)), quants=quants).outputs
        return list(map(unsigned, results, node.outputs))

    return transform(graph, visit)


def _is_unsigned(value: Value) -> bool:
    quant = value.type.quant
    return quant is not None and quant.dtype == np.uint8 and quant.axis is None


def _signed_params(value: Value) -> QuantParams:
    params = value.type.params
    return QuantParams(params.scale, params.zero_point - _OFFSET, np.int8)
