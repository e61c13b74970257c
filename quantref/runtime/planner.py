"""From a graph and input shapes to a plan, with a bounded cache of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from time import perf_counter
from typing import NamedTuple

import numpy as np

from quantref.arithmetic import Arithmetic
from quantref.errors import QuantrefError
from quantref.formats.samples.shapes import matches
from quantref.graph import Graph, Node, Operator, Value
from quantref.ops.dynamic import Late, ShapeOf
from quantref.ops.selection import NonZero, SelectBoxes
from quantref.ops.step import Step, prepare
from quantref.passes import optimize_to_run, specialize
from quantref.runtime.backend import Arrays, Backend, Plan
from quantref.runtime.footprint import check_footprint

MAX_PLANS = 16

Shapes = tuple[tuple[int, ...], ...]


class Planner:
    """Plans one graph, whose shape-independent passes have run, for any input shapes."""

    def __init__(self, graph: Graph, backend: Backend, arithmetic: Arithmetic) -> None:
        self.graph = graph
        self.backend = backend
        self.arithmetic = arithmetic
        self.plan: Callable[[Shapes], Plan] = lru_cache(MAX_PLANS)(self._build)

    def plan_for(self, inputs: Arrays) -> Plan:
        return self.plan(tuple([array.shape for array in inputs]))

    def _build(self, shapes: Shapes) -> Plan:
        graph = self.graph
        if not all(value.type.is_static for value in graph.inputs):
            graph = optimize_to_run(specialize(graph, shapes, self.arithmetic), self.arithmetic)
        if any(map(_waits_for_data, graph.nodes)):
            return StagedPlan(graph, self.backend, self.arithmetic)
        check_footprint(graph)
        return self.backend.compile(graph, [prepare(n, self.arithmetic) for n in graph.nodes])


def _waits_for_data(node: Node) -> bool:
    return isinstance(node.op, Late) or not all(value.type.is_static for value in node.outputs)


def _cuts(graph: Graph) -> set[Node]:
    """The nodes whose shapes depend on data, and not merely on their operands' shapes."""
    cuts = {next(filter(_waits_for_data, graph.nodes))}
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


class _Stage(NamedTuple):
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    # The plan for these inputs, and those of them that it takes.
    bind: Callable[[Arrays], tuple[Plan, Arrays]]


class StagedPlan(Plan):
    """A plan cut at the nodes whose attributes or output shapes depend on data.

    Each such node is a stage, as is each stretch between them. A stage is planned once its
    inputs are there.
    """

    def __init__(self, graph: Graph, backend: Backend, arithmetic: Arithmetic) -> None:
        self._graph = graph
        self._backend = backend
        self._arithmetic = arithmetic
        self._stages: list[_Stage] = []
        for is_cut, group in groupby(graph.nodes, _cuts(graph).__contains__):
            nodes = list(group)
            self._stages += map(self._cut, nodes) if is_cut else [self._stretch(nodes)]
        self._last_user = {value: stage for stage in self._stages for value in stage.inputs}
        for value in graph.outputs:
            self._last_user.pop(value, None)

    def run(self, inputs: Arrays) -> Arrays:
        return self._execute(inputs, lambda plan, arrays: None)

    def time_steps(self, inputs: Arrays) -> list[tuple[Node, float]]:
        timings: list[tuple[Node, float]] = []
        self._execute(inputs, lambda plan, arrays: timings.extend(plan.time_steps(arrays)))
        return timings

    def _execute(self, inputs: Arrays, visit: Callable[[Plan, Arrays], None]) -> Arrays:
        live = dict(zip(self._graph.inputs, inputs, strict=True))

        def read(value: Value) -> np.ndarray:
            return live[value] if value.data is None else value.data

        for stage in self._stages:
            plan, arrays = stage.bind([_as_declared(v, read(v)) for v in stage.inputs])
            visit(plan, arrays)
            live.update(zip(stage.outputs, plan.run(arrays), strict=True))
            for value in stage.inputs:
                if self._last_user.get(value) is stage:
                    live.pop(value, None)
        return [read(v) if v.producer else read(v).copy() for v in self._graph.outputs]

    def _planner(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Planner:
        graph = self._graph.replace(inputs=inputs, outputs=outputs)
        return Planner(optimize_to_run(graph, self._arithmetic), self._backend, self._arithmetic)

    def _stretch(self, nodes: list[Node]) -> _Stage:
        graph, inside = self._graph, set(nodes)
        inputs = _variables(v for node in nodes for v in node.inputs if v.producer not in inside)
        results = set(graph.outputs)
        made = (value for node in nodes for value in node.outputs)
        outputs = [v for v in made if v in results or not inside.issuperset(graph.users[v])]
        planner = self._planner(inputs, outputs)
        return _Stage(inputs, outputs, lambda arrays: (planner.plan_for(arrays), arrays))

    def _cut(self, node: Node) -> _Stage:
        late = node.op
        if not isinstance(late, Late):
            plan = _Definition(prepare(node, self._arithmetic))
            return _Stage(node.inputs, node.outputs, lambda arrays: (plan, arrays))
        operands, attributes = node.inputs[: -len(late.fields)], node.inputs[-len(late.fields) :]
        fed = _variables(operands)

        @lru_cache(MAX_PLANS)
        def planner_for(op: Operator) -> Planner:
            return self._planner(fed, node.with_inputs(operands, op).outputs)

        def bind(arrays: Arrays) -> tuple[Plan, Arrays]:
            planner = planner_for(late.resolve(*arrays[len(fed) :]))
            return planner.plan_for(arrays[: len(fed)]), arrays[: len(fed)]

        return _Stage([*fed, *attributes], node.outputs, bind)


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


class _Definition(Plan):
    """One step whose results have shapes that only computing them tells."""

    def __init__(self, step: Step) -> None:
        self._step = step

    def run(self, inputs: Arrays) -> Arrays:
        return [np.array(result, order="C") for result in self._step.evaluate(*inputs)]

    def time_steps(self, inputs: Arrays) -> list[tuple[Node, float]]:
        start = perf_counter()
        self.run(inputs)
        return [(self._step.node, perf_counter() - start)]
