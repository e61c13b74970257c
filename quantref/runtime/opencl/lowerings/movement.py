"""Operators that only move elements."""

import math
from functools import partial

import numpy as np

from quantref.graph import TensorType, Value, constant
from quantref.ops.blocks import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth
from quantref.ops.formulas import Copy
from quantref.ops.formulas.base import OnCodes
from quantref.ops.formulas.concatenation import OperandTables
from quantref.ops.indexing import Gather, GatherElements, GatherND, Select, Slice, checked_indices
from quantref.ops.movement import BroadcastTo, Concatenate, Split, Tile, Transpose
from quantref.ops.padding import Pad
from quantref.ops.resize import Resize2D
from quantref.ops.step import Step
from quantref.runtime.opencl import structs
from quantref.runtime.opencl.builder import Builder, lowers
from quantref.runtime.opencl.lowerings.elementwise import look_up
from quantref.runtime.opencl.walk import Walk, broadcasting, dense_strides, walk

_WIDEST_BYTES = 16


def _factors(kind: TensorType) -> list[int]:
    """The numbers of elements that one item could move, from the largest."""
    widest = _WIDEST_BYTES // kind.dtype.itemsize
    return [widest >> shift for shift in range(widest.bit_length())]


def _copy(builder: Builder, x: Value, y: Value, places: Walk) -> None:
    size = y.type.dtype.itemsize
    for factor in _factors(y.type):
        if wide := places.widened(factor, (x.type.size, y.type.size)):
            places, size = wide, size * factor
            break
    builder.launch("movement.copy_strided", places.size, x, y, places.struct, size)


def _inside(part: TensorType, whole: TensorType, corner: list[int]) -> Walk:
    """From a whole tensor into the box of a larger one that starts at `corner`."""
    strides = dense_strides(whole.dims)
    return walk(part.dims, [dense_strides(part.dims), strides], [0, int(np.dot(corner, strides))])


@lowers(Copy, Transpose, Slice, Split, BroadcastTo)
def copy_views(builder: Builder, step: Step) -> bool:
    """The definitions of these return views, whose strides say what to copy."""
    [x], outputs = step.node.inputs, step.node.outputs
    stand_in = np.empty(x.type.dims or 1, np.uint8)
    views = (
        step.node.op.compute(stand_in)
        if x.type.rank
        else np.broadcast_to(stand_in, outputs[0].type.size)
    )
    walks = [
        walk(
            view.shape,
            [view.strides, dense_strides(view.shape)],
            [view.ctypes.data - stand_in.ctypes.data, 0],
        )
        for view in (views if isinstance(views, tuple) else [views])
    ]
    if not all(places.fits for places in walks):
        return False
    for y, places in zip(outputs, walks, strict=True):
        _copy(builder, x, y, places)
    return True


@lowers(Copy, Concatenate)
@lowers(OnCodes, Concatenate)
@lowers(OperandTables, Concatenate)
def concatenate(builder: Builder, step: Step) -> bool:
    node, y = step.node, step.node.output
    assert isinstance(node.op, Concatenate)
    corner = [0] * y.type.rank
    for index, part in enumerate(node.inputs):
        source = part
        if isinstance(step.numbers, OperandTables):
            source = Value("", part.type)
            look_up(builder, part, step.numbers.tables[index], source)
        _copy(builder, source, y, _inside(part.type, y.type, corner))
        corner[node.op.axis] += part.type.dims[node.op.axis]
    return True


@lowers(Copy, Pad)
def pad_with_constant(builder: Builder, step: Step) -> bool:
    op, (x, *fill), y = step.node.op, step.node.inputs, step.node.output
    assert isinstance(op, Pad)
    places = _inside(x.type, y.type, [before for before, _ in op.pads])
    if op.mode != "constant" or np.min(op.pads, initial=0) < 0 or not places.fits:
        return False
    source = fill[0] if fill else constant(np.zeros((), y.type.dtype))
    _copy(builder, source, y, walk([y.type.size], [[0], [1]]))
    _copy(builder, x, y, places)
    return True


@lowers(Copy, Gather)
def gather(builder: Builder, step: Step) -> bool:
    op, (x, indices), y = step.node.op, step.node.inputs, step.node.output
    assert isinstance(op, Gather)
    if not structs.has_dtype(indices.type):
        return False
    dims, axis = x.type.dims, op.axis % x.type.rank
    batch, outer = math.prod(dims[: op.batch_dims]), math.prod(dims[op.batch_dims : axis])
    length, inner, count = dims[axis], math.prod(dims[axis + 1 :]), indices.type.size // batch
    factor = next(factor for factor in _factors(x.type) if inner % factor == 0)
    inner //= factor
    x_strides = [outer * length * inner, length * inner, 0, 1]
    places = walk([batch, outer, count, inner], [x_strides, [count, 0, 1, 0]])
    size, dtype = factor * x.type.dtype.itemsize, structs.dtype_of(indices.type)
    arguments = (x, indices, y, places.struct, size, dtype, length, inner)
    builder.launch("movement.gather", places.size, *arguments)
    builder.check(indices, partial(checked_indices, length=length))
    return True


@lowers(Copy, Select)
def choose(builder: Builder, step: Step) -> bool:
    inputs, y = step.node.inputs, step.node.output
    places = broadcasting(y.type, *(value.type for value in inputs))
    if places.fits:
        size = y.type.dtype.itemsize
        builder.launch("movement.choose", places.size, *inputs, y, places.struct, size)
    return places.fits


@lowers(Copy, Pad, SpaceToBatch, BatchToSpace, DepthToSpace, SpaceToDepth, Tile, Resize2D)
@lowers(Copy, Transpose, Slice, BroadcastTo, GatherElements, GatherND)
def copy_listed(builder: Builder, step: Step) -> bool:
    """Moving the numbers of the elements, instead of them, tells where each one comes from."""
    op, (x, *others), y = step.node.op, step.node.inputs, step.node.output
    numbers = np.arange(x.type.size, dtype=np.int32).reshape(x.type.dims)
    fill = constant(np.zeros((), y.type.dtype))
    operands = []
    if isinstance(op, GatherElements | GatherND):
        if others[0].data is None:
            return False
        operands = [others[0].data]
    elif isinstance(op, Pad | SpaceToBatch):
        fill, operands = (*others, fill)[0], [np.array(-1, np.int32)]
    places = np.ravel(op.compute(numbers, *operands))
    factor = next(
        factor for factor in _factors(x.type) if _moves_whole(places, factor, x.type.size)
    )
    places = places[::factor] // factor
    arguments = (x, fill, places, y, len(places), factor * x.type.dtype.itemsize)
    builder.launch("movement.copy_listed", len(places), *arguments)
    return True


def _moves_whole(places: np.ndarray, factor: int, source_size: int) -> bool:
    """Whether the elements move in aligned units of `factor`."""
    if len(places) % factor or source_size % factor:
        return False
    units = places.reshape(-1, factor)
    return bool((units == units[:, :1] // factor * factor + np.arange(factor)).all())
