"""Lowerings that only restate a step with simpler operators, so any backend can register them."""

import math
from typing import Any

import numpy as np

from quantref.graph import Value, constant
from quantref.ops.blocks import BatchToSpace, SpaceToBatch
from quantref.ops.indexing import Gather, Slice
from quantref.ops.movement import Reshape, Transpose
from quantref.ops.padding import Pad
from quantref.ops.resize import Resize2D
from quantref.ops.step import Step
from quantref.runtime.lowering.axes import reshaped
from quantref.runtime.lowering.builder import BaseBuilder


def _picked(builder: BaseBuilder, x: Value, axis: int, indices: np.ndarray) -> Value:
    if np.array_equal(indices, np.arange(x.type.dims[axis])):
        return x
    return builder.compute(Gather(axis), x, constant(indices.astype(np.int32)))


def _plain(builder: BaseBuilder, x: Value) -> Value:
    return reshaped(builder, x, *x.type.dims)


def _finish(builder: BaseBuilder, step: Step, result: Value) -> bool:
    builder.alias(step.node.output, result)
    return True


def pad_by_gathering(builder: BaseBuilder, step: Step) -> bool:
    """The modes that repeat the input's own elements."""
    op, x = step.node.op, _plain(builder, step.node.inputs[0])
    assert isinstance(op, Pad)
    if op.mode == "constant":
        return False
    for axis in reversed(range(x.type.rank)):
        indices = Pad((op.pads[axis],), op.mode).compute(np.arange(x.type.dims[axis]))
        x = _picked(builder, x, axis, indices)
    return _finish(builder, step, x)


def resize_by_gathering(builder: BaseBuilder, step: Step) -> bool:
    op, x = step.node.op, _plain(builder, step.node.inputs[0])
    assert isinstance(op, Resize2D)
    # Pixels move one by one and rows whole, so move pixels while there are fewest rows.
    grows = step.node.output.type.dims[1] >= x.type.dims[1]
    for axis in (2, 1) if grows else (1, 2):
        x = _picked(builder, x, axis, op.taps(x.type.dims[axis], axis - 1)[0].ravel())
    return _finish(builder, step, x)


def space_to_batch(builder: BaseBuilder, step: Step) -> bool:
    op = step.node.op
    assert isinstance(op, SpaceToBatch)
    x, *fill = (_plain(builder, value) for value in step.node.inputs)
    count = len(op.block)
    if np.any(op.pads):
        x = builder.compute(
            Pad(((0, 0), *op.pads, *[(0, 0)] * (x.type.rank - 1 - count))), x, *fill
        )
    pairs = [
        n for pair in zip(step.node.output.type.dims[1:], op.block, strict=False) for n in pair
    ]
    x = builder.compute(Reshape((x.type.dims[0], *pairs, -1)), x)
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    return _finish(builder, step, builder.compute(Transpose(order), x))


def batch_to_space(builder: BaseBuilder, step: Step) -> bool:
    op, x = step.node.op, _plain(builder, step.node.inputs[0])
    assert isinstance(op, BatchToSpace)
    count = len(op.block)
    batch, size = x.type.dims[0] // math.prod(op.block), x.type.dims[1 : 1 + count]
    x = builder.compute(Reshape((*op.block, batch, *size, -1)), x)
    pairs = [n for axis in range(count) for n in (count + 1 + axis, axis)]
    x = builder.compute(Transpose((count, *pairs, 2 * count + 1)), x)
    if np.any(op.crops):
        x = builder.compute(Reshape((batch, *np.multiply(size, op.block).tolist(), -1)), x)
        edges: Any = zip(*((before, -after or None) for before, after in op.crops), strict=True)
        starts, stops = edges
        x = builder.compute(Slice(starts, stops, axes=tuple(range(1, count + 1))), x)
    return _finish(builder, step, x)
