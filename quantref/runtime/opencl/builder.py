"""Turns prepared steps into a list of kernel launches. The linker then gives them memory."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyopencl as cl

from quantref.graph import Graph, Node, Value
from quantref.ops.step import Step
from quantref.runtime.lowering.builder import BaseBuilder
from quantref.runtime.lowering.layer import ceil_div
from quantref.runtime.lowering.weight_cache import WeightCache
from quantref.runtime.opencl.device import Device, Options, Traits

# A Value or a Buffer is an INPUT or OUTPUT of tensors.cl, and an array a plain pointer. Numbers
# have 32 bits, and a tuple of them is a struct.
Argument = Value | cl.Buffer | np.ndarray | int | float | tuple[Any, ...]

# Independent items on a CPU: enough to hide the cost of starting a work-group.
_SERIAL_GROUP = 64


@dataclass(frozen=True)
class Launch:
    node: Node | None
    file: str
    kernel: str
    options: Options
    arguments: Sequence[Argument]
    groups: int
    group: int

    @property
    def values(self) -> list[Value]:
        return [argument for argument in self.arguments if isinstance(argument, Value)]


@dataclass(frozen=True)
class HostCall:
    """A step that runs on the CPU, between copies of its operands."""

    node: Node | None
    step: Step

    @property
    def values(self) -> list[Value]:
        return [*self.step.node.inputs, *self.step.node.outputs]


class Builder(BaseBuilder):
    """Lowerings describe one run. Up to `runs` of them may be launched at once.

    That number may guide the division of work, but not change any result, even of floats.
    """

    lowerings: ClassVar = []

    def __init__(
        self,
        graph: Graph,
        steps: Sequence[Step],
        weights: WeightCache,
        device: Device,
        traits: Traits,
        runs: int,
    ) -> None:
        super().__init__(graph, steps, weights)
        self.device = device
        self.traits = traits
        self.runs = runs
        self.calls: list[Launch | HostCall] = []
        # Values to read back after each run, with a function that raises if they were invalid.
        self.checks: list[tuple[Node | None, Value, Callable[[np.ndarray], object]]] = []

    def launch(self, kernel: str, items: int, *arguments: Argument, **options: int | str) -> None:
        """Add a launch of "file.kernel", whose items are independent."""
        group = self.traits.group
        if self.traits.is_serial:
            group = min(_SERIAL_GROUP, self.device.info.handle.max_work_group_size)
        self._add(kernel, options, arguments, ceil_div(items, group), group)

    def launch_groups(
        self, kernel: str, groups: int, *arguments: Argument, **options: int | str
    ) -> None:
        """Add a launch of "file.kernel", whose items cooperate in groups of `traits.group`."""
        self._add(kernel, options, arguments, groups, self.traits.group)

    def _add(
        self, kernel: str, options: Options, arguments: Sequence[Argument], groups: int, group: int
    ) -> None:
        file, name = kernel.split(".")
        options = {**options, "GROUP": group}
        self.calls.append(Launch(self._node, file, name, options, arguments, groups, group))

    def fall_back(self, step: Step) -> None:
        self.calls.append(HostCall(self._node, step))

    def check(self, value: Value, function: Callable[[np.ndarray], object]) -> None:
        self.checks.append((self._node, value, function))

    def resident(
        self, source: np.ndarray, key: Hashable, make: Callable[[], np.ndarray]
    ) -> cl.Buffer:
        """An array made from a constant, and uploaded once for all plans."""
        return self.weights.get(source, key, lambda: self.device.upload(make()))

    def is_constant(self, value: Value) -> bool:
        return self.storage(value).data is not None


lowers = Builder.lowers
