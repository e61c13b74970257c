"""Operators that become builtins once data is moved before or after them."""

from dataclasses import replace
from typing import Any

import numpy as np

from quantref.arithmetic import quantize
from quantref.formats.tflite.builtins.slices import END
from quantref.formats.tflite.fields import FUSED_ACTIVATIONS
from quantref.formats.tflite.lowering.rules import Rules, redone
from quantref.formats.tflite.mapping import computed, integers
from quantref.graph import UNKNOWN, Node, Operator, Value, apply, constant, make_node
from quantref.graph.dims import normalize_axes
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.binary import ActivatedBinary, Binary, Equal, Maximum, Minimum
from quantref.ops.blocks import DepthToSpace
from quantref.ops.codes import Reinterpret
from quantref.ops.declaration import frozen
from quantref.ops.dynamic import Composite, Late, Range, ShapeOf, split_late
from quantref.ops.indexing import Gather, Select, Slice
from quantref.ops.movement import BroadcastTo, Concatenate, ExpandDims, Reshape, Transpose, View
from quantref.ops.normalization import AlongAxis
from quantref.ops.padding import Pad
from quantref.ops.pooling import Pool2D
from quantref.ops.products import Dense, MatMul, Product
from quantref.ops.reductions import ArgExtreme, Reduction, TopK
from quantref.ops.unary import Activate, Cast, Quantize, Unary
from quantref.passes.engine import Replacement

REARRANGEMENTS = Rules()


@REARRANGEMENTS.on(Operator)
def _rescale_first(node: Node, op: Operator, *inputs: Value) -> Replacement:
    """Builtins that move data copy codes, so their inputs need the output's scale."""
    quant = node.output.type.quant
    if not op.moves_data or isinstance(op, Reinterpret) or quant is None:
        return None
    if all(value.type.quant in (None, quant) for value in inputs) or quant.axis is not None:
        return None
    rescaled = [
        value if value.type.quant in (None, quant) else apply(Quantize(), value, quant=quant)
        for value in inputs
    ]
    return make_node(op, rescaled).outputs


@REARRANGEMENTS.on(Product, ActivatedBinary, Pool2D)
def _clamp_afterwards(node: Node, op: Any, *inputs: Value) -> Replacement:
    if op.activation in FUSED_ACTIVATIONS.values() or op.activation.slope != 1:
        return None
    return apply(Activate(op.activation), redone(node, replace(op, activation=LINEAR), *inputs))


@REARRANGEMENTS.on(Activate)
def _clamp(node: Node, op: Activate, x: Value) -> Replacement:
    activation: Activation = op.activation
    quant = node.output.type.quant
    if activation.slope != 1 or x.type.quant != quant:
        return None
    for limiter, limit in ((Maximum(), activation.low), (Minimum(), activation.high)):
        if np.isfinite(limit):
            stored = np.array(limit, x.type.dtype) if quant is None else quantize(limit, quant)
            x = apply(limiter, x, constant(stored, quant))
    return x


@REARRANGEMENTS.on(MatMul)
def _as_dense(node: Node, op: MatMul, x: Value, w: Value, *bias: Value) -> Replacement:
    if w.data is None or w.type.rank != 2 or op.transpose_a:
        return None
    weights = w if op.transpose_b else computed(Transpose((1, 0)), w)
    return redone(node, Dense(op.activation), x, weights, *bias)


def _swap_with_last(x: Value, axis: int) -> Transpose:
    perm = list(range(x.type.rank))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return Transpose(tuple(perm))


@REARRANGEMENTS.on(AlongAxis, TopK)
def _along_last_axis(node: Node, op: Any, x: Value) -> Replacement:
    if op.axis == -1:
        return None
    quants = [node.output.type.quant]
    if op.axis == x.type.rank - 1:
        return make_node(replace(op, axis=-1), [x], quants=quants).outputs
    swap = _swap_with_last(x, op.axis)
    results = make_node(replace(op, axis=-1), [apply(swap, x)], quants=quants).outputs
    return [apply(swap, result) for result in results]


@REARRANGEMENTS.on(TopK)
def _narrow_top_indices(node: Node, op: TopK, x: Value) -> Replacement:
    if op.dtype == "int32":
        return None
    values, indices = make_node(replace(op, dtype="int32"), [x]).outputs
    return values, apply(Cast(op.dtype), indices)


@REARRANGEMENTS.on(ArgExtreme)
def _restore_axis(node: Node, op: ArgExtreme, x: Value) -> Replacement:
    if not op.keep_dims:
        return None
    return apply(ExpandDims((op.axis,)), apply(replace(op, keep_dims=False), x))


@REARRANGEMENTS.on(DepthToSpace)
def _reorder_channels(node: Node, op: DepthToSpace, x: Value) -> Replacement:
    channels = x.type.shape[3]
    if op.order != "crd" or not isinstance(channels, int):
        return None
    order = np.arange(channels).reshape(-1, op.block**2).T.ravel()
    return apply(DepthToSpace(op.block), apply(Gather(3), x, integers(order)))


@REARRANGEMENTS.on(Pad)
def _crop_then_pad(node: Node, op: Pad, x: Value, *fill: Value) -> Replacement:
    if min(map(min, op.pads), default=0) >= 0:
        return None
    starts = tuple(max(-before, 0) for before, _ in op.pads)
    stops = tuple(min(after, 0) or None for _, after in op.pads)
    pads = tuple((max(before, 0), max(after, 0)) for before, after in op.pads)
    return apply(replace(op, pads=pads), apply(Slice(starts, stops), x), *fill)


@REARRANGEMENTS.on(Pad)
def _gather_edges(node: Node, op: Pad, x: Value, *fill: Value) -> Replacement:
    if op.mode not in ("edge", "wrap"):
        return None
    for axis, (length, pads) in enumerate(zip(x.type.shape, op.pads, strict=True)):
        if any(pads):
            if not isinstance(length, int):
                return None
            x = apply(Gather(axis), x, integers(np.pad(np.arange(length), pads, op.mode)))
    return x


@REARRANGEMENTS.on(Binary, Unary, Reduction)
def _widen_integers(node: Node, op: Operator, *inputs: Value) -> Replacement:
    """Few builtins take narrow plain integers. In int32 their low bits come out the same."""
    kinds = [value.type for value in (*inputs, node.output)]
    is_narrow = all(kind.dtype.kind in "iu" and kind.dtype.itemsize < 4 for kind in kinds[:-1])
    if not is_narrow or isinstance(op, Cast) or any(kind.quant for kind in kinds):
        return None
    wide = apply(op, *(computed(Cast("int32"), value) for value in inputs))
    return wide if wide.type.dtype == kinds[-1].dtype else apply(Cast(kinds[-1].dtype.name), wide)


def _shape_of(x: Value) -> Value:
    return computed(ShapeOf("int32"), x)


@REARRANGEMENTS.on(View, BroadcastTo)
def _shape_at_run_time(node: Node, op: Any, x: Value) -> Replacement:
    """Symbolic dimensions are read from the input's shape. A reshape may leave one to be found."""
    shape, own = node.output.type.shape, x.type.shape
    if node.output.type.is_static:
        return None
    if isinstance(op, ExpandDims):
        kept = iter(range(x.type.rank))
        added = normalize_axes(op.axes, len(shape))
        sources = [None if axis in added else next(kept) for axis in range(len(shape))]
    else:
        sources = [own.index(dim) if dim in own and dim != UNKNOWN else None for dim in shape]
    lengths, missing = _shape_of(x), 0
    parts = []
    for dim, source in zip(shape, sources, strict=True):
        if isinstance(dim, int) or source is None:
            missing += not isinstance(dim, int)
            parts.append(integers([dim if isinstance(dim, int) else -1]))
        else:
            parts.append(apply(Slice((source,), (source + 1,)), lengths))
    if missing > isinstance(op, View):
        return None
    inner = Reshape((-1,)) if isinstance(op, View) else BroadcastTo((1,))
    return apply(Late(inner, ("shape",), (shape,)), x, apply(Concatenate(), *parts))


def _late(node: Node, op: Operator, operands: Any, attributes: dict[str, Value]) -> Replacement:
    shapes = tuple(value.type.shape for value in node.outputs)
    quants = [value.type.quant for value in node.outputs]
    late = Late(op, tuple(attributes), shapes)
    return make_node(late, [*operands, *attributes.values()], quants=quants).outputs


@REARRANGEMENTS.on(Late)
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


@REARRANGEMENTS.on(Late)
def _copy_dimensions(node: Node, *_: Any) -> Replacement:
    op, operands, late = split_late(node)
    if not isinstance(op, Reshape) or not op.copy_zeros:
        return None
    [x], shape = operands, late["shape"]
    copied = np.minimum(np.arange(node.output.type.rank), x.type.rank - 1)
    own = computed(Gather(), _shape_of(x), integers(copied))
    shape = apply(Select(), apply(Equal(), shape, integers(0)), own, shape)
    return _late(node, replace(op, copy_zeros=False), operands, {"shape": shape})


@REARRANGEMENTS.on(Late)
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
