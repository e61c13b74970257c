"""Gives every operand of a builder's calls its place, and makes the program."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from quantref._kernels.program import Program, view
from quantref.graph import TensorType, Value
from quantref.ops.movement import Transpose
from quantref.runtime.cpu.builder import PARALLEL_CYCLES, Builder, Call, PythonWork
from quantref.runtime.lowering.memory import plan_arena

# The bases of program.pyx.
_ARENA = 1
_FIRST_INPUT = 2

# Python sees Ctrl-C only while it runs, so let it run after about this much work.
_CYCLES_BETWEEN_SIGNALS = 2e8


def link(builder: Builder, workspaces: list[np.ndarray]) -> Program:
    graph = builder.graph
    places = {value: (_FIRST_INPUT + index, 0) for index, value in enumerate(graph.inputs)}
    for base, output in enumerate(graph.outputs, _FIRST_INPUT + len(graph.inputs)):
        storage = builder.storage(output)
        if storage.data is not None:
            storage = Value("", output.type)
            builder.python(lambda array: [array], [output], [storage])
        elif storage in places:
            # Each output is an array of its own. Transposing a vector copies it.
            flat = builder.viewed(output, TensorType((output.type.size,), output.type.dtype))
            storage = builder.compute(Transpose((0,)), flat)
        places[storage] = (base, 0)
    reused = _reuse_dying_inputs(builder, places)
    builder.calls = _with_signal_checks(builder.calls, builder.threads)

    def stored(call: Call) -> list[Value | np.ndarray]:
        operands = (*call.inputs, *call.outputs)
        values = [builder.storage(each) if isinstance(each, Value) else each for each in operands]
        values = [reused.get(each, each) if isinstance(each, Value) else each for each in values]
        return [v.data if isinstance(v, Value) and v.data is not None else v for v in values]

    operands = [stored(call) for call in builder.calls]
    inner = [[v for v in each if isinstance(v, Value) and v not in places] for each in operands]
    sizes = {value: value.type.nbytes for values in inner for value in values}
    offsets, arena_bytes = plan_arena(inner, sizes)
    places |= {value: (_ARENA, offset) for value, offset in offsets.items()}
    return Program(
        [
            (
                call.node,
                _on_addresses(call) if callable(call.work) else call.work,
                [places[v] if isinstance(v, Value) else _contiguous(v) for v in call_operands],
                range(call.first_task, call.first_task + call.tasks),
                call.tasks > 1 and call.cycles >= PARALLEL_CYCLES,
            )
            for call, call_operands in zip(builder.calls, operands, strict=True)
        ],
        [(value.name, value.type.dtype, value.type.dims) for value in graph.inputs],
        [(value.name, value.type.dtype, value.type.dims) for value in graph.outputs],
        arena_bytes,
        max((call.scratch for call in builder.calls), default=0),
        builder.threads,
        workspaces,
    )


def _reuse_dying_inputs(builder: Builder, outside: Container[Value]) -> dict[Value, Value]:
    """Outputs that overwrite an input which nothing reads later, and so spare the cache."""
    last_reader = {
        builder.storage(each): call
        for call in builder.calls
        for each in call.inputs
        if isinstance(each, Value)
    }
    reused: dict[Value, Value] = {}
    for call in builder.calls:
        for source in map(builder.storage, call.overwritable):
            target = builder.storage(call.outputs[0])
            is_inner = source.data is None and source not in outside and target not in outside
            if is_inner and last_reader[source] is call:
                reused[target] = reused.get(source, source)
    return reused


def _contiguous(array: np.ndarray) -> np.ndarray:
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def _in_parts(call: Call, threads: int) -> Iterator[Call]:
    """A long call as several, each with an even share of tasks for every thread."""
    rounds = math.ceil(call.tasks / threads)
    parts = min(int(call.cycles / _CYCLES_BETWEEN_SIGNALS), rounds)
    if parts < 2:
        yield call
        return
    edges = (min(rounds * part // parts * threads, call.tasks) for part in range(parts + 1))
    for first, last in pairwise(edges):
        yield replace(call, first_task=first, tasks=last - first, cycles=call.cycles / parts)


def _with_signal_checks(calls: Sequence[Call], threads: int) -> list[Call]:
    checked = []
    cycles = 0.0
    for call in (part for whole in calls for part in _in_parts(whole, threads)):
        if cycles >= _CYCLES_BETWEEN_SIGNALS:
            checked.append(Call(None, list, [], []))
            cycles = 0
        checked.append(call)
        cycles += call.cycles
    return checked


def _on_addresses(call: Call) -> Callable[[list[int]], None]:
    assert callable(call.work)
    types = [value.type for value in (*call.inputs, *call.outputs) if isinstance(value, Value)]
    return partial(_run_python, call.work, types, len(call.inputs))


def _run_python(
    work: PythonWork, types: list[TensorType], input_count: int, addresses: list[int]
) -> None:
    arrays = [
        view(address, kind.nbytes).view(kind.dtype).reshape(kind.dims)
        for address, kind in zip(addresses, types, strict=True)
    ]
    for target, result in zip(arrays[input_count:], work(*arrays[:input_count]), strict=True):
        target[...] = result
