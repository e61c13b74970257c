"""What the interpreter asks of a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from quantref.errors import require
from quantref.graph import Graph, Node
from quantref.ops.step import Step

Arrays = list[np.ndarray]

# How many input shapes, or values of an attribute, keep their plans.
MAX_PLANS = 16

# Imported on demand, so that a missing optional library affects its own backend only.
_BACKENDS = {
    "cpu": ("quantref.runtime.cpu", "CpuBackend"),
    "numpy": ("quantref.runtime.numpy_backend", "NumpyBackend"),
    "opencl": ("quantref.runtime.opencl", "OpenClBackend"),
}


class Plan(ABC):
    """A graph made ready for inputs of one shape. Several threads may run it at once."""

    # The nodes that have no kernel on this backend, and run elsewhere.
    fallbacks: Sequence[Node] = ()

    @abstractmethod
    def run(self, inputs: Arrays) -> Arrays:
        """Fresh outputs for checked, C-contiguous inputs, both in the graph's order."""

    def try_run(self, given: object) -> dict[str, np.ndarray] | None:
        """A shortcut for tiny models: the outputs by name, or None if `given` needs checking."""
        return None

    def try_run_each(self, samples: np.ndarray | list[Any]) -> list[dict[str, np.ndarray]] | None:
        """The same shortcut for independent samples, which may lack a leading axis of 1."""
        return None

    def run_each(self, batch: Sequence[Arrays]) -> list[Arrays]:
        """`run` for several independent sets of inputs."""
        return [self.run(inputs) for inputs in batch]

    @abstractmethod
    def time_steps(self, inputs: Arrays) -> list[tuple[Node, float]]:
        """Run once, and return the seconds that each node took."""


class Backend(ABC):
    """Compiles plans, and owns what they share, such as packed weights."""

    # Of the device that was chosen, where there is a choice.
    device_name = ""

    def __init__(self, threads: int, device: int | str | None) -> None:
        self.threads = threads

    @abstractmethod
    def compile(self, graph: Graph, steps: Sequence[Step]) -> Plan:
        """A plan for a graph with static types, given a step for each of its nodes."""

    def selector(self, step: Step) -> Callable[[Arrays], Arrays]:
        """What computes a step whose output shapes depend on data, from all its inputs."""
        return lambda inputs: [np.array(result, order="C") for result in step.evaluate(*inputs)]


def open_backend(name: str, threads: int, device: int | str | None) -> Backend:
    require(name in _BACKENDS, f"unknown backend {name!r}; choose from: {', '.join(_BACKENDS)}")
    require(device is None or name == "opencl", "only the opencl backend takes a device")
    module, backend = _BACKENDS[name]
    return getattr(import_module(module), backend)(threads, device)
