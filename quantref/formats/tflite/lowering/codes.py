"""The quantization of an ONNX model, changed to one that TFLite's integer kernels take."""

from collections.abc import Sequence

import numpy as np

from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import is_byte
from quantref.graph import Graph, Node, Value, apply, constant, make_node
from quantref.ops.codes import Reinterpret
from quantref.ops.normalization import L2Normalize, LogSoftmax, Softmax
from quantref.ops.products import Product
from quantref.ops.unary import Quantize, Sigmoid, Tanh
from quantref.passes.engine import transform

_OFFSET = 128
# The scale and the int8 zero point that these builtins give their output, whatever a file says.
_FIXED_OUTPUTS = {
    L2Normalize: (1 / 128, 0),
    LogSoftmax: (1 / 16, 127),
    Sigmoid: (1 / 256, -128),
    Softmax: (1 / 256, -128),
    Tanh: (1 / 128, 0),
}


def with_fixed_scales(graph: Graph) -> Graph:
    def visit(_: Node, node: Node) -> Value | None:
        wanted = node.output.type.quant
        if type(node.op) not in _FIXED_OUTPUTS or wanted is None or not is_byte(wanted.dtype):
            return None
        scale, zero_point = _FIXED_OUTPUTS[type(node.op)]
        fixed = QuantParams(scale, zero_point + _OFFSET * (wanted.dtype == np.uint8), wanted.dtype)
        if fixed == wanted or node.inputs[0].type.quant is None:
            return None
        return apply(Quantize(), apply(node.op, *node.inputs, quant=fixed), quant=wanted)

    return transform(graph, visit)


def with_signed_activations(graph: Graph) -> Graph:
    """uint8 activations as int8, the only type that TFLite pairs with int8 weights.

    Inputs and outputs keep their types, and a graph with uint8 weights stays as it is.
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
