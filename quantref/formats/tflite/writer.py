"""From a graph to a TFLite file."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from quantref.arithmetic import get_arithmetic
from quantref.errors import QuantrefError
from quantref.formats.tflite.builtins import READERS, written
from quantref.formats.tflite.encode import encode
from quantref.formats.tflite.kept import USER_METADATA, USER_METADATA_VERSION, Origin
from quantref.formats.tflite.lowering import lower
from quantref.formats.tflite.mapping import Inexpressible, Written, expressible
from quantref.formats.tflite.records import ABSENT, Model, Operation, Signature, Subgraph
from quantref.formats.tflite.tensors import spread_scales, write_tensor
from quantref.formats.tflite.versions import version_of
from quantref.graph import Graph, Value
from quantref.passes import specialize

# Offsets by tensor index, which mean nothing once the tensors are numbered anew.
_STALE_METADATA = ("OfflineMemoryAllocation",)
_DEFAULT_SIGNATURE = "serving_default"
# A file gives every symbolic dimension a size. Where 1 is too small, the others are tried.
_DEFAULT_SIZES = (1, 32, 224, 256)


def write(graph: Graph) -> bytes:
    return encode(to_records(graph))


def to_records(graph: Graph) -> Model:
    origin = graph.metadata.get("tflite") or _new_origin()
    lowered = lower(graph)
    subgraph = _SubgraphWriter(lowered, _default_dims(lowered, origin)).subgraph()
    model = origin.model
    metadata = {name: data for name, data in model.metadata.items() if name not in _STALE_METADATA}
    if entries := graph.metadata.get("user"):
        stored = {"version": USER_METADATA_VERSION, "entries": entries}
        metadata[USER_METADATA] = json.dumps(stored).encode()
    return replace(
        model,
        subgraphs=[subgraph if i == origin.index else old for i, old in enumerate(model.subgraphs)],
        signatures=[
            _signature(old, subgraph, origin) if old.subgraph == origin.index else old
            for old in model.signatures
        ],
        metadata=metadata,
    )


def _new_origin() -> Origin:
    signature = Signature(_DEFAULT_SIGNATURE, 0, {}, {})
    return Origin(Model([Subgraph("", [], [], [], [])], [signature], "Written by quantref."))


def _signature(old: Signature, subgraph: Subgraph, origin: Origin) -> Signature:
    """`old` on the new tensors. One that it did not mention goes by its own name."""

    def entries(aliases: dict[str, int], indices: list[int]) -> dict[str, int]:
        by_name = {subgraph.tensors[index].name: index for index in indices}
        names = {alias: origin.tensor_names.get(index, "") for alias, index in aliases.items()}
        kept = {alias: by_name[name] for alias, name in names.items() if name in by_name}
        return {name: index for name, index in by_name.items() if index not in kept.values()} | kept

    inputs, outputs = entries(old.inputs, subgraph.inputs), entries(old.outputs, subgraph.outputs)
    return replace(old, inputs=inputs, outputs=outputs)


def _default_dims(graph: Graph, origin: Origin) -> dict[str, Value]:
    """The graph's values at the sizes that a runtime uses until it is told others."""
    if all(value.type.is_static for value in graph.values.values()):
        return graph.values

    def dims(value: Value, size: int) -> tuple[int, ...]:
        remembered = origin.input_dims.get(value.name, ())
        if len(remembered) != value.type.rank or size > 1:
            remembered = [size if axis else 1 for axis in range(value.type.rank)]
        pairs = zip(value.type.shape, remembered, strict=True)
        return tuple(dim if isinstance(dim, int) else default for dim, default in pairs)

    for size in _DEFAULT_SIZES:
        shapes = [dims(value, size) for value in graph.inputs]
        try:
            return specialize(graph, shapes, get_arithmetic("litert")).values
        except QuantrefError as error:
            reason = error
    raise QuantrefError(f"found no size for the symbolic dimensions; give them one ({reason})")


def _forms(graph: Graph) -> list[Written]:
    """The builtins in running order, without those that another has made needless."""
    needed: set[Value | None] = {*graph.outputs, *(state.update for state in graph.states)}
    forms = []
    refusals: Counter[str] = Counter()
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs):
            continue
        try:
            forms.append(written(node))
            needed.update(forms[-1].inputs)
        except Inexpressible as error:
            refusals[str(error)] += 1
            needed.update(node.inputs)
    if refusals:
        listed = "; ".join(
            reason if n == 1 else f"{reason} ({n} nodes)" for reason, n in refusals.items()
        )
        if graph.format == "onnx" and ("run-time" in listed or "symbolic" in listed):
            listed += "; it may help to fix the inputs' shapes, with --shape or qr.load(shapes=)"
        raise QuantrefError(f"cannot write this graph as .tflite: {listed}")
    return forms[::-1]


class _SubgraphWriter:
    def __init__(self, graph: Graph, sized: dict[str, Value]) -> None:
        self._graph = graph
        self._sized = sized
        self._result = Subgraph(graph.name, [], [], [], [])
        self._indices: dict[Value, int] = {}
        # What each variable tensor holds by now, and the values that live in one.
        self._contents: dict[int, Value] = {}
        self._in_place: set[Value] = set()

    def subgraph(self) -> Subgraph:
        graph, result = self._graph, self._result
        result.inputs = self._tensors(graph.inputs)
        for state in graph.states:
            [index] = self._tensors([state.variable])
            result.tensors[index].is_variable = True
            self._contents[index] = state.variable
        for form in _forms(graph):
            result.operations.append(self._operation(form))
            if form.scales_along is not None:
                spread_scales(result.tensors[result.operations[-1].inputs[1]], form.scales_along)
            self._overwrite(form)
        for variable, update in graph.states:
            expressible(self._contents[self._indices[variable]] is update, "state but an LSTM's")
        expressible(self._in_place.isdisjoint(graph.outputs), "output that is an LSTM's state")
        result.outputs = self._tensors(graph.outputs)
        return result

    def _overwrite(self, form: Written) -> None:
        for old, new in form.updates.items():
            index = self._indices[old]
            expressible(index in self._contents, "LSTM whose state is not the graph's")
            self._indices[new] = index
            self._contents[index] = new
            self._in_place.update((old, new))

    def _operation(self, form: Written) -> Operation:
        owner = form.outputs[0].name
        name, _, custom_name = form.name.partition(" ")
        return Operation(
            name,
            self._tensors(form.inputs, owner),
            self._tensors(form.outputs),
            READERS[form.name].table,
            form.options,
            self._tensors(form.intermediates, owner),
            custom_name,
            form.custom_options,
            version_of(form),
        )

    def _tensors(self, values: Sequence[Value | None], owner: str = "") -> list[int]:
        return [ABSENT if value is None else self._index(value, owner) for value in values]

    def _index(self, value: Value, owner: str) -> int:
        holder = self._contents.get(self._indices.get(value, ABSENT), value)
        expressible(holder is value, "way to read an LSTM's state once it is overwritten")
        if value not in self._indices:
            kind = value.type if value.type.is_static else self._sized.get(value.name, value).type
            tensor = write_tensor(value, [dim if isinstance(dim, int) else 1 for dim in kind.shape])
            tensor.name = tensor.name or f"{owner}/operand_{len(self._indices)}"
            self._indices[value] = len(self._result.tensors)
            self._result.tensors.append(tensor)
        return self._indices[value]
