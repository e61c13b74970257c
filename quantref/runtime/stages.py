"""Plans for graphs in which attributes or shapes depend on data."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from time import perf_counter
from typing import Any

import numpy as np

from quantref.arithmetic import Arithmetic
from quantref.errors import QuantrefError
from quantref.formats.samples.shapes import matches
from quantref.graph import Graph, Node, Operator, Value
from quantref.ops.dynamic import Late, ShapeOf
from quantref.ops.selection import NonZero, SelectBoxes
from quantref.ops.step import prepare
from quantref.runtime.backend import MAX_PLANS, Arrays, Backend, Plan

PlanFor = Callable[[Arrays], Plan]
# Plans the part of the graph between some inputs and some outputs.
PartPlanner = Callable[[Sequence[Value], Sequence[Value]], PlanFor]


def waits_for_data(node: Node) -> bool:
    return isinstance(node.op, Late) or not all(value.type.is_static for value in node.outputs)


def _cuts(graph: Graph) -> set[Node]:
    """The nodes whose shapes depend on data, and not merely on their operands' shapes."""
    cuts = {next(filter(waits_for_data, graph.nodes))}
    varying = set(graph.inputs)
    for node in graph.nodes:
        if isinstance(node.op, Late):
            is_cut = not varying.isdisjoint(node.inputs[-len(node.op.fields) :])
        else:
            is_cut = isinstance(node.op, NonZero | SelectBoxes)
        if is_cut:
            cuts.add(node)
        if not isinstance(node.op, ShapeOf) and not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    return cuts


class _Stage:
    """Its plan depends on the shapes of its operands, and on the contents of its attributes.

    Tensors are kept in numbered slots, since a small operator takes less time than a few lookups.
    """

    def __init__(
        self,
        operands: Sequence[Value],
        attributes: Sequence[Value],
        outputs: Sequence[Value],
        plan_for: PlanFor,
        slots: dict[Value, int],
    ) -> None:
        self.inputs = [*operands, *attributes]
        self._plan_for = plan_for
        self.operands, self.attributes, self.outputs = (
            [slots.setdefault(value, len(slots)) for value in values]
            for values in (operands, attributes, outputs)
        )
        self.last_uses: list[int] = []
        self._computed = [slots[value] for value in self.inputs if value.producer]
        self._latest: tuple[list[Any], Any] = [], None

    def plan(self, tensors: list[Any]) -> Plan:
        key = []
        for slot in self._computed:
            key.append(tensors[slot].shape)
        for slot in self.attributes:
            key.append(tensors[slot].tobytes())
        latest_key, plan = self._latest
        if plan is None or key != latest_key:
            arrays = [tensors[slot] for slot in (*self.operands, *self.attributes)]
            plan = self._plan_for(list(map(_as_declared, self.inputs, arrays)))
            self._latest = key, plan
        return plan


class StagedPlan(Plan):
    """A plan cut at the nodes whose attributes or output shapes depend on data.

    Each such node is a stage, as is each stretch between them. A stage is planned once its
    inputs are there.
    """

    def __init__(
        self, graph: Graph, backend: Backend, arithmetic: Arithmetic, part: PartPlanner
    ) -> None:
        self._graph = graph
        self._backend = backend
        self._arithmetic = arithmetic
        self._part = part
        self._slots = {value: slot for slot, value in enumerate(graph.inputs)}
        self._stages: list[_Stage] = []
        for is_cut, group in groupby(graph.nodes, _cuts(graph).__contains__):
            nodes = list(group)
            self._stages += map(self._cut, nodes) if is_cut else [self._stretch(nodes)]
        last_user = {value: stage for stage in self._stages for value in stage.inputs}
        for value, stage in last_user.items():
            if value.producer and value not in graph.outputs:
                stage.last_uses.append(self._slots[value])
        # Each output's slot, and whether that may hold an array that is not ours to give away.
        self._outputs = [
            (self._slots.setdefault(value, len(self._slots)), value.producer is None)
            for value in graph.outputs
        ]
        self._constants = [value.data for value in self._slots][len(graph.inputs) :]
        self._signatures = [(x.name, x.type.dtype, x.type.dims) for x in graph.inputs]
        self._names = [value.name for value in graph.outputs]

    def run(self, inputs: Arrays, timings: list[tuple[Node, float]] | None = None) -> Arrays:
        tensors: list[Any] = inputs + self._constants
        for stage in self._stages:
            plan, operands = stage.plan(tensors), [tensors[slot] for slot in stage.operands]
            if timings is not None:
                timings += plan.time_steps(operands)
            for position, result in enumerate(plan.run(operands)):
                tensors[stage.outputs[position]] = result
            for slot in stage.last_uses:
                tensors[slot] = None
        return [
            tensors[slot].copy() if is_lent else tensors[slot] for slot, is_lent in self._outputs
        ]

    def try_run(self, given: object) -> dict[str, np.ndarray] | None:
        is_lone = type(given) is not dict
        if len(self._signatures) != (1 if is_lone else len(given)):  # type: ignore[arg-type]
            return None
        inputs = []
        for name, dtype, shape in self._signatures:
            array = given if is_lone else given.get(name)  # type: ignore[attr-defined]
            if type(array) is not np.ndarray or array.shape != shape or array.dtype is not dtype:
                return None
            if not array.flags.carray:
                return None
            inputs.append(array)
        return dict(zip(self._names, self.run(inputs)))  # noqa: B905 (a keyword takes 0.2 us)

    def time_steps(self, inputs: Arrays) -> list[tuple[Node, float]]:
        timings: list[tuple[Node, float]] = []
        self.run(inputs, timings)
        return timings

    def _stretch(self, nodes: list[Node]) -> _Stage:
        graph, inside = self._graph, set(nodes)
        inputs = _variables(v for node in nodes for v in node.inputs if v.producer not in inside)
        results = set(graph.outputs)
        made = (value for node in nodes for value in node.outputs)
        outputs = [v for v in made if v in results or not inside.issuperset(graph.users[v])]
        return _Stage(inputs, [], outputs, self._part(inputs, outputs), self._slots)

    def _cut(self, node: Node) -> _Stage:
        late = node.op
        if not isinstance(late, Late):
            plan = _Selection(node, self._backend.selector(prepare(node, self._arithmetic)))

            def checked(arrays: Arrays) -> Plan:
                """Shapes that came from data may not fit each other, and kernels rely on that."""
                pairs = zip(node.inputs, arrays, strict=True)
                node.with_inputs([Value("", x.type.with_shape(array.shape)) for x, array in pairs])
                return plan

            return _Stage(node.inputs, [], node.outputs, checked, self._slots)
        operands, attributes = node.inputs[: -len(late.fields)], node.inputs[-len(late.fields) :]
        fed = _variables(operands)

        @lru_cache(MAX_PLANS)
        def planner_for(op: Operator) -> PlanFor:
            return self._part(fed, node.with_inputs(operands, op).outputs)

        def plan_for(arrays: Arrays) -> Plan:
            return planner_for(late.resolve(*arrays[len(fed) :]))(arrays[: len(fed)])

        return _Stage(fed, attributes, node.outputs, plan_for, self._slots)


def _as_declared(value: Value, array: np.ndarray) -> np.ndarray:
    """Later nodes were built for the declared type, so data may only settle what that left open."""
    kind = value.type
    if array.dtype != kind.dtype or not matches(array.shape, kind.shape):
        raise QuantrefError(
            f"{value.producer} gives {array.dtype}{list(array.shape)} for these inputs, "
            f"but the model declares {kind}: export it with those dimensions left open"
        )
    return array


def _variables(values: Iterable[Value]) -> list[Value]:
    return [value for value in dict.fromkeys(values) if value.data is None]


class _Selection(Plan):
    """One step whose results have shapes that only computing them tells."""

    def __init__(self, node: Node, select: Callable[[Arrays], Arrays]) -> None:
        self._node = node
        self._select = select

    def run(self, inputs: Arrays) -> Arrays:
        return self._select(inputs)

    def time_steps(self, inputs: Arrays) -> list[tuple[Node, float]]:
        start = perf_counter()
        self.run(inputs)
        return [(self._node, perf_counter() - start)]
