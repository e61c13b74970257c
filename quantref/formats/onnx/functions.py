"""What an operator's name means in a file: a reader of ours, or the body of a function."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from onnx import FunctionProto, NodeProto, OperatorSetIdProto, TypeProto, defs
from onnx import helper as onnx_helper

from quantref.errors import QuantrefError, require
from quantref.formats.onnx.limits import MAX_NESTING, MAX_NODES
from quantref.formats.onnx.node import READERS
from quantref.formats.onnx.order import nested_nodes
from quantref.formats.onnx.tensors import Folder, code_of, type_name
from quantref.formats.onnx.usual import are_usual
from quantref.graph import Value

Opsets = Mapping[str, int]

# Before this version, operators broadcast by rules of their own.
OLDEST_OPSET = 7


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


@dataclass(frozen=True, eq=False)
class Library:
    """What all of a file's nodes can refer to: its local functions, and its folder."""

    functions: Mapping[tuple[str, str, str], FunctionProto]
    folder: Folder

    def function(self, node: NodeProto) -> FunctionProto | None:
        return self.functions.get((domain_of(node.domain), node.op_type, node.overload))

    def check_size(self, nodes: Iterable[NodeProto]) -> None:
        """Refuse at once a model whose functions would expand to too many nodes."""
        sizes: dict[int, int] = {}

        def count(nodes: Iterable[NodeProto], depth: int) -> int:
            require(depth <= MAX_NESTING, f"functions nest over {MAX_NESTING} levels deep")
            total = 0
            for function in map(self.function, nested_nodes(nodes)):
                if function is not None and id(function) not in sizes:
                    sizes[id(function)] = count(function.node, depth + 1)
                total += 1 + sizes.get(id(function), 0)
            return total

        size = count(nodes, 0) if self.functions else len(list(nodes))
        require(size <= MAX_NODES, f"the model has over {MAX_NODES:,} nodes")

    def unsupported(self, nodes: Iterable[NodeProto], opsets: Opsets) -> list[str]:
        """The names of the operators that these nodes need and that nothing defines."""
        missing = set()
        visited = set()
        pending = [(nodes, opsets)]
        while pending:
            nodes, opsets = pending.pop()
            for node in nested_nodes(nodes):
                domain = domain_of(node.domain)
                if (domain, node.op_type, node.overload) in visited:
                    continue
                visited.add((domain, node.op_type, node.overload))
                if function := self.function(node):
                    pending.append((function.node, {**opsets, **opsets_of(function.opset_import)}))
                elif (domain, node.op_type) not in READERS:
                    schema = schema_of(domain, node.op_type, opsets.get(domain, 0))
                    if not (schema and _has_body(schema)):
                        missing.add(f"{domain}.{node.op_type}" if domain else f"{node.op_type}")
        return sorted(missing)


@lru_cache(1024)
def schema_of(domain: str, kind: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(kind, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def _has_body(schema: defs.OpSchema) -> bool:
    return schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]


@lru_cache(1024)
def _signature(kind: str, opset: int) -> tuple[range, list[tuple[str, set[str]]]]:
    """How many inputs a standard operator takes, and the type variable and types of each."""
    schema = schema_of("", kind, opset)
    if schema is None:
        raise QuantrefError(f"opset {opset} has no such operator")
    if opset < OLDEST_OPSET:
        newer = schema_of("", kind, OLDEST_OPSET)
        unchanged = newer is not None and newer.since_version == schema.since_version
        require(unchanged, f"opset {opset} is too old: convert it with onnx.version_converter")
    formal = [
        (each.type_str if each.is_homogeneous else "", set(each.types)) for each in schema.inputs
    ]
    return range(schema.min_input, schema.max_input + 1), formal


def check_operands(kind: str, opset: int, operands: Sequence[Value | None]) -> None:
    """Hold a standard operator's inputs to the number and the types that ONNX allows."""
    if not are_usual(kind, opset, operands):
        check_by_schema(kind, opset, operands)


def check_by_schema(kind: str, opset: int, operands: Sequence[Value | None]) -> None:
    counts, formal = _signature(kind, opset)
    require(len(operands) in counts, f"it cannot take {len(operands)} inputs")
    bound: dict[str, str] = {}
    for index, value in enumerate(operands):
        if value is not None:
            variable, allowed = formal[min(index, len(formal) - 1)]
            name = type_name(value.type.dtype)
            if name not in allowed or (variable and bound.setdefault(variable, name) != name):
                raise QuantrefError(f"input {index} cannot be of type {value.type.dtype}")


def standard_body(node: NodeProto, opset: int, operands: Sequence[Value | None]) -> FunctionProto:
    """The function by which onnx defines a composite operator, with its default attributes."""
    schema = schema_of(domain_of(node.domain), node.op_type, opset)
    if schema is None or not _has_body(schema):
        raise QuantrefError("this operator is not supported")
    body = FunctionProto()
    if schema.has_function:  # type: ignore[attr-defined]
        version = _closest(schema.function_opset_versions, opset)  # type: ignore[attr-defined]
        body.ParseFromString(schema.get_function_with_opset_version(version))  # type: ignore[attr-defined]
    else:
        versions = schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
        types = [_type_proto(value).SerializeToString() for value in operands]
        try:
            built = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                _closest(versions, opset), node.SerializeToString(), types
            )
        except Exception as error:  # onnx's C++ raises many kinds.
            raise QuantrefError(f"onnx cannot expand it: {error}") from None
        body.ParseFromString(built)
    require(body.node, "onnx has no definition of it for these inputs and attributes")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    body.attribute_proto.extend(default for default in defaults if default.name)
    return body


def _closest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_proto(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    shape = [dim if isinstance(dim, int) else None for dim in value.type.shape]
    return onnx_helper.make_tensor_type_proto(code_of(value.type.dtype), shape)
