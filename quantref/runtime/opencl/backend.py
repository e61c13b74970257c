"""Plans that copy their inputs in, launch every kernel, copy their outputs back and wait once."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from threading import Lock
from time import perf_counter

import numpy as np
import pyopencl as cl

from quantref.errors import QuantrefError
from quantref.graph import Graph, Node
from quantref.ops.step import Step
from quantref.runtime.backend import Arrays, Backend, Plan, open_backend
from quantref.runtime.lowering.weight_cache import WeightCache
from quantref.runtime.opencl import lowerings  # noqa: F401 (importing registers them)
from quantref.runtime.opencl.builder import Builder
from quantref.runtime.opencl.device import open_device, traits_of
from quantref.runtime.opencl.discovery import choose_device
from quantref.runtime.opencl.linker import Program

# Independent runs are launched together while their tensors fit in this: a CPU's cache, or
# enough to fill a GPU.
_STACK_BYTES_SERIAL = 4 << 20
_STACK_BYTES = 256 << 20
_MAX_STACK = 256


class OpenClBackend(Backend):
    def __init__(self, threads: int, device: int | str | None) -> None:
        super().__init__(threads, device)
        self.device = open_device(choose_device(device))
        self.device_name = self.device.info.name
        self.traits = traits_of(self.device.info.handle)
        self._weights = WeightCache()
        self._host = cache(partial(open_backend, "cpu", threads, None))
        self._linking = Lock()
        with self.device.reporting():
            self.queue = cl.CommandQueue(self.device.context)

    def compile(self, graph: Graph, steps: Sequence[Step]) -> Plan:
        return OpenClPlan(self, graph, steps)

    def link(self, graph: Graph, steps: Sequence[Step], runs: int) -> Program:
        with self.device.reporting(), self._linking:
            builder = Builder(graph, steps, self._weights, self.device, self.traits, runs)
            builder.lower_all()
            return Program(builder, self._host)


class OpenClPlan(Plan):
    def __init__(self, backend: OpenClBackend, graph: Graph, steps: Sequence[Step]) -> None:
        self._backend = backend
        self._graph = graph
        self._steps = steps
        self._single = self._stacked = backend.link(graph, steps, 1)
        self._turn = Lock()
        self.fallbacks = self._single.fallbacks

    def run(self, inputs: Arrays) -> Arrays:
        return self._execute(self._single, [inputs])[0]

    def run_each(self, batch: Sequence[Arrays]) -> list[Arrays]:
        runs = min(1 << (len(batch) - 1).bit_length(), self._most_runs())
        if runs > self._stacked.runs:
            self._stacked = self._backend.link(self._graph, self._steps, runs)
        return self._execute(self._stacked, batch)

    def _most_runs(self) -> int:
        if self._single.uses_host:
            return 1
        budget = _STACK_BYTES_SERIAL if self._backend.traits.is_serial else _STACK_BYTES
        budget = min(budget, self._backend.device.info.memory_bytes // 32)
        return min(budget // self._single.run_bytes, _MAX_STACK)

    def _execute(self, program: Program, batch: Sequence[Arrays]) -> list[Arrays]:
        queue = self._backend.queue
        stacks = [np.empty((len(batch), *v.type.dims), v.type.dtype) for v in program.results]
        copies = []
        with self._backend.device.reporting(), self._turn:
            for first in range(0, len(batch), program.runs):
                part = batch[first : first + program.runs]
                for inlet, *arrays in zip(program.inlets, *part, strict=True):
                    copies.append(inlet.send(queue, arrays))
                for _, action in program.actions:
                    action(queue, len(part))
                for value, stack in zip(program.results, stacks, strict=True):
                    target = stack[first : first + len(part)]
                    if (data := program.constant(value)) is None:
                        copies.append(program.place(value).read(queue, target))
                    else:
                        target[:] = data
            queue.finish()
        count = len(self._graph.outputs)
        for (node, _, check), stack in zip(program.checks, stacks[count:], strict=True):
            try:
                check(stack)
            except QuantrefError as error:
                raise QuantrefError(f"{node}: {error}") from None
        return [[stack[run, ...] for stack in stacks[:count]] for run in range(len(batch))]

    def time_steps(self, inputs: Arrays) -> list[tuple[Node, float]]:
        """A kernel's time is the device's own measure of it."""
        device, program = self._backend.device, self._single
        totals: defaultdict[Node, float] = defaultdict(float)
        with device.reporting(), self._turn:
            properties = cl.command_queue_properties.PROFILING_ENABLE
            queue = cl.CommandQueue(device.context, properties=properties)
            for inlet, array in zip(program.inlets, inputs, strict=True):
                inlet.send(queue, [array])
            queue.finish()
            for node, action in program.actions:
                start = perf_counter()
                event = action(queue, 1)
                queue.finish()
                seconds = perf_counter() - start
                if event is not None:
                    seconds = (event.profile.end - event.profile.start) * 1e-9
                if node is not None:
                    totals[node] += seconds
        return list(totals.items())
