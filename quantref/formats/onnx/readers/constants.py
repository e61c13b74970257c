"""Operators that make a tensor from attributes or from a shape."""

import numpy as np
from onnx import AttributeProto

from quantref.errors import QuantrefError, require
from quantref.formats.onnx.contents import is_nonnegative
from quantref.formats.onnx.node import NotYetKnown, OnnxNode, reads, unknown
from quantref.formats.onnx.tensors import array_of
from quantref.graph import UNKNOWN, TensorType, Value, constant
from quantref.ops.binary import Subtract
from quantref.ops.dynamic import Range, ShapeOf
from quantref.ops.indexing import Slice
from quantref.ops.movement import BroadcastTo
from quantref.ops.reductions import ReduceProduct

_LITERALS = {
    "value_float": (AttributeProto.FLOAT, np.float32),
    "value_floats": (AttributeProto.FLOATS, np.float32),
    "value_int": (AttributeProto.INT, np.int64),
    "value_ints": (AttributeProto.INTS, np.int64),
}


def _stored_value(node: OnnxNode) -> np.ndarray:
    tensor = node.attribute("value", AttributeProto.TENSOR)
    return array_of(tensor, node.scope.context.library.folder)


@reads("Constant")
def _constant(node: OnnxNode) -> Value:
    if "value" in node.attributes:
        return constant(_stored_value(node))
    for name, (kind, dtype) in _LITERALS.items():
        if name in node.attributes:
            return constant(np.array(node.attribute(name, kind), dtype))
    raise QuantrefError("only dense numeric constants are supported")


@reads("ConstantOfShape")
def _constant_of_shape(node: OnnxNode) -> Value:
    fill = _stored_value(node) if "value" in node.attributes else np.zeros(1, np.float32)
    require(fill.size == 1, "the value must have one element")
    shape = node.dims(0)
    if UNKNOWN in shape:
        raise NotYetKnown([0], TensorType(shape, fill.dtype))
    return node.build.apply(BroadcastTo(tuple(shape)), constant(fill.reshape(())))


@reads("Shape")
def _shape(node: OnnxNode) -> Value:
    shape = node.build.apply(ShapeOf(), node.operand(0))
    start, end = node.integer("start", 0), node.integer("end", None)
    if (start, end) == (0, None):
        return shape
    return node.build.apply(Slice((start,), (end,)), shape)


@reads("Size")
def _size(node: OnnxNode) -> Value:
    return node.build.apply(ReduceProduct((0,)), node.build.apply(ShapeOf(), node.operand(0)))


@reads("Range")
def _range(node: OnnxNode) -> Value:
    node.ignore("stash_type")
    start = node.input(0)
    if not node.known(0, 1, 2):
        if node.known(2) and node.scalar(2) == 1:
            span = node.build.dims(node.build.apply(Subtract(), node.input(1), start))
            if len(span) == 1 and is_nonnegative(span[0]) and start.type.dtype.kind == "i":
                raise NotYetKnown([0, 1, 2], TensorType(span, start.type.dtype))
        raise NotYetKnown([0, 1, 2], unknown(start, 1))
    op = Range(node.scalar(0), node.scalar(1), node.scalar(2), start.type.dtype.name)
    return node.build.apply(op)
