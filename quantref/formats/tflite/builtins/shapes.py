"""Builtins that make, reshape, join, split and pad tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tflite import MirrorPadMode

from quantref.errors import require
from quantref.formats.tflite.fields import choice, dtype_option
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
    writes,
)
from quantref.formats.tflite.tensors import read_quant
from quantref.graph import Node, Value, apply, constant, make_node
from quantref.graph.dims import normalize_axis
from quantref.ops.codes import Reinterpret
from quantref.ops.dynamic import Range, ShapeOf, split_late
from quantref.ops.movement import (
    BroadcastTo,
    Concatenate,
    Dropout,
    ExpandDims,
    Flatten,
    Identity,
    Reshape,
    Split,
    Squeeze,
    Tile,
    Transpose,
)
from quantref.ops.padding import Pad, real_zero


def _length(vector: Value) -> int | None:
    """The rank that a tensor holding a shape gives."""
    return vector.type.dims[0] if vector.type.rank == 1 and vector.type.is_static else None


def _axis(value: Value) -> int:
    require(known(value).size == 1, f"'{value.name}' must hold one axis")
    return known(value).item()


@reads("RESHAPE", "ReshapeOptions", optional=[1])
def _read_reshape(call: Call, x: Value, shape: Value | None = None) -> Results:
    if shape is not None and shape.type.rank == 1 and shape.type.dtype == np.int32:
        return call.apply(Reshape((-1,)), x, rank=_length(shape), shape=shape)
    stored = call.options["NewShape"]
    dims = () if stored is None else tuple(stored.tolist())
    # Old converters spell a scalar as [0].
    return call.apply(Reshape(() if dims == (0,) else dims), x)


@writes(Reshape, late=True)
def _write_given_shape(node: Node) -> Written:
    op, [x], late = split_late(node)
    expressible(not op.copy_zeros, "RESHAPE that copies dimensions")
    return Written("RESHAPE", [x, operand(op, late, "shape")])


@writes(Reshape, Flatten, Squeeze, ExpandDims, Identity, Dropout, Reinterpret)
def _write_view(node: Node) -> Written:
    dims = [dim if isinstance(dim, int) else -1 for dim in node.output.type.shape]
    expressible(dims.count(-1) <= 1, "RESHAPE to several symbolic dimensions")
    return Written("RESHAPE", [node.inputs[0], integers(dims)])


@reads("SQUEEZE", "SqueezeOptions")
def _read_squeeze(call: Call, x: Value) -> Results:
    axes = call.options["SqueezeDims"]
    return call.apply(Squeeze(None if axes is None else tuple(sorted(set(axes.tolist())))), x)


@reads("EXPAND_DIMS")
def _read_expand_dims(call: Call, x: Value, axis: Value) -> Results:
    return call.apply(ExpandDims((0,)), x, rank=x.type.rank + 1, axes=axis)


@writes(ExpandDims, late=True)
def _write_expand_dims(node: Node) -> Written:
    op, [x], late = split_late(node)
    expressible(node.output.type.rank == x.type.rank + 1, "EXPAND_DIMS of several axes")
    return Written("EXPAND_DIMS", [x, operand(op, late, "axes")])


@reads("TRANSPOSE")
def _read_transpose(call: Call, x: Value, perm: Value) -> Results:
    if perm.data is not None:
        perm = constant(np.where(known(perm) < 0, known(perm) + x.type.rank, known(perm)))
    return call.apply(Transpose((0,)), x, rank=x.type.rank, perm=perm)


@writes(Transpose, late=True)
def _write_transpose(node: Node) -> Written:
    op, [x], late = split_late(node)
    return Written("TRANSPOSE", [x, operand(op, late, "perm")])


@reads("CONCATENATION", "ConcatenationOptions")
def _read_concatenation(call: Call, first: Value, *others: Value) -> Results:
    require(not call.options["FusedActivationFunction"], "a fused activation is not supported")
    return call.apply(Concatenate(call.options["Axis"]), first, *others)


@writes(Concatenate)
def _write_concatenation(node: Node) -> Written:
    op: Any = node.op
    return Written("CONCATENATION", node.inputs, {"Axis": op.axis})


@reads("PACK", "PackOptions")
def _read_pack(call: Call, first: Value, *others: Value) -> Results:
    axis = call.options["Axis"]
    parts = [apply(ExpandDims((axis,)), part) for part in (first, *others)]
    return call.apply(Concatenate(axis), *parts)


@reads("UNPACK", "UnpackOptions")
def _read_unpack(call: Call, x: Value) -> Results:
    axis = call.options["Axis"]
    parts = make_node(Split((1,) * len(call.outputs), axis), [x]).outputs
    return [
        reinterpreted(apply(Squeeze((axis,)), part), read_quant(tensor))
        for part, tensor in zip(parts, call.outputs, strict=True)
    ]


@reads("SPLIT", "SplitOptions")
def _read_split(call: Call, axis: Value, x: Value) -> Results:
    length = x.type.shape[normalize_axis(_axis(axis), x.type.rank)]
    count = len(call.outputs)
    require(not isinstance(length, int) or length % count == 0, "the parts would be unequal")
    return call.apply(Split(count, _axis(axis)), x)


@reads("SPLIT_V", "SplitVOptions")
def _read_split_sizes(call: Call, x: Value, sizes: Value, axis: Value) -> Results:
    return call.apply(Split((-1,), _axis(axis)), x, rank=x.type.rank, sizes=sizes)


@writes(Split, late=True)
def _write_split(node: Node) -> Written:
    op, [x], late = split_late(node)
    options = {"NumSplits": len(node.outputs)}
    axis = operand(op, late, "axis")
    lengths = [v.type.shape[normalize_axis(op.axis, v.type.rank)] for v in node.outputs]
    if not late and len(set(lengths)) == 1:
        return Written("SPLIT", [axis, x], options)
    sizes = integers(lengths) if isinstance(op.sizes, int) else operand(op, late, "sizes")
    return Written("SPLIT_V", [x, sizes, axis], options)


def zero_fill(x: Value) -> list[Value]:
    """The operand that makes an operator pad with real zero, if it needs one."""
    return [] if x.type.quant is None else [real_zero(x.type)]


def is_zero_fill(x: Value, fill: Sequence[Value]) -> bool:
    return not fill or (fill[0].data is not None and fill[0].data == real_zero(x.type).data)


_ANY_PADS = Pad(((0, 0),))


@reads("PAD")
@reads("PADV2", optional=[2])
def _read_pad(call: Call, x: Value, pads: Value, fill: Value | None = None) -> Results:
    fills = zero_fill(x) if fill is None else [fill]
    return call.apply(_ANY_PADS, x, *fills, rank=x.type.rank, pads=pads)


@writes(Pad, late=True)
def _write_pad(node: Node) -> Written:
    op, (x, *fill), late = split_late(node)
    expressible(op.mode == "constant", f"{op.mode} padding")
    pads = operand(op, late, "pads")
    return (
        Written("PAD", [x, pads]) if is_zero_fill(x, fill) else Written("PADV2", [x, pads, *fill])
    )


_MIRROR = choice("Mode", {MirrorPadMode.REFLECT: "reflect", MirrorPadMode.SYMMETRIC: "symmetric"})
builtin("MIRROR_PAD", _ANY_PADS, "MirrorPadOptions", operands=["pads"], mode=_MIRROR)
builtin("TILE", Tile((1,)), operands=["repeats"])
builtin("SHAPE", ShapeOf(), "ShapeOptions", dtype=dtype_option("OutType"))


@reads("RANK")
def _read_rank(call: Call, x: Value) -> Results:
    return constant(np.int32(x.type.rank))


@reads("BROADCAST_TO")
def _read_broadcast(call: Call, x: Value, shape: Value) -> Results:
    return call.apply(BroadcastTo((1,)), x, rank=_length(shape), shape=shape)


@reads("FILL")
def _read_fill(call: Call, shape: Value, value: Value) -> Results:
    return _read_broadcast(call, value, shape)


@reads("ZEROS_LIKE")
def _read_zeros_like(call: Call, x: Value) -> Results:
    zero = constant(np.zeros((), x.type.dtype))
    return _read_broadcast(call, zero, computed(ShapeOf("int32"), x))


@writes(BroadcastTo, late=True)
def _write_broadcast(node: Node) -> Written:
    op, [x], late = split_late(node)
    shape = operand(op, late, "shape") if late else integers(node.output.type.shape)
    return Written("FILL", [shape, x]) if x.type.rank == 0 else Written("BROADCAST_TO", [x, shape])


@reads("RANGE")
def _read_range(call: Call, start: Value, stop: Value, step: Value) -> Results:
    op = Range(0, 1, 1, call.dtype.name)
    return call.apply(op, rank=1, start=start, stop=stop, step=step)


@writes(Range, late=True)
def _write_range(node: Node) -> Written:
    op, _, late = split_late(node)
    limits = [
        late.get(name) or constant(np.array(getattr(op, name), op.dtype))
        for name in ("start", "stop", "step")
    ]
    return Written("RANGE", limits)
