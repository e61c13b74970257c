"""Operators that ONNX runs between any two scales, and that other runtimes run on one."""

from quantref.graph import Node, Value, apply
from quantref.ops.binary import Maximum, Minimum
from quantref.ops.pooling import AveragePool2D, MaxPool2D
from quantref.ops.reductions import ReduceMax, ReduceMin
from quantref.ops.resize import Resize2D
from quantref.ops.unary import Quantize

_ON_CODES = (AveragePool2D, MaxPool2D, ReduceMax, ReduceMin, Resize2D)


def rescale_apart(_: Node, node: Node) -> Value | None:
    """Such kernels work on codes and ignore the scales, so a Quantize has to change them."""
    quant = node.output.type.quant
    quants = [value.type.quant for value in node.inputs]
    if quant is None or None in quants or all(each == quant for each in quants):
        return None
    if isinstance(node.op, _ON_CODES):
        return apply(Quantize(), apply(node.op, *node.inputs, quant=quants[0]), quant=quant)
    if isinstance(node.op, Maximum | Minimum):
        operands = [apply(Quantize(), value, quant=quant) for value in node.inputs]
        return apply(node.op, *operands, quant=quant)
    return None
