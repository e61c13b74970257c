"""Builtins that pick elements by position."""

from typing import Any

import numpy as np

from quantref.errors import require
from quantref.formats.tflite.mapping import (
    Call,
    Results,
    Written,
    builtin,
    computed,
    expressible,
    integers,
    known,
    operand,
    reads,
    reinterpreted,
    supplied,
    writes,
)
from quantref.graph import UNKNOWN, Node, Value, apply, constant
from quantref.graph.dims import normalize_axes, normalize_axis
from quantref.ops.binary import Add, Equal, Less
from quantref.ops.dynamic import Range, split_late
from quantref.ops.indexing import Gather, GatherND, Select, Slice
from quantref.ops.movement import ExpandDims, Squeeze
from quantref.ops.unary import Cast, Dequantize

# Limits that lie beyond either end of any axis.
END = 2**31 - 1
BEFORE_START = -(2**31)


def _int32(vector: Value) -> Value:
    require(vector.type.rank == 1 and vector.type.is_static, f"'{vector.name}' must be a vector")
    require(vector.type.dtype.kind == "i", f"'{vector.name}' must hold signed integers")
    plain = reinterpreted(vector, None)
    return plain if vector.type.dtype == np.int32 else computed(Cast("int32"), plain)


def _replaced(vector: Value, where: np.ndarray, replacement: Value) -> Value:
    return computed(Select(), constant(where), replacement, vector) if where.any() else vector


@reads("SLICE")
def _read_slice(call: Call, x: Value, begin: Value, size: Value) -> Results:
    starts, sizes = _int32(begin), _int32(size)
    to_the_end = computed(Less(), sizes, integers(0))
    stops = computed(Select(), to_the_end, integers(END), computed(Add(), starts, sizes))
    return call.apply(Slice((0,), (0,)), x, rank=x.type.rank, starts=starts, stops=stops)


@reads("STRIDED_SLICE", "StridedSliceOptions")
def _read_strided_slice(call: Call, x: Value, begin: Value, end: Value, strides: Value) -> Results:
    starts, stops, steps = _int32(begin), _int32(end), known(_int32(strides))
    require(starts.type.dims == stops.type.dims == steps.shape, "the limits need one length")
    require(steps.size < 32, "there are more limits than the masks have bits")

    def mask(name: str) -> np.ndarray:
        return (call.options[f"{name}Mask"] >> np.arange(steps.size)) % 2 == 1

    ellipsis = mask("Ellipsis")
    added = mask("NewAxis") & ~ellipsis
    whole = ellipsis | added
    shrunk = mask("ShrinkAxis") & ~whole
    require(ellipsis.sum() <= 1, "there is more than one ellipsis")

    # Each limit gets an axis of its own; an ellipsis takes all that the others leave.
    rank = x.type.rank + int(added.sum())
    skipped = rank - steps.size
    axes = np.arange(steps.size) + skipped * (np.cumsum(ellipsis) - ellipsis)
    spare = ellipsis & (skipped < 0)  # an ellipsis that stands for no axis
    if spare.any():
        axes, added = np.arange(steps.size), added | spare
    if added.any():
        x = apply(ExpandDims(tuple(axes[added].tolist())), x)

    steps = np.where(whole | shrunk, 1, steps)
    if call.options["Offset"]:
        stops = computed(Add(), starts, stops)
    starts = _replaced(starts, mask("Begin") | whole, integers(np.where(steps > 0, 0, END)))
    stops = _replaced(stops, mask("End") | whole, integers(np.where(steps > 0, END, BEFORE_START)))
    if shrunk.any():
        is_last = computed(Equal(), starts, integers(-1))
        after = computed(Select(), is_last, integers(END), computed(Add(), starts, integers(1)))
        stops = _replaced(stops, shrunk, after)

    op = Slice((0,), (0,), tuple(steps.tolist()), tuple(axes.tolist()))
    limits = {"starts": starts, "stops": stops}
    dropped = tuple(axes[shrunk | spare].tolist())
    if not dropped:
        return call.apply(op, x, rank=x.type.rank, **limits)
    shape = tuple(UNKNOWN if axis in op.axes else dim for axis, dim in enumerate(x.type.shape))  # type: ignore[operator]
    sliced, inputs = supplied(op, [x], limits, [shape])
    return call.apply(Squeeze(dropped), apply(sliced, *inputs))


@reads("REVERSE_V2")
def _read_reverse(call: Call, x: Value, axes: Value) -> Results:
    reversed_axes = normalize_axes(known(axes).ravel().tolist(), x.type.rank)
    count = len(reversed_axes)
    return call.apply(Slice((None,) * count, (None,) * count, (-1,) * count, reversed_axes), x)


@writes(Slice)
def _write_slice(node: Node) -> Written:
    op: Any = node.op
    [x] = node.inputs
    parts = op.slices(x.type.rank)
    starts = [_limit(part.start, END if part.step < 0 else 0) for part in parts]
    stops = [_limit(part.stop, BEFORE_START if part.step < 0 else END) for part in parts]
    steps = [part.step for part in parts]

    def mask(limits: list[int], forward: int, backward: int) -> int:
        open_ends = (backward if step < 0 else forward for step in steps)
        return sum((a == b) << i for i, (a, b) in enumerate(zip(limits, open_ends, strict=True)))

    options = {"BeginMask": mask(starts, 0, END), "EndMask": mask(stops, END, BEFORE_START)}
    return Written("STRIDED_SLICE", [x, *map(integers, (starts, stops, steps))], options)


def _limit(limit: int | None, open_end: int) -> int:
    return open_end if limit is None else min(max(limit, BEFORE_START), END)


@writes(Slice, late=True)
def _write_late_slice(node: Node) -> Written:
    op, [x], late = split_late(node)
    expressible(late.keys() <= {"starts", "stops"}, "slices with run-time steps or axes")
    starts, stops = operand(op, late, "starts"), operand(op, late, "stops")
    count = starts.type.dims[0] if starts.type.rank == 1 and starts.type.is_static else -1
    is_complete = count == x.type.rank and op.axes in (None, tuple(range(count)))
    expressible(is_complete, "run-time slices of some axes only")
    return Written("STRIDED_SLICE", [x, starts, stops, integers(op.steps or [1] * count)])


@reads("GATHER", "GatherOptions")
def _read_gather(call: Call, x: Value, indices: Value) -> Results:
    batch_dims = call.options["BatchDims"]
    op = Gather(call.options["Axis"], batch_dims + (indices.type.rank if batch_dims < 0 else 0))
    return call.apply(op, x, reinterpreted(indices, None))


@writes(Gather)
def _write_gather(node: Node) -> Written:
    op: Any = node.op
    x, indices = node.inputs
    if indices.data is not None and (indices.data < 0).any():
        length = x.type.shape[op.axis]
        expressible(isinstance(length, int), "negative indices")
        indices = integers(indices.data % length)
    elif indices.data is not None:
        indices = integers(indices.data)  # TFLite Micro takes no other type
    return Written("GATHER", [x, indices], {"Axis": op.axis, "BatchDims": op.batch_dims})


@reads("EMBEDDING_LOOKUP")
def _read_embedding(call: Call, indices: Value, table: Value) -> Results:
    if table.type.quant is not None and call.dtype == np.float32:
        if table.type.quant.axis is None:
            return apply(Dequantize(), apply(Gather(), table, indices))
        table = apply(Dequantize(), table)
    return call.apply(Gather(), table, indices)


@reads("ONE_HOT", "OneHotOptions")
def _read_one_hot(call: Call, indices: Value, depth: Value, on: Value, off: Value) -> Results:
    rank = indices.type.rank + 1
    axis = normalize_axis(call.options["Axis"], rank)
    require(known(depth).size == 1, "the depth must be one number")
    classes = apply(Range(0, known(depth).item(), 1, indices.type.dtype.name))
    classes = apply(ExpandDims(tuple(range(1, rank - axis))), classes)
    return call.apply(
        Select(), apply(Equal(), apply(ExpandDims((axis,)), indices), classes), on, off
    )


builtin("GATHER_ND", GatherND(), inputs=2)
