"""Plans that run as one compiled program."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from quantref._kernels.instruction_sets import selected_instruction_set
from quantref.graph import Graph, Node
from quantref.ops.step import Step
from quantref.runtime.backend import Arrays, Backend, Plan
from quantref.runtime.cpu import lowerings  # noqa: F401 (importing registers them)
from quantref.runtime.cpu.builder import Builder
from quantref.runtime.cpu.linker import link
from quantref.runtime.cpu.lowerings.suppression import box_selector
from quantref.runtime.lowering.weight_cache import WeightCache


class CpuBackend(Backend):
    def __init__(self, threads: int, device: int | str | None) -> None:
        super().__init__(threads, device)
        self.instruction_set = selected_instruction_set()
        self._weights = WeightCache()
        self._workspaces: list[np.ndarray] = []

    def compile(self, graph: Graph, steps: Sequence[Step]) -> Plan:
        builder = Builder(graph, steps, self.instruction_set, self.threads, self._weights)
        builder.lower_all()
        return CpuPlan(builder, self._workspaces)

    def selector(self, step: Step) -> Callable[[Arrays], Arrays]:
        return box_selector(self.instruction_set, step) or super().selector(step)


class CpuPlan(Plan):
    def __init__(self, builder: Builder, workspaces: list[np.ndarray]) -> None:
        self._program = link(builder, workspaces)
        self._nodes = [call.node for call in builder.calls]
        self.fallbacks = list(builder.fallbacks)
        self.try_run = self._program.try_run  # type: ignore[method-assign]
        self.try_run_each = self._program.try_run_each  # type: ignore[method-assign]

    def run(self, inputs: Arrays) -> Arrays:
        return self._program.run(inputs)

    def run_each(self, batch: Sequence[Arrays]) -> list[Arrays]:
        return self._program.run_each(list(batch))

    def time_steps(self, inputs: Arrays) -> list[tuple[Node, float]]:
        times = np.zeros(len(self._nodes) + 1)
        self._program.run(inputs, times)
        totals: defaultdict[Node, float] = defaultdict(float)
        for node, seconds in zip(self._nodes, np.diff(times).tolist(), strict=True):
            if node is not None:
                totals[node] += seconds
        return list(totals.items())
