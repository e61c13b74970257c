"""Operators that only move elements."""

import math
from functools import partial

from quantref.graph import Node, TensorType, Value
from quantref.ops.blocks import BatchToSpace, SpaceToBatch
from quantref.ops.formulas import Copy, Real
from quantref.ops.formulas.base import OnCodes
from quantref.ops.formulas.concatenation import OperandTables
from quantref.ops.indexing import Gather, Select, Slice, checked_indices
from quantref.ops.movement import Concatenate, Transpose, View
from quantref.ops.padding import Pad
from quantref.ops.resize import Resize2D
from quantref.ops.step import Step
from quantref.ops.unary import Dequantize
from quantref.runtime.lowering import compositions
from quantref.runtime.lowering.regions import regions_of
from quantref.runtime.opencl import structs
from quantref.runtime.opencl.builder import Builder, lowers
from quantref.runtime.opencl.lowerings.elementwise import look_up
from quantref.runtime.opencl.walk import Walk, broadcasting, walk

lowers(Copy, Pad)(compositions.pad_by_gathering)
lowers(Copy, Resize2D)(compositions.resize_by_gathering)
lowers(Copy, SpaceToBatch)(compositions.space_to_batch)
lowers(Copy, BatchToSpace)(compositions.batch_to_space)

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


@lowers(Copy)
@lowers(OnCodes, Concatenate)
def copy_regions(builder: Builder, step: Step) -> bool:
    regions = regions_of(step.node) or []
    walks = [walk(each.axes, (each.source_offset, each.target_offset)) for each in regions]
    if not (walks and all(places.fits for places in walks)):
        return False
    for region, places in zip(regions, walks, strict=True):
        _copy(builder, region.source, region.target, places)
    return True


@lowers(OperandTables)
def concatenate_tables(builder: Builder, step: Step) -> bool:
    node = step.node
    assert isinstance(step.numbers, OperandTables)
    parts = [Value("", TensorType(x.type.shape, x.type.dtype)) for x in node.inputs]
    for x, table, part in zip(node.inputs, step.numbers.tables, parts, strict=True):
        look_up(builder, x, table, part)
    builder.alias(node.output, builder.compute(node.op, *parts))
    return True


@lowers(Real, Concatenate, Gather, Pad, Select, Slice, Transpose, View)
def move_reals(builder: Builder, step: Step) -> bool:
    """Between unequal quantizations, the elements move as float32."""
    node, y = step.node, step.node.output
    if not structs.stores_reals(y.type, builder.traits, is_exact=True):
        return False
    reals = (builder.compute(Dequantize(), x) if x.type.quant else x for x in node.inputs)
    store = Node(Dequantize(), [builder.compute(node.op, *reals)], [y])
    builder.lower(Step(store, step.rule, step.numbers))
    builder.alias(y, store.output)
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
    places = walk(zip([batch, outer, count, inner], x_strides, [count, 0, 1, 0], strict=True))
    size, dtype = factor * x.type.dtype.itemsize, structs.dtype_of(indices.type)
    arguments = (x, indices, y, places.struct, size, dtype, length, inner)
    builder.launch("movement.gather", places.size, *arguments)
    if indices.data is None or not ((indices.data >= -length) & (indices.data < length)).all():
        builder.check(indices, partial(checked_indices, length=length))
    return True


@lowers(Copy, Select)
def choose(builder: Builder, step: Step) -> bool:
    inputs, y = step.node.inputs, step.node.output
    places = broadcasting(y.type.dims, *(value.type.dims for value in inputs))
    if places.fits:
        size = y.type.dtype.itemsize
        builder.launch("movement.choose", places.size, *inputs, y, places.struct, size)
    return places.fits
