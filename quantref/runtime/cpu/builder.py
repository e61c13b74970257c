"""Turns prepared steps into a list of kernel calls. The linker then gives them addresses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from quantref._kernels import Kernel
from quantref._kernels.instruction_sets import InstructionSet
from quantref.graph import Graph, Node, Value
from quantref.ops.step import Step
from quantref.runtime.lowering.builder import BaseBuilder
from quantref.runtime.lowering.weight_cache import WeightCache

# Less work than this, in cycles, is done before a second thread would have heard of it.
PARALLEL_CYCLES = 4_000

PythonWork = Callable[..., Sequence[np.ndarray]]


@dataclass(frozen=True)
class Call:
    node: Node | None
    work: Kernel | PythonWork
    inputs: Sequence[Value | np.ndarray]
    outputs: Sequence[Value]
    tasks: int = 1
    cycles: float = 0
    scratch: int = 0
    first_task: int = 0
    # Inputs whose place the output may take, since each element is read before its own is written.
    overwritable: Sequence[Value] = ()


class Builder(BaseBuilder):
    lowerings: ClassVar = []

    def __init__(
        self,
        graph: Graph,
        steps: Sequence[Step],
        isa: InstructionSet,
        threads: int,
        weights: WeightCache,
    ) -> None:
        super().__init__(graph, steps, weights)
        self.isa = isa
        self.threads = threads
        self.calls: list[Call] = []
        self.recoded: dict[Value, Value] = {}  # see `products.recoding`

    def call(
        self,
        kernel: Kernel,
        inputs: Sequence[Value | np.ndarray],
        outputs: Sequence[Value],
        *,
        tasks: int,
        cycles: float,
        scratch: int = 0,
        overwritable: Sequence[Value] = (),
    ) -> None:
        """Add a kernel call. `cycles` is a rough cost; `scratch` is in bytes for each thread."""
        call = Call(self._node, kernel, inputs, outputs, tasks, cycles, scratch, 0, overwritable)
        self.calls.append(call)

    def python(self, work: PythonWork, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        """Add a call of `work(*input arrays)`, which returns the output arrays."""
        self.calls.append(Call(self._node, work, inputs, outputs))

    def fall_back(self, step: Step) -> None:
        self.python(step.evaluate, step.node.inputs, step.node.outputs)


lowers = Builder.lowers
