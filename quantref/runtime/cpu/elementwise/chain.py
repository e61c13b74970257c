"""Expressions of elementwise routines, and the kernel call that computes one."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from quantref._kernels.instruction_sets import InstructionSet
from quantref.graph import TensorType, Value
from quantref.ops.movement import BroadcastTo
from quantref.runtime.cpu.builder import Builder
from quantref.runtime.lowering.layer import ceil_div
from quantref.runtime.lowering.strides import Axis, broadcast_strides, merged

# The limits of elementwise.pyx.
MAX_SOURCES = 8
_MAX_RANK = 6
MAX_TERMS = 22

_BLOCK_BYTES = 4096
# These read their operand again after writing.
_NOT_IN_PLACE = ("sin", "cos", "tan")

# What a term need not spell out, for each struct.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "Floats": {"low": -math.inf, "high": math.inf, "alpha": 0, "beta": 0},
    "Ints": dict.fromkeys(("low", "high", "zero_point", "flip", "shift"), 0),
    "Quantizing": dict.fromkeys(
        ("early_zero_point", "zero_point", "is_reciprocal", "ties_away", "flip"), 0
    ),
}


@dataclass(frozen=True, eq=False)
class Term:
    """A routine applied to tensors or other terms, with its struct's fields or its table."""

    routine: str
    operands: tuple[Expression, ...]
    numbers: dict[str, Any] | np.ndarray = field(default_factory=dict)
    # Of a result, where the routine does not settle that.
    item_bytes: int = 0


Expression = Term | Value


def term(routine: str, *operands: Expression, **fields: Any) -> Term:
    return Term(routine, operands, fields)


def _parts(expression: Expression) -> tuple[list[Value], list[Term]]:
    """The tensors that it reads, and its terms in an order to compute them."""
    seen: dict[Expression, None] = {}

    def visit(part: Expression) -> None:
        if part not in seen:
            for operand in part.operands if isinstance(part, Term) else ():
                visit(operand)
            seen[part] = None

    visit(expression)
    return [p for p in seen if isinstance(p, Value)], [p for p in seen if isinstance(p, Term)]


def fits_one_call(expression: Expression) -> bool:
    sources, terms = _parts(expression)
    return len(sources) <= MAX_SOURCES and len(terms) <= MAX_TERMS


def computed(builder: Builder, expression: Expression, kind: TensorType) -> Value:
    """A tensor of this type that holds the expression. Its tensors broadcast to that shape."""
    if isinstance(expression, Value):
        if expression.type.size != kind.size:
            expression = builder.compute(BroadcastTo(kind.dims), expression)
        return builder.viewed(expression, kind)
    output = Value("", kind)
    _emit(builder, expression, output)
    return output


def store(builder: Builder, expression: Expression, output: Value) -> bool:
    builder.alias(output, computed(builder, expression, output.type))
    return True


@cache
def _routines(isa: InstructionSet) -> dict[str, tuple[int, str, int]]:
    return isa.elementwise.routines()


def routine_address(isa: InstructionSet, routine: str) -> int:
    return _routines(isa)[routine][0]


def _emit(builder: Builder, expression: Term, output: Value) -> None:
    isa, size = builder.isa, output.type.size
    sources, terms = _parts(expression)
    places = _assign_places(sources, terms)
    numbers = bytearray()
    instructions = []
    for each in terms:
        address, struct, _ = _routines(isa)[each.routine]
        operands = [places[operand] for operand in each.operands]
        instructions.append([address, len(numbers), places[each], *(operands * 3)[:3]])
        if isinstance(each.numbers, np.ndarray):
            numbers += each.numbers.tobytes()
        else:
            numbers += isa.elementwise.pack(struct, _DEFAULTS.get(struct, {}) | each.numbers)

    reads = [_read(builder, x, output.type.dims) for x in sources]
    sources, loops = [x for x, _ in reads], [loop for _, loop in reads]
    widest = max(
        *(x.type.dtype.itemsize for x in sources),
        *(each.item_bytes or _routines(isa)[each.routine][2] for each in terms),
    )
    vector_bytes = 4 * isa.lanes
    block = _block_length(loops, _BLOCK_BYTES // widest, vector_bytes)
    buffer_bytes = max(min(block, size), vector_bytes) * widest // 64 * 64 + 128
    place_count = max(places.values()) + 1
    kernel = isa.elementwise.chain(
        size=size,
        item_bytes=output.type.dtype.itemsize,
        block=block,
        buffer_bytes=buffer_bytes,
        sources=len(sources),
        places=place_count,
        instructions=len(terms),
    )
    records = [_source_record(x, loop) for x, loop in reads]
    tables = [np.array(instructions, np.int64), np.frombuffer(numbers, np.int64), np.array(records)]
    alike = [x for x in sources if (x.type.size, x.type.nbytes) == (size, output.type.nbytes)]
    builder.call(
        kernel,
        [*tables, *sources],
        [output],
        tasks=ceil_div(size, block),
        cycles=size * (len(terms) + len(sources)) / isa.lanes,
        scratch=place_count * buffer_bytes,
        overwritable=[] if expression.routine in _NOT_IN_PLACE else alike,
    )


def _assign_places(sources: list[Value], terms: list[Term]) -> dict[Expression, int]:
    """The sources, then the output, then buffers, each of which is reused once it has been read."""
    places: dict[Expression, int] = {value: index for index, value in enumerate(sources)}
    reads = Counter(operand for each in terms for operand in each.operands)
    free = list(range(len(sources) + len(terms), len(sources), -1))
    for each in terms[:-1]:
        places[each] = free.pop()
        for operand in each.operands:
            reads[operand] -= 1
            if isinstance(operand, Term) and not reads[operand]:
                free.append(places[operand])
    return places | {terms[-1]: len(sources)}


def _read(builder: Builder, x: Value, shape: tuple[int, ...]) -> tuple[Value, list[Axis]]:
    """The tensor, and the loop that reads it in the output's order, the innermost axis first."""
    loop = merged(zip(shape, broadcast_strides(x.type.dims, shape), strict=True))
    if len(loop) > _MAX_RANK:
        plain = builder.viewed(x, TensorType(x.type.dims, x.type.dtype))
        return _read(builder, builder.compute(BroadcastTo(shape), plain), shape)
    return x, [*reversed(loop), (1, 0), (1, 0)][: max(len(loop), 2)]


def _source_record(x: Value, loop: list[Axis]) -> np.ndarray:
    """The `Source` struct."""
    size = x.type.dtype.itemsize
    record = np.zeros(2 + 2 * _MAX_RANK, np.int64)
    record[:2] = size, len(loop)
    record[2:].reshape(2, -1)[:, : len(loop)] = np.transpose(loop) * [[1], [size]]
    return record


def _block_length(loops: list[list[Axis]], wanted: int, granule: int) -> int:
    """Whole rows of a repeating operand if possible, so that every block reads the same of it."""
    for (length, stride), (repeats, _), *_ in loops:
        period = math.lcm(length, granule)
        if stride and repeats > 1 and period <= 4 * wanted:
            return period * max(1, wanted // period)
    return wanted
