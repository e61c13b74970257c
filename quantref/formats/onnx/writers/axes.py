"""Operators that reduce, scan or normalize along axes, in whichever layout their input has."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quantref.formats.onnx.emitter import int64s
from quantref.formats.onnx.names import REDUCTIONS
from quantref.formats.onnx.placement import Layout, Placed, Placement, natural, writes
from quantref.formats.onnx.writers.nodes import number
from quantref.graph import Node, Value
from quantref.ops import normalization, reductions

_REDUCTIONS = {kind: name for name, kind in REDUCTIONS.items()} | {
    reductions.ReduceAll: "ReduceMin",
    reductions.ReduceAny: "ReduceMax",
}
_INT64 = np.dtype(np.int64)


def _along(out: Placement, x: Value, *axes: int) -> tuple[str, Layout, list[int]]:
    """x as it lies in the file, its layout, and where `axes` are in that."""
    layout = out.layout(x)
    return out.real(x, layout), layout, sorted({layout.index(axis % len(layout)) for axis in axes})


def _without(layout: Layout, places: Sequence[int]) -> Layout:
    kept = [axis for place, axis in enumerate(layout) if place not in places]
    return tuple(sorted(kept).index(axis) for axis in kept)


def _channels_second(x: Value, axis: int) -> Layout:
    others = [each for each in natural(x) if each != axis % x.type.rank]
    return (*others[:1], axis % x.type.rank, *others[1:])


@writes(*_REDUCTIONS)
def _reduce(out: Placement, node: Node, op: reductions.Reduction) -> Placed:
    x, layout, axes = _along(out, node.inputs[0], *op.axes)
    if not axes:
        return Placed(x, layout)
    # onnxruntime has an integer kernel for the pooling, and none for ReduceMean.
    is_pooling = isinstance(op, reductions.Mean) and (op.pooling or node.output.type.quant)
    if is_pooling and axes == list(range(2, len(layout))):
        y = out.emit("GlobalAveragePool", x)
        if not op.keep_dims and (quant := node.output.type.quant) is not None:
            y = out.dequantize(out.quantize(y, quant, ()), quant, ())
        y = y if op.keep_dims else out.emit("Flatten", y)
    else:
        y = out.emit(_REDUCTIONS[type(op)], x, int64s(axes), keepdims=op.keep_dims)
    return Placed(y, layout if op.keep_dims else _without(layout, axes))


@writes(reductions.ArgMax, reductions.ArgMin)
def _arg_extreme(out: Placement, node: Node, op: reductions.ArgExtreme) -> Placed:
    x, layout, axes = _along(out, node.inputs[0], op.axis)
    y = out.emit(op.name, x, axis=axes[0], keepdims=op.keep_dims, select_last_index=op.last)
    y = out.cast(y, _INT64, node.output.type.dtype)
    return Placed(y, layout if op.keep_dims else _without(layout, axes))


@writes(reductions.TopK)
def _top_k(out: Placement, node: Node, op: reductions.TopK) -> list[Any]:
    x, layout, [axis] = _along(out, node.inputs[0], op.axis)
    values, order = out.emit.several(2, "TopK", x, int64s([op.k]), axis=axis, largest=op.largest)
    return [Placed(values, layout), Placed(out.cast(order, _INT64, np.dtype(op.dtype)), layout)]


@writes(reductions.CumSum)
def _cum_sum(out: Placement, node: Node, op: reductions.CumSum) -> Placed:
    x, layout, [axis] = _along(out, node.inputs[0], op.axis)
    y = out.emit("CumSum", x, np.int64(axis), exclusive=op.exclusive, reverse=op.reverse)
    return Placed(y, layout)


@writes(normalization.Softmax, normalization.LogSoftmax)
def _softmax(out: Placement, node: Node, op: normalization.Softmax) -> Placed:
    x, layout, [axis] = _along(out, node.inputs[0], op.axis)
    if op.beta != 1:
        x = out.emit("Mul", x, number(node.output, op.beta))
    return Placed(out.emit(op.name, x, axis=axis), layout)


@writes(normalization.L2Normalize)
def _l2_normalize(out: Placement, node: Node, op: normalization.L2Normalize) -> Placed:
    x, layout, axes = _along(out, node.inputs[0], op.axis)
    norm = out.emit("Max", out.emit("ReduceL2", x, int64s(axes)), number(node.output, op.epsilon))
    return Placed(out.emit("Div", x, norm), layout)


@writes(normalization.LocalResponseNorm)
def _lrn(out: Placement, node: Node, op: normalization.LocalResponseNorm) -> Placed:
    layout = _channels_second(node.inputs[0], op.axis)
    factors = {"alpha": float(op.alpha * op.size), "beta": float(op.beta), "bias": float(op.bias)}
    x = out.real(node.inputs[0], layout)
    # onnxruntime takes only a rank of 4.
    added = int64s([0, 2, 3] if len(layout) == 1 else range(len(layout), 4))
    x = out.emit("Unsqueeze", x, added) if added.size else x
    y = out.emit("LRN", x, size=op.size, **factors)
    return Placed(out.emit("Squeeze", y, added) if added.size else y, layout)


@writes(normalization.BatchNorm)
def _batch_norm(out: Placement, node: Node, op: normalization.BatchNorm) -> list[Any]:
    layout = _channels_second(node.inputs[0], op.axis)
    gamma, beta, mean, variance = (out.real(value) for value in node.inputs[1:])

    def filled(scalar: float) -> str:
        return out.emit("Expand", number(node.output, scalar), out.emit("Shape", mean))

    affine = (gamma if op.scale else filled(1), beta if op.center else filled(0))
    x = out.real(node.inputs[0], layout)
    y = out.emit("BatchNormalization", x, *affine, mean, variance, epsilon=float(op.epsilon))
    return [Placed(y, layout), mean, variance]


@writes(normalization.LayerNorm)
def _layer_norm(out: Placement, node: Node, op: normalization.LayerNorm) -> Placed:
    source, *affine = node.inputs
    rank, first = source.type.rank, source.type.rank - len(op.axes)
    is_trailing = sorted(axis % rank for axis in op.axes) == list(range(first, rank))
    shape = source.type.shape[first:]
    has_full_scale = affine and all(value.type.shape == shape for value in affine)
    if op.center and op.axes and is_trailing and has_full_scale:
        operands = map(out.real, node.inputs)
        y = out.emit("LayerNormalization", *operands, axis=first - rank, epsilon=float(op.epsilon))
        return Placed(y, natural(source))
    x, layout, axes = _along(out, source, *op.axes)
    if op.center:
        x = out.emit("Sub", x, out.emit("ReduceMean", x, int64s(axes)))
    variance = out.emit("ReduceMean", out.emit("Pow", x, number(source, 2)), int64s(axes))
    y = out.emit("Div", x, out.emit("Sqrt", out.emit("Add", variance, number(source, op.epsilon))))
    for kind, value in zip(("Mul", "Add"), affine, strict=False):
        y = out.emit(kind, y, out.real(value, layout))
    return Placed(y, layout)
