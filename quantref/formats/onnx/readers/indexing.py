"""Operators that pick elements by position."""

from typing import Any

import numpy as np

from quantref.errors import require
from quantref.formats.onnx.node import NotYetKnown, OnnxNode, reads, unknown
from quantref.graph import UNKNOWN, TensorType, Value, constant
from quantref.graph.dims import normalize_axes
from quantref.ops.indexing import Gather, GatherElements, GatherND, Slice
from quantref.ops.movement import Squeeze
from quantref.ops.scatter import ScatterElements, ScatterND
from quantref.ops.selection import NonZero, SelectBoxes


@reads("Slice")
def _slice(node: OnnxNode) -> Value:
    x = node.moved()
    if not node.known(1, 2, 3, 4):
        raise NotYetKnown([1, 2, 3, 4], _sliced_type(node) if node.known(3) else unknown(x))
    starts = node.vector(1) or node.integers("starts", ())
    stops = node.vector(2) or node.integers("ends", ())
    axes = normalize_axes(_axes(node, len(starts)), x.type.rank)
    steps = node.vector(4) or [1] * len(starts)
    require(len(starts) == len(stops) == len(axes) == len(steps), "the lists need one length")
    # Going backward from before the start gives the first element in ONNX, and none in Python.
    lengths = (x.type.shape[axis] for axis in axes)
    starts = [
        max(start, -length) if isinstance(length, int) else start
        for start, length in zip(starts, lengths, strict=True)
    ]
    return node.build.apply(Slice(tuple(starts), tuple(stops), tuple(steps), axes), x)


def _axes(node: OnnxNode, count: int) -> Any:
    return node.vector(3) or node.integers("axes", range(count))


def _sliced_type(node: OnnxNode) -> TensorType:
    """The type of a slice whose bounds are not numbers yet."""
    x = node.operand(0)
    starts, stops = node.dims(1), node.dims(2)
    is_dense = node.known(4) and set(node.vector(4)) <= {1}
    shape = list(x.type.shape)
    axes = normalize_axes(_axes(node, len(starts)), x.type.rank)
    for axis, start, stop in zip(axes, starts, stops, strict=False):
        # A table of positions or masks is taken to be long enough. `Reread` checks that it was.
        is_inside = stop == shape[axis] or (x.data is not None and not isinstance(stop, int))
        shape[axis] = stop if is_dense and start == 0 and is_inside else UNKNOWN
    return TensorType(shape, x.type.dtype)


@reads("Gather")
def _gather(node: OnnxNode) -> Value:
    return node.build.apply(Gather(node.integer("axis", 0)), node.moved(), node.input(1))


@reads("GatherElements")
def _gather_elements(node: OnnxNode) -> Value:
    return node.build.apply(GatherElements(node.integer("axis", 0)), node.moved(), node.input(1))


@reads("GatherND")
def _gather_nd(node: OnnxNode) -> Value:
    return node.build.apply(GatherND(node.integer("batch_dims", 0)), node.moved(), node.input(1))


def _reduction(node: OnnxNode) -> Any:
    names = ("none", "add", "mul", "max", "min", "mean")
    return node.choice("reduction", {name: name for name in names}, "none")


@reads("ScatterElements", "Scatter")
def _scatter_elements(node: OnnxNode) -> Value:
    op = ScatterElements(_reduction(node), node.integer("axis", 0))
    return node.build.apply(op, *node.inputs())


@reads("ScatterND")
def _scatter_nd(node: OnnxNode) -> Value:
    return node.build.apply(ScatterND(_reduction(node)), *node.inputs())


@reads("NonZero")
def _non_zero(node: OnnxNode) -> Value:
    return node.build.apply(NonZero(), node.input())


@reads("Compress")
def _compress(node: OnnxNode) -> Value:
    x, axis, build = node.moved(), node.integer("axis", None), node.build
    chosen = build.apply(Squeeze((0,)), build.apply(NonZero(), node.input(1)))
    return build.apply(Gather(axis or 0), build.reshape(x, (-1,)) if axis is None else x, chosen)


@reads("NonMaxSuppression")
def _non_max_suppression(node: OnnxNode) -> Value:
    defaults: dict[int, Any] = {2: np.int64(0), 3: np.float32(0), 4: np.float32(-np.inf)}
    limits = [node.input(i) if node.has(i) else constant(value) for i, value in defaults.items()]
    op = SelectBoxes(node.flag("center_point_box"))
    return node.build.apply(op, node.input(0), node.input(1), *limits)
