"""Gives a builder's tensors their memory and its launches their arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from quantref.graph import Graph, Node, TensorType, Value
from quantref.runtime.backend import Arrays, Backend
from quantref.runtime.lowering.memory import plan_arena
from quantref.runtime.opencl.builder import Argument, Builder, HostCall, Launch
from quantref.runtime.opencl.device import as_bytes
from quantref.runtime.opencl.structs import pack

# Enqueues one call for a number of runs. A launch returns its event.
Action = Callable[[cl.CommandQueue, int], cl.Event | None]


@dataclass(frozen=True)
class Place:
    """Where a tensor lies. The runs of an activation follow each other; a constant has one."""

    buffer: cl.Buffer
    offset: int = 0
    stride: int = 0

    def write(self, queue: cl.CommandQueue, array: np.ndarray) -> cl.Event | None:
        """Start a copy. Its event keeps the array alive, and waits for the copy when dropped."""
        if not array.size:
            return None
        return cl.enqueue_copy(
            queue, self.buffer, as_bytes(array), dst_offset=self.offset, is_blocking=False
        )

    def read(self, queue: cl.CommandQueue, array: np.ndarray) -> cl.Event | None:
        if not array.size:
            return None
        return cl.enqueue_copy(
            queue, as_bytes(array), self.buffer, src_offset=self.offset, is_blocking=False
        )


class Inlet:
    """Gathers the arrays of several runs in memory that the driver can send from directly."""

    def __init__(self, place: Place, kind: TensorType, runs: int) -> None:
        self._place = place
        self._kind = kind
        self._runs = runs
        self._stack: np.ndarray | None = None
        self._sending: cl.Event | None = None

    def send(self, queue: cl.CommandQueue, arrays: Sequence[np.ndarray]) -> cl.Event | None:
        if len(arrays) == 1 or not self._kind.size:
            return self._place.write(queue, arrays[0])
        if self._sending is not None:
            self._sending.wait()
        stack = np.stack(arrays, out=self._pinned(queue)[: len(arrays)])
        self._sending = self._place.write(queue, stack)
        return self._sending

    def _pinned(self, queue: cl.CommandQueue) -> np.ndarray:
        if self._stack is None:
            size = self._runs * self._kind.nbytes
            buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, size)
            shape, dtype = (size,), np.dtype(np.uint8)
            # It returns an array and an event, whatever its annotation says.
            mapped = cl.enqueue_map_buffer(queue, buffer, cl.map_flags.WRITE, 0, shape, dtype)[0]
            self._stack = mapped.view(self._kind.dtype).reshape(self._runs, *self._kind.dims)
        return self._stack


class Program:
    """The calls of a builder, ready to enqueue. It has one set of tensors: take turns."""

    def __init__(self, builder: Builder, host: Callable[[], Backend]) -> None:
        self._builder = builder
        self.runs = builder.runs
        self._places: dict[Value, Place] = {}
        graph = builder.graph
        self.results = [*graph.outputs, *(value for _, value, _ in builder.checks)]
        self.run_bytes = self._allocate([*graph.inputs, *self.results]) // self.runs
        self.inlets = [Inlet(self.place(value), value.type, self.runs) for value in graph.inputs]
        self.checks = builder.checks
        self.fallbacks = list(builder.fallbacks)
        self.uses_host = any(isinstance(call, HostCall) for call in builder.calls)
        self.actions: list[tuple[Node | None, Action]] = [
            (call.node, self._launch(call) if isinstance(call, Launch) else self._host(call, host))
            for call in builder.calls
        ]

    def _allocate(self, ends: Sequence[Value]) -> int:
        """Place every activation, and return the bytes that they take.

        The ends have buffers of their own, which keeps the arena within a device's largest one.
        """
        builder = self._builder
        own = {v: v.type.nbytes * self.runs for v in map(builder.storage, ends) if v.data is None}
        stored = [map(builder.storage, call.values) for call in builder.calls]
        inner = [[v for v in each if v.data is None and v not in own] for each in stored]
        sizes = {value: value.type.nbytes * self.runs for values in inner for value in values}
        offsets, arena_bytes = plan_arena(inner, sizes)
        arena, *buffers = builder.device.allocate([arena_bytes, *own.values()])
        for value, offset in offsets.items():
            self._places[value] = Place(arena, offset, value.type.nbytes)
        for value, buffer in zip(own, buffers, strict=True):
            self._places[value] = Place(buffer, 0, value.type.nbytes)
        return max(arena_bytes + sum(own.values()), self.runs)

    def constant(self, value: Value) -> np.ndarray | None:
        """The elements of a value that is a constant, or a view of one."""
        data = self._builder.storage(value).data
        if data is None:
            return None
        return np.ascontiguousarray(data).view(value.type.dtype).reshape(value.type.dims)

    def place(self, value: Value) -> Place:
        storage = self._builder.storage(value)
        return self._places[storage] if storage.data is None else Place(self._upload(storage.data))

    def _upload(self, array: np.ndarray) -> cl.Buffer:
        return self._builder.resident(array, "as it is", lambda: array)

    def _launch(self, launch: Launch) -> Action:
        kernel = self._builder.device.kernel(launch.file, launch.kernel, launch.options)
        arguments = [part for argument in launch.arguments for part in self._passed(argument)]
        assert len(arguments) == kernel.num_args, launch.kernel
        for index, argument in enumerate(arguments):
            kernel.set_arg(index, argument)
        return partial(_enqueue, kernel, launch.groups * launch.group, (launch.group, 1), arguments)

    def _passed(self, argument: Argument) -> list[Any]:
        if isinstance(argument, Value | cl.Buffer):
            place = self.place(argument) if isinstance(argument, Value) else Place(argument)
            return [place.buffer, np.array([place.offset, place.stride], np.int64).tobytes()]
        if isinstance(argument, np.ndarray):
            return [self._upload(argument)]
        return [pack(argument)]

    def _host(self, call: HostCall, host: Callable[[], Backend]) -> Action:
        node = call.step.node
        sources = list(dict.fromkeys(value for value in node.inputs if value.data is None))
        graph = Graph(sources, node.outputs)
        steps = [replace(call.step, node=copy) for copy in graph.nodes]
        reads = [(self.place(value), value.type) for value in sources]
        writes = [self.place(value) for value in node.outputs]
        return partial(_run_on_host, host().compile(graph, steps).run, reads, writes)


def _enqueue(
    kernel: cl.Kernel,
    items: int,
    group: tuple[int, int],
    held: object,
    queue: cl.CommandQueue,
    runs: int,
) -> cl.Event:
    """`held` is the arguments: a kernel does not keep its buffers alive."""
    return cl.enqueue_nd_range_kernel(queue, kernel, (items, runs), group)


def _run_on_host(
    run: Callable[[Arrays], Arrays],
    reads: Sequence[tuple[Place, TensorType]],
    writes: Sequence[Place],
    queue: cl.CommandQueue,
    runs: int,
) -> None:
    arrays = [np.empty(kind.dims, kind.dtype) for _, kind in reads]
    for (place, _), array in zip(reads, arrays, strict=True):
        place.read(queue, array)
    queue.finish()
    for place, result in zip(writes, run(arrays), strict=True):
        place.write(queue, result)
