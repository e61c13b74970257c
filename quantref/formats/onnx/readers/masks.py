"""Operators that compare positions: each is a mask over a range of indices."""

import numpy as np

from quantref.errors import require
from quantref.formats.onnx.builder import Builder
from quantref.formats.onnx.node import NotYetKnown, OnnxNode, reads
from quantref.formats.onnx.readers.normalization import trailing_axes
from quantref.formats.onnx.tensors import dtype_of
from quantref.graph import UNKNOWN, Dim, TensorType, Value, constant
from quantref.graph.dims import normalize_axis
from quantref.ops import binary
from quantref.ops.dynamic import Range
from quantref.ops.indexing import Gather, GatherElements, Select
from quantref.ops.movement import BroadcastTo, ExpandDims, Flatten
from quantref.ops.reductions import ArgMax, CumSum


def _positions(build: Builder, length: Dim, later_axes: int = 0) -> Value:
    """0, 1, 2 ... along an axis that has `later_axes` after it."""
    if isinstance(length, int):
        counted = build.apply(Range(0, length))
    else:
        counted = build.apply(
            CumSum(exclusive=True), build.apply(BroadcastTo((length,)), constant(1))
        )
    return build.apply(ExpandDims(tuple(range(1, 1 + later_axes))), counted)


def _await_shape(node: OnnxNode, dtype: np.dtype) -> None:
    shape = node.operand(0).type.shape
    if UNKNOWN in shape:
        raise NotYetKnown([], TensorType(shape, dtype), shape_of=0)


def _diagonals(node: OnnxNode) -> Value:
    """Column minus row, over the last two axes of the first input."""
    require(node.operand(0).type.rank >= 2, "the input needs a rank of at least 2")
    rows, columns = node.operand(0).type.shape[-2:]
    build = node.build
    return build.apply(binary.Subtract(), _positions(build, columns), _positions(build, rows, 1))


@reads("Trilu")
def _triangle(node: OnnxNode) -> Value:
    x, build = node.input(), node.build
    _await_shape(node, x.type.dtype)
    side = binary.GreaterEqual() if node.flag("upper", True) else binary.LessEqual()
    offset = build.reshape(node.input(1), ()) if node.has(1) else 0
    return build.apply(Select(), build.apply(side, _diagonals(node), offset), x, build.scalar(0, x))


@reads("EyeLike")
def _eye_like(node: OnnxNode) -> Value:
    declared = node.integer("dtype", 0)
    dtype = dtype_of(declared) if declared else node.operand(0).type.dtype
    _await_shape(node, dtype)
    mask = node.build.apply(binary.Equal(), _diagonals(node), node.integer("k", 0))
    return node.build.cast(mask, dtype)


@reads("OneHot")
def _one_hot(node: OnnxNode) -> Value:
    build = node.build
    indices, choices = build.cast(node.input(0), np.int64), node.input(2)
    axis = normalize_axis(node.integer("axis", -1), indices.type.rank + 1)
    if not node.known(1):
        shape = (*indices.type.shape[:axis], UNKNOWN, *indices.type.shape[axis:])
        raise NotYetKnown([1], TensorType(shape, choices.type.dtype))
    depth = int(node.data(1).astype(np.int64).sum())
    hot = build.apply(ExpandDims((axis,)), indices)
    positions = _positions(build, depth, indices.type.rank - axis)
    mask = build.apply(binary.Equal(), hot, positions)
    if node.opset >= 11:
        from_end = build.apply(
            binary.Equal(), hot, build.apply(binary.Subtract(), positions, depth)
        )
        mask = build.apply(binary.LogicalOr(), mask, from_end)
    return build.apply(Gather(), choices, build.cast(mask, np.int64))


@reads("Hardmax")
def _hardmax(node: OnnxNode) -> Value:
    x, build = node.input(), node.build
    _await_shape(node, x.type.dtype)
    axis = trailing_axes(x, node.integer("axis", -1 if node.opset >= 13 else 1))[0]
    rows, axis = (x, axis) if node.opset >= 13 else (build.apply(Flatten(axis), x), -1)
    best = build.apply(ArgMax(axis, keep_dims=True), rows)
    mask = build.apply(binary.Equal(), best, _positions(build, rows.type.shape[axis], -1 - axis))
    return build.reshape(build.cast(mask, x.type.dtype), x.type.shape)


@reads("ReverseSequence")
def _reverse_sequence(node: OnnxNode) -> Value:
    x, build = node.input(), node.build
    _await_shape(node, x.type.dtype)
    batch, time = node.integer("batch_axis", 1), node.integer("time_axis", 0)
    require({batch, time} == {0, 1} and x.type.rank >= 2, "the axes must be 0 and 1")
    lengths = build.reshape(node.input(1), (x.type.shape[batch], *[1] * (x.type.rank - 1 - batch)))
    steps = _positions(build, x.type.shape[time], x.type.rank - 1 - time)
    mirrored = build.apply(binary.Subtract(), build.apply(binary.Subtract(), lengths, 1), steps)
    order = build.apply(Select(), build.apply(binary.Less(), steps, lengths), mirrored, steps)
    return build.apply(GatherElements(time), x, build.apply(BroadcastTo(x.type.shape), order))
