"""Steps that move data: strided copies, and gathers."""

import math
from collections.abc import Sequence

import numpy as np

from quantref.graph import Node, TensorType, Value
from quantref.ops.blocks import BatchToSpace, SpaceToBatch
from quantref.ops.formulas import Copy
from quantref.ops.formulas.concatenation import OperandTables
from quantref.ops.indexing import Gather, GatherElements, GatherND, Slice
from quantref.ops.movement import Transpose
from quantref.ops.padding import Pad
from quantref.ops.resize import Resize2D
from quantref.ops.step import Step
from quantref.ops.unary import Cast
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.cpu.elementwise.chain import computed
from quantref.runtime.cpu.elementwise.codes import looked_up
from quantref.runtime.lowering import compositions
from quantref.runtime.lowering.axes import reshaped
from quantref.runtime.lowering.regions import Region, region, regions_of
from quantref.runtime.lowering.strides import Axis, broadcast_strides, merged

# As in movement.pyx.
_ROWS, _FILL, _TRANSPOSE, _ELEMENTS = range(4)
_MAX_RANK = 12
_MAX_OPERANDS = 11

lowers(Copy, Pad)(compositions.pad_by_gathering)
lowers(Copy, Resize2D)(compositions.resize_by_gathering)
lowers(Copy, SpaceToBatch)(compositions.space_to_batch)
lowers(Copy, BatchToSpace)(compositions.batch_to_space)


@lowers(Copy)
def lower_copy(builder: Builder, step: Step) -> bool:
    slices = _slices_of_transpose(builder, step)
    regions = [_through(step.node, each.node) for each in slices] or regions_of(step.node)
    if regions is None or any(len(region.axes) >= _MAX_RANK for region in regions):
        return False
    for each in slices:
        builder.absorb(each)
    # Each region brings at most one tensor that the first does not have.
    for start in range(0, len(regions), _MAX_OPERANDS - 1):
        _emit_copy(builder, regions[start : start + _MAX_OPERANDS - 1])
    return True


def _slices_of_transpose(builder: Builder, step: Step) -> list[Step]:
    """The readers of a transpose, if all are slices, as of attention's queries, keys and values."""
    users = builder.users(step.node.output) if isinstance(step.node.op, Transpose) else []
    are_slices = all(
        isinstance(user.node.op, Slice)
        and isinstance(user.numbers, Copy)
        and user.node.output.type.size
        for user in users
    )
    return users if are_slices else []


def _through(first: Node, second: Node) -> Region:
    both = region(first.inputs[0], second.output, lambda x: second.op.compute(first.op.compute(x)))
    assert both is not None
    return both


def _emit_copy(builder: Builder, regions: Sequence[Region]) -> None:
    sources = list(dict.fromkeys(region.source for region in regions))
    targets = list(dict.fromkeys(region.target for region in regions))
    numbers = {value: number for number, value in enumerate((*sources, *targets), 1)}
    records = [_record(r, numbers[r.source], numbers[r.target], builder.threads) for r in regions]
    elements = sum(math.prod(axis[0] for axis in region.axes) for region in regions)
    builder.call(
        builder.isa.movement.copy(regions=len(regions), tasks=builder.threads),
        [np.array(records, np.int64), *sources],
        targets,
        tasks=builder.threads,
        cycles=elements * targets[0].type.dtype.itemsize / 16,
    )


def _record(region: Region, source: int, target: int, tasks: int) -> list[int]:
    """The `Region` struct."""
    size = region.target.type.dtype.itemsize
    offsets = region.source_offset * size, region.target_offset * size
    in_bytes = [(length, read * size, write * size) for length, read, write in region.axes]
    axes = merged([*in_bytes, (size, 1, 1)])[::-1]
    run = axes.pop(0)[0] if axes and axes[0][1:] == (1, 1) else 1
    # A short contiguous run moves as one element.
    is_aligned = all(n % run == 0 for n in (*offsets, *(s for axis in axes for s in axis[1:])))
    if run in (1, 2, 4, 8) and is_aligned and axes:
        item, method = run, _choose_method(axes, run)
    else:
        item, method = 1, _ROWS
        axes.insert(0, (run, 1, 1))
    axes += [(1, 0, 0)] * (2 - len(axes))
    # Tasks divide the outermost axis that gives them even shares.
    lengths = [length for length, _, _ in axes]
    even = [i for i, length in enumerate(lengths) if length % tasks == 0 or length >= 8 * tasks]
    shared = max(even, key=lambda i: axes[i][2]) if even else int(np.argmax(lengths))
    columns = zip(*axes, *[(1, 0, 0)] * (_MAX_RANK - len(axes)), strict=True)
    head = [source, target, *offsets, method, item, len(axes), shared]
    return head + [number for column in columns for number in column]


def _choose_method(axes: list[Axis], item: int) -> int:
    """Also brings the axis that the method needs to the second place."""
    length, read, write = axes[0]
    if write == item and read == 0:
        # Repeating each element a few times is interleaving a plane with itself.
        interleaves = length <= 4 and item in (1, 4) and len(axes) > 1
        return _TRANSPOSE if interleaves and axes[1][1:] == (item, length * item) else _FILL
    across = next((i for i, axis in enumerate(axes) if axis[1] == item), None)
    if write == item and across and item <= 4:
        axes.insert(1, axes.pop(across))
        return _TRANSPOSE
    if len(axes) > 1 and length < 8 <= axes[1][0]:
        axes[:2] = axes[1], axes[0]
    return _ELEMENTS


@lowers(OperandTables)
def lower_concatenation_with_tables(builder: Builder, step: Step) -> bool:
    node, numbers = step.node, step.numbers
    assert isinstance(numbers, OperandTables)
    parts = []
    for x, entries in zip(node.inputs, numbers.tables, strict=True):
        expression = looked_up(x, entries)
        assert expression is not None
        parts.append(computed(builder, expression, TensorType(x.type.dims, entries.dtype)))
    builder.alias(node.output, builder.compute(node.op, *parts))
    return True


def _widened(builder: Builder, indices: Value) -> Value:
    is_wide = indices.type.dtype in (np.int32, np.int64)
    return indices if is_wide else builder.compute(Cast("int64"), indices)


@lowers(Copy, Gather)
def lower_gather(builder: Builder, step: Step) -> bool:
    op, (x, indices), y = step.node.op, step.node.inputs, step.node.output
    assert isinstance(op, Gather)
    if not np.can_cast(indices.type.dtype, np.int64):
        return False
    indices = _widened(builder, indices)
    dims, axis = x.type.dims, op.axis % x.type.rank
    slice_bytes = math.prod(dims[axis + 1 :]) * x.type.dtype.itemsize
    kernel = builder.isa.movement.gather(
        groups=math.prod(dims[op.batch_dims : axis]),
        length=dims[axis],
        count=math.prod(indices.type.dims[op.batch_dims :]),
        slice_bytes=slice_bytes,
        has_wide_indices=indices.type.dtype == np.int64,
    )
    slices = y.type.nbytes // slice_bytes
    builder.call(kernel, [x, indices], [y], tasks=slices, cycles=slices * (2 + slice_bytes / 16))
    return True


@lowers(Copy, GatherElements, GatherND)
def lower_pick(builder: Builder, step: Step) -> bool:
    op, (x, indices), y = step.node.op, step.node.inputs, step.node.output
    dims, places, size = x.type.dims, indices.type.dims, x.type.dtype.itemsize
    if not np.can_cast(indices.type.dtype, np.int64):
        return False
    indices = _widened(builder, indices)
    if isinstance(op, GatherND):
        first, depth = op.batch_dims, places[-1]
        slice_bytes, step_bytes = math.prod(dims[first + depth :]) * size, 0
        count = math.prod(places[first:-1])
        width = next(n for n in range(min(count, 64), 0, -1) if count % n == 0)
    else:
        assert isinstance(op, GatherElements)
        first, depth = op.axis % len(dims), 1
        if dims[1:first] != places[1:first] or dims[first + 1 :] != places[first + 1 :]:
            dims = (*places[:first], dims[first], *places[first + 1 :])
            x = builder.compute(Slice((0,) * len(dims), dims), reshaped(builder, x, *x.type.dims))
        count, inner = math.prod(places[first:]), math.prod(places[first + 1 :])
        slice_bytes, step_bytes, width = (size, size, inner) if inner > 1 else (size, 0, count)
    strides = np.multiply(broadcast_strides(dims, dims), size)
    axes = np.stack([dims, strides], 1)[first : first + depth].astype(np.int64)
    kernel = builder.isa.movement.pick(
        width=width,
        depth=depth,
        slice_bytes=slice_bytes,
        slice_step=step_bytes,
        group_tasks=count // width,
        group_bytes=math.prod(dims[first:]) * size,
        has_wide_indices=indices.type.dtype == np.int64,
    )
    slices = y.type.nbytes // slice_bytes
    cycles = slices * (4 * depth + slice_bytes / 16)
    builder.call(kernel, [x, indices, axes], [y], tasks=slices // width, cycles=cycles)
    return True
