"""Translating a list of ONNX nodes: a graph, a branch or the body of a function."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from quantref.errors import QuantrefError, require
from quantref.formats.onnx.builder import Builder
from quantref.formats.onnx.deferred import Deferred, Reread
from quantref.formats.onnx.functions import (
    Library,
    Opsets,
    check_operands,
    domain_of,
    opsets_of,
    standard_body,
)
from quantref.formats.onnx.limits import MAX_NESTING
from quantref.formats.onnx.node import READERS, NotYetKnown, OnnxNode
from quantref.formats.onnx.order import names_read, nested_nodes, running_order
from quantref.formats.onnx.tensors import array_of
from quantref.graph import Value, constant, make_node
from quantref.ops.dynamic import ShapeOf
from quantref.ops.movement import Identity


@dataclass(frozen=True, eq=False)
class Context:
    """What gives nodes their meaning. `arguments` are the attributes of the function's caller."""

    library: Library
    opsets: Opsets
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    depth: int = 0


@dataclass(frozen=True, eq=False)
class Site:
    """A node that can be read again later, on the values that have these `names`."""

    node: NodeProto
    names: tuple[str, ...]
    context: Context

    def read(self, values: Sequence[Value]) -> list[Value]:
        scope = Scope(self.context, Builder(), dict(zip(self.names, values, strict=True)))
        return scope.read_node(self.node)


class Scope:
    """The values that nodes can name. Only those of the file's main graph keep their names."""

    def __init__(self, context: Context, build: Builder, values: MutableMapping[str, Value]):
        require(context.depth <= MAX_NESTING, f"functions nest over {MAX_NESTING} levels deep")
        self.context = context
        self.build = build
        self.values = values

    def find(self, name: str) -> Value:
        if name not in self.values:
            raise QuantrefError(f"'{name}' is used before anything defines it")
        return self.values[name]

    def read_graph(self, graph: GraphProto, raw: Mapping[str, bytes]) -> list[Value]:
        require(not graph.sparse_initializer, "sparse initializers are not supported")
        for tensor in graph.initializer:
            array = array_of(tensor, self.context.library.folder, raw.get(tensor.name))
            self.values[tensor.name] = constant(array, name=tensor.name)
        self._read_nodes(running_order(graph.node))
        return [self.find(output.name) for output in graph.output]

    def read_branch(self, graph: GraphProto, inputs: Sequence[Value] = ()) -> list[Value]:
        """The outputs of a subgraph, which also sees this scope's values."""
        require(len(graph.input) == len(inputs), f"its subgraph needs {len(inputs)} inputs")
        self.build.begin_node(None)
        given = {info.name: value for info, value in zip(graph.input, inputs, strict=True)}
        context = replace(self.context, depth=self.context.depth + 1)
        return Scope(context, self.build, ChainMap(given, self.values)).read_graph(graph, {})

    def _read_nodes(self, nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            try:
                results = self.read_node(node)
                for index, name in enumerate(node.output):
                    if name:
                        require(index < len(results), f"output {index} is not supported")
                        self.values[name] = self._named(results[index], name)
            except QuantrefError as error:
                label = node.name or next(iter(node.output), "")
                raise QuantrefError(f"{node.op_type} '{label}': {error}") from None

    def _named(self, value: Value, name: str) -> Value:
        if self.context.depth or (value.name and value.data is not None):
            return value
        if value.name:
            value = self.build.apply(Identity(), value)
        # No graph holds this value yet, so it can still be named.
        value.name = name
        return value

    def read_node(self, node: NodeProto) -> list[Value]:
        self.build.begin_node(None if self.context.depth else str(node.name))
        operands = [self.find(name) if name else None for name in node.input]
        attributes = self._attributes(node)
        if function := self.context.library.function(node):
            return self._call(function, operands, attributes)
        domain = domain_of(node.domain)
        require(domain in self.context.opsets, f"the file imports no opset for {domain!r}")
        opset = self.context.opsets[domain]
        if not domain:
            check_operands(node.op_type, opset, operands)
        reader = READERS.get((domain, node.op_type))
        if reader is None:
            body = standard_body(_with_attributes(node, attributes), opset, operands)
            return self._call(body, operands, attributes)
        wanted = [bool(name) for name in node.output]
        view = OnnxNode(node.op_type, opset, operands, attributes, wanted, self)
        try:
            results = reader(view)
        except NotYetKnown as need:
            return self._defer(_with_attributes(node, attributes), need)
        require(not view.unread, f"unsupported attributes: {sorted(view.unread, key=str)}")
        return [results] if isinstance(results, Value) else list(results)

    def _attributes(self, node: NodeProto) -> dict[str, AttributeProto]:
        attributes = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                attributes[attribute.name] = attribute
            elif attribute.ref_attr_name in self.context.arguments:
                argument = deepcopy(self.context.arguments[attribute.ref_attr_name])
                argument.name = attribute.name
                attributes[attribute.name] = argument
        return attributes

    def _call(
        self,
        function: FunctionProto,
        operands: Sequence[Value | None],
        attributes: Mapping[str, AttributeProto],
    ) -> list[Value]:
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        context = Context(
            self.context.library,
            {**self.context.opsets, **opsets_of(function.opset_import)},
            {**defaults, **attributes},
            self.context.depth + 1,
        )
        given = {
            name: value
            for name, value in zip(function.input, operands, strict=False)
            if value is not None
        }
        absent = set(function.input) - given.keys()
        if absent:
            function = deepcopy(function)
            for node in nested_nodes(function.node):
                node.input[:] = ["" if name in absent else name for name in node.input]
        scope = Scope(context, self.build, given)
        scope._read_nodes(function.node)
        # A body leaves out the optional outputs that its caller does not name.
        last = max((i for i, name in enumerate(function.output) if name in given), default=-1)
        return [
            given.get(name, given[function.output[last]]) for name in function.output[: last + 1]
        ]

    def _defer(self, node: NodeProto, need: NotYetKnown) -> list[Value]:
        awaited = [node.input[i] for i in need.inputs if i < len(node.input) and node.input[i]]
        values = ChainMap({}, self.values)
        if need.shape_of is not None:
            # The shape is an input under the one name that no tensor can have.
            awaited.append("")
            values[""] = self.build.apply(ShapeOf(), self.find(node.input[need.shape_of]))
        others = [name for name in names_read(node) if name in self.values and name not in awaited]
        site = Site(node, (*others, *awaited), replace(self.context, depth=self.context.depth + 1))
        types = need.types[: len(node.output)]
        op = Deferred(
            Reread(site),
            tuple(f"input_{index}" for index in range(len(awaited))),
            tuple(kind.shape for kind in types),
            tuple(kind.dtype for kind in types),
        )
        operands = [self.build.reinterpret(values[name], None) for name in site.names]
        return list(make_node(op, operands).outputs)


def _with_attributes(node: NodeProto, attributes: Mapping[str, AttributeProto]) -> NodeProto:
    """A copy, which does not keep the parsed file in memory."""
    copy = deepcopy(node)
    del copy.attribute[:]
    copy.attribute.extend(attributes.values())
    return copy
