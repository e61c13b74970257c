"""Operators that become builtins once data is moved before or after them."""

from dataclasses import replace
from typing import Any

import numpy as np

from quantref.arithmetic import quantize
from quantref.formats.tflite.fields import FUSED_ACTIVATIONS
from quantref.formats.tflite.lowering.rules import Rules, redone
from quantref.formats.tflite.mapping import computed, integers
from quantref.graph import Node, Operator, Value, apply, constant, make_node
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.binary import ActivatedBinary, Binary, Maximum, Minimum
from quantref.ops.blocks import DepthToSpace
from quantref.ops.codes import Reinterpret
from quantref.ops.indexing import Gather, Slice
from quantref.ops.movement import ExpandDims, Transpose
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
