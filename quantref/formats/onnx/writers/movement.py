"""Operators that rearrange or pick elements."""

from typing import Any

import numpy as np

from quantref.arithmetic import dequantize
from quantref.errors import require
from quantref.formats.onnx.emitter import int64s
from quantref.formats.onnx.placement import Layout, Placed, Placement, long_axes, natural, writes
from quantref.formats.onnx.tensors import code_of
from quantref.graph import UNKNOWN, Dim, Node, Shape, Value
from quantref.graph.dims import CHANNELS_FIRST, with_dim
from quantref.ops import movement
from quantref.ops.indexing import Gather, GatherElements, GatherND, Slice
from quantref.ops.padding import Pad
from quantref.ops.scatter import ScatterElements, ScatterND
from quantref.ops.selection import NonZero, SelectBoxes

_END = 2**63 - 1


@writes(movement.Transpose)
def _transpose(out: Placement, node: Node, op: movement.Transpose) -> Placed | None:
    x, y = node.inputs[0], node.output
    source = out.source(x)
    layout = tuple(op.perm.index(axis) for axis in source)
    if op.infer(x.type) != y.type:
        return Placed(out.real(x, source), layout)
    out.place(y, Placed(out.codes(x, source), layout))
    return None


@writes(movement.Reshape, movement.Flatten, movement.Squeeze, movement.ExpandDims)
def _view(out: Placement, node: Node, op: Any) -> str | None:
    x, shape = node.inputs[0], node.output.type.shape
    layout = out.source(x)
    is_in_order = long_axes(x.type.shape, layout) == long_axes(x.type.shape, natural(x))
    if is_in_order and UNKNOWN not in shape:
        stored = tuple(x.type.shape[axis] for axis in layout)
        same = _layout_with_shape(node.output, stored)
        if same is not None and x.data is None and x.type.quant == node.output.type.quant:
            out.place(node.output, Placed(out.codes(x, layout), same))
            return None
        if layout != natural(x):
            return reshape(out, out.real(x, layout), stored, shape)
    if isinstance(op, movement.Flatten):
        return out.emit("Flatten", out.real(x), axis=op.axis)
    if isinstance(op, movement.ExpandDims):
        return out.emit("Unsqueeze", out.real(x), int64s(op.axes)) if op.axes else out.real(x)
    if isinstance(op, movement.Squeeze):
        axes = [i for i, dim in enumerate(x.type.shape) if dim == 1] if op.axes is None else op.axes
        return out.emit("Squeeze", out.real(x), int64s(axes)) if axes else out.real(x)
    if UNKNOWN in shape and UNKNOWN not in op.shape:
        return out.emit("Reshape", out.real(x), out.shape(op.shape), allowzero=0 in shape)
    return reshape(out, out.real(x), x.type.shape, shape)


def _layout_with_shape(value: Value, stored: Shape) -> Layout | None:
    """The layout in which a tensor of shape `stored` is this value already."""
    shape = value.type.shape
    if shape == stored:
        return natural(value)
    if len(shape) != 4 or tuple(shape[axis] for axis in CHANNELS_FIRST) != stored:
        return None
    is_in_order = long_axes(shape, CHANNELS_FIRST) == long_axes(shape, natural(value))
    return CHANNELS_FIRST if is_in_order else None


def reshape(out: Placement, x: str, source: Shape, shape: Shape) -> str:
    """A Reshape to a stored shape, wherever 0 and -1 can stand for its symbolic dimensions."""
    if 0 in shape:
        return out.emit("Reshape", x, out.shape(shape), allowzero=1)
    dims: list[Dim] = [
        0 if not isinstance(dim, int) and dim != UNKNOWN and source[i : i + 1] == (dim,) else dim
        for i, dim in enumerate(shape)
    ]
    if sum(not isinstance(dim, int) for dim in dims) == 1:
        dims = [dim if isinstance(dim, int) else -1 for dim in dims]
    return out.emit("Reshape", x, out.shape(dims))


@writes(movement.Concatenate)
def _concatenate(out: Placement, node: Node, op: movement.Concatenate) -> Placed:
    layout = out.layout(*node.inputs)
    parts = (out.real(value, layout) for value in node.inputs)
    return Placed(out.emit("Concat", *parts, axis=layout.index(op.axis % len(layout))), layout)


@writes(movement.Split)
def _split(out: Placement, node: Node, op: movement.Split) -> list[Any]:
    x, count = node.inputs[0], len(node.outputs)
    layout = out.layout(x)
    lengths = op.lengths(x.type.shape[op.axis])
    is_even = isinstance(op.sizes, int) and not all(isinstance(each, int) for each in lengths)
    parts = out.emit.several(
        count,
        "Split",
        out.real(x, layout),
        None if is_even else out.shape(lengths),
        axis=layout.index(op.axis % len(layout)),
        num_outputs=count if is_even else None,
    )
    return [Placed(part, layout) for part in parts]


@writes(movement.Tile)
def _tile(out: Placement, node: Node, op: movement.Tile) -> Placed:
    layout = out.layout(*node.inputs)
    repeats = int64s(op.repeats[axis] for axis in layout)
    return Placed(out.emit("Tile", out.real(node.inputs[0], layout), repeats), layout)


@writes(movement.BroadcastTo)
def _broadcast_to(out: Placement, node: Node, op: movement.BroadcastTo) -> str:
    return out.emit("Expand", out.real(node.inputs[0]), out.shape(op.shape))


@writes(Slice)
def _slice(out: Placement, node: Node, op: Slice) -> Placed:
    x = node.inputs[0]
    layout, rows = out.layout(x), []
    for axis, part in enumerate(op.slices(x.type.rank)):
        if part != slice(None, None, 1):
            first, last = (0, _END) if part.step > 0 else (-1, -_END)
            start = first if part.start is None else part.start
            rows.append(
                (start, last if part.stop is None else part.stop, layout.index(axis), part.step)
            )
    name = out.real(x, layout)
    return Placed(
        out.emit("Slice", name, *map(out.shape, zip(*rows, strict=True))) if rows else name, layout
    )


@writes(Pad)
def _pad(out: Placement, node: Node, op: Pad) -> Placed:
    x, *fill = node.inputs
    layout = out.layout(x)
    amounts = int64s(op.pads[axis][side] for side in (0, 1) for axis in layout)
    value = [_scalar(out, each) for each in fill]
    return Placed(out.emit("Pad", out.real(x, layout), amounts, *value, mode=op.mode), layout)


def _scalar(out: Placement, value: Value) -> Any:
    if value.data is None:
        return (
            out.emit("Reshape", out.real(value), int64s(())) if value.type.rank else out.real(value)
        )
    quant = value.type.quant
    return (value.data if quant is None else dequantize(value.data, quant)).reshape(())


def indices(out: Placement, value: Value) -> str:
    return out.cast(out.codes(value), value.type.dtype, np.dtype(np.int64))


@writes(Gather)
def _gather(out: Placement, node: Node, op: Gather) -> str | None:
    table, picks = out.weights.get(node.inputs[0], node.inputs[0]), indices(out, node.inputs[1])
    quant, axis = table.type.quant, op.axis % table.type.rank
    if op.batch_dims:
        require(op.batch_dims == axis, "ONNX gathers only along the axis after the batch")
        coordinates = out.emit("Unsqueeze", picks, int64s([-1]))
        return out.emit("GatherND", out.real(table), coordinates, batch_dims=axis)
    if quant is None or table.data is None or "int4" in quant.dtype.name:
        return out.emit("Gather", out.real(table), picks, axis=axis)
    # Rows are picked first, or onnxruntime would dequantize the whole table on every run.
    rows = out.emit("Gather", out.codes(table), picks, axis=axis)
    if quant.axis is None and node.output.type.quant == quant:
        out.place(node.output, Placed(rows, natural(node.output)))
        return None
    if quant.axis is None:
        return out.dequantize(rows, quant, ())
    scale, zero_point = quant.along(table.type.dims)

    def picked(vector: np.ndarray) -> Any:
        if quant.axis == axis:
            return out.emit("Gather", vector, picks, axis=axis)
        shape: Any = with_dim(vector.shape, axis, *[1] * node.inputs[1].type.rank)
        return vector.reshape(shape)

    steps = out.emit("Cast", rows, to=code_of("float32"))
    if zero_point.any():
        steps = out.emit("Sub", steps, picked(zero_point.astype(np.float32)))
    return out.emit("Mul", steps, picked(scale))


@writes(GatherElements)
def _gather_elements(out: Placement, node: Node, op: GatherElements) -> str:
    x, picks = node.inputs
    return out.emit("GatherElements", out.real(x), indices(out, picks), axis=op.axis)


@writes(GatherND)
def _gather_nd(out: Placement, node: Node, op: GatherND) -> str:
    x, picks = node.inputs
    return out.emit("GatherND", out.real(x), indices(out, picks), batch_dims=op.batch_dims)


@writes(ScatterElements, ScatterND)
def _scatter(out: Placement, node: Node, op: ScatterElements | ScatterND) -> str:
    require(op.reduction != "mean", "it has no reduction by mean")
    x, places, updates = node.inputs
    axis = op.axis if isinstance(op, ScatterElements) else None
    operands = (out.real(x), indices(out, places), out.real(updates))
    return out.emit(op.name, *operands, axis=axis, reduction=op.reduction)


@writes(NonZero)
def _non_zero(out: Placement, node: Node, op: NonZero) -> str:
    return out.emit("NonZero", out.real(node.inputs[0]))


@writes(SelectBoxes)
def _select_boxes(out: Placement, node: Node, op: SelectBoxes) -> str:
    return out.emit("NonMaxSuppression", *map(out.real, node.inputs), center_point_box=op.centered)
