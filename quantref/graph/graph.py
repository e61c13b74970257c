"""A whole network."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from quantref.errors import QuantrefError, require
from quantref.graph.printer import format_graph
from quantref.graph.values import Node, Value


class State(NamedTuple):
    """A tensor kept between runs: `variable` starts at real zero, then holds the last `update`."""

    variable: Value
    update: Value

    def at_rest(self) -> np.ndarray:
        kind = self.variable.type
        return np.full(kind.dims, 0 if kind.quant is None else kind.quant.zero_point, kind.dtype)


class Graph:
    """The nodes that `outputs` depend on, in running order. A graph never changes.

    It holds its own copies of the values, each with a unique name: look them up in `values`.
    `format` is that of the file it came from, and `metadata` is what a writer should keep.
    """

    def __init__(
        self,
        inputs: Value | Iterable[Value],
        outputs: Value | Iterable[Value],
        *,
        states: Iterable[State] = (),
        name: str = "main",
        format: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        inputs, outputs, states = _listed(inputs), _listed(outputs), list(states)
        names = Counter(value.name for value in dict.fromkeys(inputs) if value.name)
        repeated = [each for each, count in names.items() if count > 1]
        require(not repeated, f"each input needs a name of its own, but several are {repeated}")
        self.name = name
        self.format = format
        self.metadata = dict(metadata or {})
        sources = [*inputs, *(state.variable for state in states)]
        results = [*outputs, *(state.update for state in states)]
        nodes = _running_order(sources, results)
        copier = _Copier(sources, results, nodes)
        self.inputs = tuple(map(copier.value, inputs))
        self.nodes = tuple(map(copier.node, nodes))
        self.outputs = tuple(map(copier.value, outputs))
        self.states = tuple(State(*map(copier.value, state)) for state in states)
        self.values = {value.name: value for value in copier.copies.values()}

    @cached_property
    def users(self) -> dict[Value, list[Node]]:
        """The nodes that read each value, once for each use."""
        users: dict[Value, list[Node]] = {value: [] for value in self.values.values()}
        for node in self.nodes:
            for value in node.inputs:
                users[value].append(node)
        return users

    @property
    def activations(self) -> list[Value]:
        """The inputs, then every node's outputs."""
        return [*self.inputs, *(value for node in self.nodes for value in node.outputs)]

    def replace(self, **changes: Any) -> Graph:
        """A graph with these constructor arguments changed. Inner values may become inputs."""
        return Graph(**(self._arguments() | changes))

    def with_outputs(self, names: str | Iterable[str]) -> Graph:
        """This graph cut at, or extended to, the named tensors."""
        names = [names] if isinstance(names, str) else list(names)
        missing = [name for name in names if name not in self.values]
        require(not missing, f"the graph has no tensor named {', '.join(map(repr, missing))}")
        return self.replace(outputs=[self.values[name] for name in names])

    def _arguments(self) -> dict[str, Any]:
        names = ("inputs", "outputs", "states", "name", "format", "metadata")
        return {name: getattr(self, name) for name in names}

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would follow the chain of producers recursively, so flatten it to names.
        def names(values: Iterable[Value]) -> list[str]:
            return [value.name for value in values]

        values = {name: replace(value, producer=None) for name, value in self.values.items()}
        nodes = [(n.op, names(n.inputs), names(n.outputs), n.name) for n in self.nodes]
        ends = {
            "inputs": names(self.inputs),
            "outputs": names(self.outputs),
            "states": [names(state) for state in self.states],
        }
        return _unflatten, (values, nodes, self._arguments() | ends)

    def __str__(self) -> str:
        return format_graph(self.name, self.inputs, self.nodes, self.outputs, self.states)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} nodes>"


def _listed(values: Value | Iterable[Value]) -> list[Value]:
    listed = list(values) if isinstance(values, Iterable) else [values]
    for value in listed:
        if not isinstance(value, Value):
            kind = type(value).__name__
            raise QuantrefError(f"a graph's inputs and outputs are values from qr.ops, not {kind}")
    return listed


def _unflatten(values: dict[str, Value], nodes: list[Any], arguments: dict[str, Any]) -> Graph:
    def find(names: list[str]) -> list[Value]:
        return [values[name] for name in names]

    for op, inputs, outputs, name in nodes:
        values.update(
            zip(outputs, Node(op, find(inputs), find(outputs), name).outputs, strict=True)
        )
    ends: dict[str, Any] = {
        "inputs": find(arguments["inputs"]),
        "outputs": find(arguments["outputs"]),
        "states": [State(*find(names)) for names in arguments["states"]],
    }
    return Graph(**(arguments | ends))


def _running_order(sources: Sequence[Value], results: Sequence[Value]) -> list[Node]:
    """Depth first with an explicit stack, since graphs can be deeper than Python's."""
    given = set(sources)
    ordered: dict[Node, None] = {}
    stack = [(value, False) for value in reversed(results)]
    while stack:
        value, inputs_done = stack.pop()
        node = value.producer
        if value in given or value.data is not None or node in ordered:
            continue
        if node is None:
            raise QuantrefError(f"'{value.name}' is used, but is not among the graph's inputs")
        if inputs_done:
            ordered[node] = None
        else:
            stack.append((value, True))
            stack.extend((operand, False) for operand in reversed(node.inputs))
    return list(ordered)


class _Copier:
    """Copies values and nodes in running order, and gives each value a unique name."""

    def __init__(self, sources: list[Value], results: list[Value], nodes: list[Node]) -> None:
        self.copies: dict[Value, Value] = {}
        self._counts: Counter[str] = Counter()
        # Inputs and outputs have the first claim to a name.
        self._owners: dict[str, Value] = {}
        inner = (value for node in nodes for value in (*node.inputs, *node.outputs))
        for value in (*sources, *results, *inner):
            self._owners.setdefault(value.name, value)
        for value in sources:
            self.copies[value] = self._named(value, "input", data=None)

    def value(self, value: Value) -> Value:
        if value not in self.copies:
            self.copies[value] = self._named(value, "constant", value.data)
        return self.copies[value]

    def node(self, node: Node) -> Node:
        outputs = [self._named(value, node.op.name.lower(), None) for value in node.outputs]
        copy = Node(node.op, map(self.value, node.inputs), outputs, node.name)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            # An output that was made a graph input keeps that role; its copy here is unused.
            self.copies.setdefault(old, new)
        return copy

    def _named(self, value: Value, kind: str, data: Any) -> Value:
        if value.name and self._owners[value.name] is value and value not in self.copies:
            return Value(value.name, value.type, data, None, value.synthetic)
        stem = value.name or kind
        while (name := f"{stem}_{self._counts[stem]}") in self._owners:
            self._counts[stem] += 1
        self._owners[name] = value
        return Value(name, value.type, data, None, value.synthetic or not value.name)
