"""From the bytes of an ONNX file to a graph."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from onnx import ModelProto, ValueInfoProto, defs

import quantref.formats.onnx.readers  # noqa: F401  (registers them)
from quantref.errors import QuantrefError, require
from quantref.formats.onnx.builder import FIX_SHAPES, Builder
from quantref.formats.onnx.functions import Library, domain_of, opsets_of
from quantref.formats.onnx.names import NAMELESS
from quantref.formats.onnx.parsing import parse
from quantref.formats.onnx.scope import Context, Scope
from quantref.formats.onnx.tensors import Folder, dtype_of
from quantref.graph import Dim, Graph, Node, Value, symbol, variable
from quantref.ops.codes import Reinterpret
from quantref.ops.movement import Identity
from quantref.passes.engine import transform

# The fields of a model that describe it, and that a rewritten file keeps.
DESCRIPTION = ("doc_string", "domain", "model_version")


def read(
    source: bytes | BinaryIO, folder: Path, shapes: Mapping[str, Sequence[int | str]] | None = None
) -> Graph:
    """The graph in an ONNX file. `folder` is where its external data may lie.

    `shapes` settle what the file leaves open of its inputs' shapes.
    """
    model, raw = parse(BytesIO(source) if isinstance(source, bytes) else source)
    require(model.graph.output, "this is not an ONNX model: it has no outputs")
    require(model.opset_import, "the file names no opset: it is truncated or damaged")
    opsets = opsets_of(model.opset_import)
    newest = defs.onnx_opset_version()
    require(opsets.get("", 0) <= newest, f"its opset is newer than {newest}: upgrade onnx")
    functions = {(domain_of(f.domain), f.name, f.overload): deepcopy(f) for f in model.functions}
    library = Library(functions, Folder(Path(folder).absolute()))
    missing = library.unsupported(model.graph.node, opsets)
    require(not missing, f"unsupported operators: {', '.join(missing)}")
    library.check_size(model.graph.node)
    # Old files list their weights among the inputs too.
    stored = {tensor.name for tensor in model.graph.initializer}
    shapes = shapes or {}
    declared = [info for info in model.graph.input if info.name not in stored]
    inputs = [_input(info, shapes.get(info.name)) for info in declared]
    values = {value.name: value for value in inputs}
    require(len(values) == len(inputs), "two inputs have one name")
    require(shapes.keys() <= values.keys(), f"its inputs are {list(values)}, not {list(shapes)}")
    with np.errstate(all="ignore"):
        results = Scope(Context(library, opsets), Builder(), values).read_graph(model.graph, raw)
    outputs = [
        _output(value, info.name) for value, info in zip(results, model.graph.output, strict=True)
    ]
    metadata = _metadata(model) | {"data_files": sorted(library.folder.files)}
    name = str(model.graph.name) or "main"
    graph = Graph(inputs, outputs, name=name, format="onnx", metadata=metadata)
    require(all(isinstance(name, str) for name in graph.values), "a name is not valid UTF-8")
    return _with_quantized_inputs(graph)


def _input(info: ValueInfoProto, given: Sequence[int | str] | None) -> Value:
    kind, tensor = info.type.WhichOneof("value"), info.type.tensor_type
    require(info.name, "an input has no name")
    try:
        require(kind == "tensor_type", f"it is a {kind}; only tensors are supported")
        require(tensor.HasField("shape") or given is not None, f"it has no rank: {FIX_SHAPES}")
        shape = _declared_shape(info)
        value = variable(info.name, shape if given is None else given, dtype_of(tensor.elem_type))
        fits = len(shape) == value.type.rank and all(
            dim == ours or not isinstance(dim, int)
            for dim, ours in zip(shape, value.type.shape, strict=True)
        )
        require(fits or not tensor.HasField("shape"), f"its shape is {shape}, not {given}")
    except QuantrefError as error:
        raise QuantrefError(f"input '{info.name}': {error}") from None
    return value


def _declared_shape(info: ValueInfoProto) -> list[Dim]:
    shape: list[Dim] = []
    for axis, dim in enumerate(info.type.tensor_type.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        elif dim.dim_param in ("", "?", "None", "-1"):
            shape.append(symbol(f"{NAMELESS}{info.name}.{axis}"))
        else:
            shape.append(symbol(str(dim.dim_param)))
    return shape


def _output(value: Value, name: str) -> Value:
    if value.name == name:
        return value
    return Node(Identity(), [value], [Value(name, value.type)]).output


def _metadata(model: ModelProto) -> dict[str, Any]:
    declared = {
        info.name: [dim.dim_param for dim in info.type.tensor_type.shape.dim]
        for info in model.graph.output
    }
    description = {field: getattr(model, field) for field in DESCRIPTION}
    return {
        "user": {str(entry.key): str(entry.value) for entry in model.metadata_props},
        "onnx": {"description": description, "output_dims": declared},
    }


def _with_quantized_inputs(graph: Graph) -> Graph:
    """Give an integer input the quantization that all of its users read it with."""
    quantized = {}
    for value in graph.inputs:
        users = graph.users[value]
        types = {node.output.type for node in users}
        if len(types) == 1 and all(isinstance(node.op, Reinterpret) for node in users):
            quantized[value] = Value(value.name, types.pop())
    if not quantized:
        return graph

    def bypass(old: Node, new: Node) -> Value | None:
        return new.inputs[0] if old.inputs and old.inputs[0] in quantized else None

    return transform(graph, bypass, [quantized.get(value, value) for value in graph.inputs])
