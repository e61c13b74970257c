"""From a graph to the bytes of an ONNX file."""

from collections.abc import Sequence

from onnx import ModelProto, ValueInfoProto, checker, defs, helper, shape_inference

import quantref.formats.onnx.writers  # noqa: F401  (registers them)
from quantref.errors import QuantrefError, require
from quantref.formats.onnx.emitter import Emitter, Names, rename
from quantref.formats.onnx.lowering import lower
from quantref.formats.onnx.names import NAMELESS
from quantref.formats.onnx.placement import WRITERS, Placement, natural
from quantref.formats.onnx.tensors import code_of
from quantref.formats.onnx.writers.nodes import write_nodes
from quantref.graph import UNKNOWN, Dim, Graph, Value
from quantref.passes.layout import SUFFIX, TRANSPOSED

# A later one is written only where an operator or a type needs it. From 21 on, onnxruntime cannot
# load a file in which it has to copy an int8 pair across a Reshape or the like.
OPSET = 20


def serialize(graph: Graph) -> bytes:
    """The file, in the earliest opset in which it passes onnx's full check."""
    require(not graph.states, "ONNX cannot hold a graph that keeps state between runs")
    graph = lower(graph)
    missing = sorted({node.op.name for node in graph.nodes if type(node.op) not in WRITERS})
    require(not missing, f"these operators cannot be written to ONNX: {', '.join(missing)}")
    model = _model(graph)
    size = sum(len(tensor.raw_data) for tensor in model.graph.initializer)
    require(size < checker.MAXIMUM_PROTOBUF, "the weights exceed the 2 GB that one file can hold")
    faults = []
    for opset in range(OPSET, defs.onnx_opset_version() + 1):
        model.opset_import[0].version = opset
        model.ir_version = helper.find_min_ir_version_for(model.opset_import)
        data = model.SerializeToString()
        try:
            checker.check_model(data, full_check=True)
            return data
        except (checker.ValidationError, shape_inference.InferenceError, ValueError) as error:
            faults.append(error)
    raise QuantrefError(f"ONNX cannot express this graph: {faults[-1]}")


def _model(graph: Graph) -> ModelProto:
    ends = (*graph.inputs, *graph.outputs)
    emit = Emitter(Names(value.name for value in (*graph.activations, *ends)))
    placement = Placement(graph, emit, [value.name for value in graph.inputs])
    write_nodes(placement)
    rename(emit.nodes, _final_names(placement))
    kept = graph.metadata.get("onnx", {})
    model = ModelProto(producer_name="quantref", **kept.get("description", {}))
    model.opset_import.append(helper.make_opsetid("", OPSET))
    helper.set_model_props(model, graph.metadata.get("user", {}))
    model.graph.name = graph.name or "main"
    model.graph.node.extend(emit.nodes)
    while emit.initializers:
        model.graph.initializer.append(emit.initializers.pop())
    declared = kept.get("output_dims", {})
    model.graph.input.extend(_info(value, ()) for value in graph.inputs)
    model.graph.output.extend(_info(value, declared.get(value.name, ())) for value in graph.outputs)
    return model


def _final_names(placement: Placement) -> dict[str, str]:
    """A tensor takes the name of the value that it holds in that value's own axis order."""
    graph, emit = placement.graph, placement.emit
    outputs = {
        value: placement.codes(value) for value in graph.outputs if value not in graph.inputs
    }
    unnamed = {name for node in emit.nodes for name in node.output}
    names = {}
    for value, name in outputs.items():
        if name not in unnamed or name in names:
            name = emit("Identity", name)
        names[name] = value.name
    inner = [value for value in graph.activations if value not in outputs]
    for value in sorted(inner, key=lambda value: value.synthetic):
        name = placement.codes_of.get(value, {}).get(natural(value), "")
        if name in unnamed:
            names.setdefault(name, value.name)
    for value in inner:
        name = next(iter(placement.codes_of.get(value, {}).values()), "")
        if name in unnamed and name not in names:
            names[name] = _transposed_name(value.name, emit.names)
    return names


def _transposed_name(name: str, names: Names) -> str:
    """A tensor that a pass made channels-last gets its own name back, if that is free."""
    original = name.removesuffix(SUFFIX)
    return original if names.fresh(original) == original else names.fresh(name + TRANSPOSED)


def _info(value: Value, declared: Sequence[str]) -> ValueInfoProto:
    shape = value.type.shape
    names = declared if len(declared) == len(shape) else [""] * len(shape)
    dims = list(map(_dim, shape, names))
    return helper.make_tensor_value_info(value.name, code_of(value.type.dtype), dims)


def _dim(dim: Dim, declared: str) -> int | str | None:
    if isinstance(dim, int):
        return dim
    return declared or (None if dim == UNKNOWN or NAMELESS in str(dim) else str(dim))
