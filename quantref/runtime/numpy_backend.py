"""The backend that runs each step's definition."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np

from quantref.graph import Graph, Node, Value
from quantref.ops.step import Step
from quantref.runtime.backend import Arrays, Backend, Plan


class NumpyPlan(Plan):
    def __init__(self, graph: Graph, steps: Sequence[Step]) -> None:
        self._graph = graph
        self._steps = steps
        self._last_user = {value: step for step in steps for value in step.node.inputs}
        for value in graph.outputs:
            self._last_user.pop(value, None)

    def run(self, inputs: Arrays) -> Arrays:
        return self._execute(inputs, [])

    def time_steps(self, inputs: Arrays) -> list[tuple[Node, float]]:
        timings: list[tuple[Node, float]] = []
        self._execute(inputs, timings)
        return timings

    def _execute(self, inputs: Arrays, timings: list[tuple[Node, float]]) -> Arrays:
        live = dict(zip(self._graph.inputs, inputs, strict=True))

        def read(value: Value) -> np.ndarray:
            return live[value] if value.data is None else value.data

        for step in self._steps:
            node = step.node
            start = perf_counter()
            live.update(zip(node.outputs, step.evaluate(*map(read, node.inputs)), strict=True))
            timings.append((node, perf_counter() - start))
            for value in node.inputs:
                if self._last_user.get(value) is step:
                    live.pop(value, None)
        # Copies, because a definition may return a view of an input or of a constant.
        return [np.array(read(value), order="C") for value in self._graph.outputs]


class NumpyBackend(Backend):
    def compile(self, graph: Graph, steps: Sequence[Step]) -> Plan:
        return NumpyPlan(graph, steps)
