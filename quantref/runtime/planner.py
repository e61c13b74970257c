"""From a graph and input shapes to a plan, with a bounded cache of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from quantref.arithmetic import Arithmetic
from quantref.graph import Graph, Node, Operator, Value
from quantref.ops.dynamic import Late
from quantref.ops.step import prepare
from quantref.passes import optimize_to_run, specialize
from quantref.passes.engine import transform
from quantref.runtime.backend import Arrays, Backend, Plan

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
        return self.backend.compile(graph, [prepare(n, self.arithmetic) for n in graph.nodes])


def _waits_for_data(node: Node) -> bool:
    return isinstance(node.op, Late) or not all(value.type.is_static for value in node.outputs)


class StagedPlan(Plan):
    """A plan split at the first node whose attributes or output shapes depend on data.

    The head computes everything before that node. The tail is planned once its shapes are known.
    """

    def __init__(self, graph: Graph, backend: Backend, arithmetic: Arithmetic) -> None:
        self._graph = graph
        self._backend = backend
        self._arithmetic = arithmetic
        split = next(i for i, node in enumerate(graph.nodes) if _waits_for_data(node))
        self._node = graph.nodes[split]
        early = {*graph.inputs, *(value for node in graph.nodes[:split] for value in node.outputs)}
        needed = [value for node in graph.nodes[split:] for value in node.inputs]
        self._carried = [v for v in dict.fromkeys([*needed, *graph.outputs]) if v in early]
        self._head = Planner(graph.replace(outputs=self._carried), backend, arithmetic)
        self._tail = lru_cache(MAX_PLANS)(self._plan_tail)

    def run(self, inputs: Arrays) -> Arrays:
        tail, arrays = self._continue(self._head.plan_for(inputs).run(inputs))
        return tail.run(arrays)

    def time_steps(self, inputs: Arrays) -> list[tuple[Node, float]]:
        head = self._head.plan_for(inputs)
        tail, arrays = self._continue(head.run(inputs))
        return head.time_steps(inputs) + tail.time_steps(arrays)

    def _continue(self, carried: Arrays) -> tuple[Plan, Arrays]:
        known = dict(zip(self._carried, carried, strict=True))
        node = self._node
        operands = [known[value] if value.data is None else value.data for value in node.inputs]
        if isinstance(node.op, Late):
            tail = self._tail(node.op.resolve(*operands[-len(node.op.fields) :]))
        else:
            results = prepare(node, self._arithmetic).evaluate(*operands)
            carried = [*carried, *(np.array(result, order="C") for result in results)]
            tail = self._tail(None)
        return tail.plan_for(carried), carried

    def _plan_tail(self, resolved: Operator | None) -> Planner:
        if resolved is None:
            tail = self._graph.replace(inputs=[*self._carried, *self._node.outputs])
        else:
            assert isinstance(self._node.op, Late)
            count = len(self._node.op.fields)

            def resolve(old: Node, new: Node) -> Sequence[Value] | None:
                if old.output.name != self._node.output.name:
                    return None
                return new.with_inputs(new.inputs[:-count], resolved).outputs

            tail = transform(self._graph.replace(inputs=self._carried), resolve)
        return Planner(optimize_to_run(tail, self._arithmetic), self._backend, self._arithmetic)
