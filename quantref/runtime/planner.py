"""From a graph and input shapes to a plan, with a bounded cache of them."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from quantref.arithmetic import Arithmetic
from quantref.graph import Graph, Value
from quantref.ops.step import prepare
from quantref.passes import optimize_to_run, specialize
from quantref.runtime.backend import MAX_PLANS, Arrays, Backend, Plan
from quantref.runtime.footprint import check_footprint
from quantref.runtime.stages import StagedPlan, waits_for_data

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
        if any(map(waits_for_data, graph.nodes)):
            return StagedPlan(graph, self.backend, self.arithmetic, partial(self._part, graph))
        check_footprint(graph)
        return self.backend.compile(graph, [prepare(n, self.arithmetic) for n in graph.nodes])

    def _part(
        self, whole: Graph, inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> Callable[[Arrays], Plan]:
        graph = optimize_to_run(whole.replace(inputs=inputs, outputs=outputs), self.arithmetic)
        return Planner(graph, self.backend, self.arithmetic).plan_for
