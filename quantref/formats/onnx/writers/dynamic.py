"""Operators for shapes, and those whose attributes arrive at run time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, helper

from quantref.errors import require
from quantref.formats.onnx.deferred import Deferred
from quantref.formats.onnx.emitter import Emitter, int64s
from quantref.formats.onnx.lowering import lower
from quantref.formats.onnx.placement import Placement, natural, writes
from quantref.formats.onnx.tensors import code_of
from quantref.formats.onnx.writers.movement import indices
from quantref.formats.onnx.writers.nodes import real_dtype, write_nodes
from quantref.graph import Graph, Node, constant, variable
from quantref.ops.dynamic import Late, Range, ShapeOf
from quantref.ops.movement import BroadcastTo, Reshape, Tile

# The operators whose one late attribute is the second input of an ONNX operator.
_LATE: dict[type, str] = {Reshape: "Reshape", BroadcastTo: "Expand", Tile: "Tile"}

# Of the operators that can wait for an input, those whose meaning changed, and in which opset.
_SAME_SINCE = {"Resize": 11, "OneHot": 11, "Hardmax": 13}


@writes(ShapeOf)
def _shape_of(out: Placement, node: Node, op: ShapeOf) -> str:
    x = node.inputs[0]
    layout = out.source(x)
    shape = out.emit("Shape", out.codes(x, layout))
    if layout != natural(x):
        shape = out.emit("Gather", shape, int64s(map(layout.index, natural(x))))
    return out.cast(shape, np.dtype(np.int64), node.output.type.dtype)


@writes(Range)
def _range(out: Placement, node: Node, op: Range) -> str:
    dtype = node.output.type.dtype
    working = np.dtype(np.int64 if dtype.kind in "iu" else np.float64)
    limits = (np.array(limit, working) for limit in (op.start, op.stop, op.step))
    return out.cast(out.emit("Range", *limits), working, dtype)


@writes(Late)
def _late(out: Placement, node: Node, op: Late) -> str:
    require(type(op.op) in _LATE, f"{op.op.name} needs constant {', '.join(op.fields)}")
    x, attribute = node.inputs
    allowzero = not op.op.copy_zeros and 0 in op.shapes[0] if isinstance(op.op, Reshape) else None
    return out.emit(_LATE[type(op.op)], out.real(x), indices(out, attribute), allowzero=allowzero)


@writes(Deferred)
def _deferred(out: Placement, node: Node, op: Deferred) -> list[Any]:
    """The node that was read, where the file's opset gives it the meaning that ours does."""
    site = op.op.site
    names = [out.real(value) for value in node.inputs]
    by_name = dict(zip(site.names, names, strict=True))
    kind, inputs = site.node.op_type, [name and by_name[name] for name in site.node.input]
    require(kind != "Scan", "a Scan can be written only if its length is fixed")
    oldest = _SAME_SINCE.get(kind, 0)
    is_same = site.context.opsets.get("", 0) >= oldest
    require(is_same, f"convert the model to opset {oldest} with onnx.version_converter first")
    kept = list(site.node.attribute)
    added: dict[str, Any] = {}
    if kind == "If":
        kept = []
        added["then_branch"] = _branch(out, node, op, names, True)
        added["else_branch"] = _branch(out, node, op, names, False)
    elif kind == "Upsample":
        kind, inputs = "Resize", [inputs[0], None, inputs[1]]
        added = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    outputs = out.emit.several(len(node.outputs), kind, *inputs, **added)
    out.emit.nodes[-1].attribute.extend(kept)
    return list(outputs)


def _branch(
    outer: Placement, node: Node, op: Deferred, names: Sequence[str], condition: bool
) -> GraphProto:
    captured = [variable("", value.type.shape, real_dtype(value)) for value in node.inputs[:-1]]
    known = [
        fresh if value.data is None else value
        for value, fresh in zip(node.inputs, captured, strict=False)
    ]
    graph = lower(Graph(captured, op.op.site.read([*known, constant(condition)])))
    emit = Emitter(outer.emit.names)
    inner = Placement(graph, emit, names[:-1], outer)
    write_nodes(inner)
    outputs = [
        helper.make_tensor_value_info(emit("Identity", inner.codes(v)), code_of(v.type.dtype), None)
        for v in graph.outputs
    ]
    return helper.make_graph(emit.nodes, str(condition).lower(), [], outputs, emit.initializers)
