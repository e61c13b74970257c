"""Shapes and attributes that are known only at run time, as the tensors that builtins take."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from quantref.formats.tflite.builtins.slices import END
from quantref.formats.tflite.lowering.rules import Rules
from quantref.formats.tflite.mapping import computed, integers
from quantref.graph import UNKNOWN, Dim, Node, Operator, Value, apply, constant, make_node
from quantref.graph.dims import normalize_axes
from quantref.ops.binary import Equal, Minimum
from quantref.ops.declaration import frozen
from quantref.ops.dynamic import Composite, Late, Range, ShapeOf, split_late
from quantref.ops.indexing import Gather, Select, Slice
from quantref.ops.movement import BroadcastTo, Concatenate, ExpandDims, Reshape, View
from quantref.ops.unary import Cast
from quantref.passes.engine import Replacement

LATE_ATTRIBUTES = Rules()

# A tensor, and one of its axes.
_Place = tuple[Value, int]


def _shape_of(x: Value) -> Value:
    return computed(ShapeOf("int32"), x)


def shape_at_run_time(node: Node, graph_inputs: Sequence[Value]) -> Replacement:
    """A view or a broadcast whose symbolic dimensions are read from the shapes of tensors.

    A view may leave one of them to be found from the others.
    """
    op, shape = node.op, node.output.type.shape
    if not isinstance(op, View | BroadcastTo) or node.output.type.is_static:
        return None
    [x] = node.inputs
    places: list[_Place | None]
    if isinstance(op, ExpandDims):
        kept, added = iter(range(x.type.rank)), normalize_axes(op.axes, len(shape))
        places = [None if axis in added else (x, next(kept)) for axis in range(len(shape))]
    else:
        places = [_place_of(dim, (x, *graph_inputs)) for dim in shape]
    shape_of, parts, missing = cache(_shape_of), [], 0
    for dim, place in zip(shape, places, strict=True):
        if isinstance(dim, int):
            parts.append(integers([dim]))
        elif place is None:
            parts.append(integers([-1]))
            missing += 1
        else:
            tensor, axis = place
            parts.append(apply(Slice((axis,), (axis + 1,)), shape_of(tensor)))
    if missing > isinstance(op, View):
        return None
    inner = Reshape((-1,)) if isinstance(op, View) else BroadcastTo((1,))
    return apply(Late(inner, ("shape",), (shape,)), x, apply(Concatenate(), *parts))


def _place_of(dim: Dim, tensors: Sequence[Value]) -> _Place | None:
    for tensor in tensors:
        if dim != UNKNOWN and dim in tensor.type.shape:
            return tensor, tensor.type.shape.index(dim)
    return None


def _late(node: Node, op: Operator, operands: Any, attributes: dict[str, Value]) -> Replacement:
    shapes = tuple(value.type.shape for value in node.outputs)
    quants = [value.type.quant for value in node.outputs]
    late = Late(op, tuple(attributes), shapes)
    return make_node(late, [*operands, *attributes.values()], quants=quants).outputs


@LATE_ATTRIBUTES.on(Late)
def _narrow_attributes(node: Node, *_: Any) -> Replacement:
    op, operands, late = split_late(node)
    # A Composite is told its attributes' types, and has no builtin whatever they are.
    is_narrow = all(value.type.dtype != np.int64 for value in late.values())
    if isinstance(op, Range | Composite) or is_narrow:
        return None
    return _late(node, op, operands, {name: _narrowed(value) for name, value in late.items()})


def _narrowed(value: Value) -> Value:
    if value.type.dtype != np.int64:
        return value
    if value.data is not None:
        return integers(value.data)
    # "To the end" is often the largest int64.
    return apply(Cast("int32"), apply(Minimum(), value, constant(np.int64(END))))


@LATE_ATTRIBUTES.on(Late)
def _copy_dimensions(node: Node, *_: Any) -> Replacement:
    op, operands, late = split_late(node)
    if not isinstance(op, Reshape) or not op.copy_zeros:
        return None
    [x], shape = operands, late["shape"]
    copied = np.minimum(np.arange(node.output.type.rank), x.type.rank - 1)
    own = computed(Gather(), _shape_of(x), integers(copied))
    shape = apply(Select(), apply(Equal(), shape, integers(0)), own, shape)
    return _late(node, replace(op, copy_zeros=False), operands, {"shape": shape})


@LATE_ATTRIBUTES.on(Late)
def _slice_every_axis(node: Node, *_: Any) -> Replacement:
    op, operands, late = split_late(node)
    if not isinstance(op, Slice):
        return None
    lists: dict[str, Any] = {name: late[name].data for name in ("axes", "steps") if name in late}
    if any(data is None for data in lists.values()):
        return None
    op = replace(op, **{name: frozen(data) for name, data in lists.items()})
    limits = {name: late.get(name) or integers(getattr(op, name)) for name in ("starts", "stops")}
    rank, count = operands[0].type.rank, limits["starts"].type.shape[0]
    if not isinstance(count, int):
        return None
    axes = normalize_axes(op.axes or range(count), rank)
    if axes == tuple(range(rank)) and not lists:
        return None
    # An axis that is not sliced takes the limit that is appended.
    order = [axes.index(axis) if axis in axes else count for axis in range(rank)]
    for name, whole in (("starts", 0), ("stops", END)):
        extended = computed(Concatenate(), limits[name], integers([whole]))
        limits[name] = computed(Gather(), extended, integers(order))
    steps = (*(op.steps or (1,) * count), 1)
    return _late(node, Slice((0,), (0,), tuple(steps[i] for i in order)), operands, limits)
