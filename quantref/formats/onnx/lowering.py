"""Restating what ONNX cannot say directly, or what onnxruntime would not fuse, in simpler nodes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from quantref.arithmetic import Quantizing, QuantParams, dequantize, quantize
from quantref.arithmetic.dtypes import integer_range
from quantref.errors import QuantrefError
from quantref.graph import Graph, Node, Value, apply, constant, make_node
from quantref.ops.activation import LINEAR
from quantref.ops.blocks import BatchToSpace, SpaceToBatch
from quantref.ops.codes import Reinterpret
from quantref.ops.indexing import Gather
from quantref.ops.movement import Flatten, Reshape, Transpose, View
from quantref.ops.padding import Pad, real_zero
from quantref.ops.products import Dense, Product
from quantref.ops.unary import Activate, Dequantize, Quantize
from quantref.ops.window import Pair
from quantref.passes.engine import transform


def lower(graph: Graph) -> Graph:
    def restate(_: Node, node: Node) -> Value | None:
        return _stored_weights(node) or _rearrangement(node) or _quantized_node(node)

    return transform(graph, restate)


def _rearrangement(node: Node) -> Value | None:
    op, quant = node.op, node.output.type.quant
    if isinstance(op, SpaceToBatch):
        y = _space_to_batch(op, *node.inputs)
    elif isinstance(op, BatchToSpace):
        y = _batch_to_space(op, *node.inputs)
    elif isinstance(op, Pad) and op.mode == "symmetric":
        y = _mirrored(op, node.inputs[0])
    else:
        return None
    return y if y.type.quant == quant else apply(Quantize(), y, quant=quant)


def _padded(x: Value, edges: Sequence[Pair], *fill: Value) -> Value:
    """x with these amounts added to the axes after the batch."""
    pads = ((0, 0), *edges, *[(0, 0)] * (x.type.rank - 1 - len(edges)))
    return apply(Pad(pads, "constant" if fill else "edge"), x, *fill) if np.any(edges) else x


def _space_to_batch(op: SpaceToBatch, x: Value, fill: Value | None = None) -> Value:
    x, count = _padded(x, op.pads, fill or real_zero(x.type)), len(op.block)
    batch, *dims = x.type.shape
    size, rest = [dim // block for dim, block in zip(dims, op.block, strict=False)], dims[count:]
    x = apply(Reshape((batch, *chain(*zip(size, op.block, strict=True)), *rest)), x)
    end = 2 * count + 1
    order = (*range(2, end, 2), 0, *range(1, end, 2), *range(end, x.type.rank))
    return apply(Reshape((batch * math.prod(op.block), *size, *rest)), apply(Transpose(order), x))


def _batch_to_space(op: BatchToSpace, x: Value) -> Value:
    (_, *dims), count = x.type.shape, len(op.block)
    x = apply(Reshape((*op.block, -1, *dims)), x)
    pairs = ((count + 1 + axis, axis) for axis in range(count))
    x = apply(Transpose((count, *chain(*pairs), *range(2 * count + 1, x.type.rank))), x)
    size = (dim * block for dim, block in zip(dims, op.block, strict=False))
    x = apply(Reshape((-1, *size, *dims[count:])), x)
    return _padded(x, [(-before, -after) for before, after in op.crops])


def _mirrored(op: Pad, x: Value) -> Value:
    for axis, (length, pair) in enumerate(zip(x.type.shape, op.pads, strict=True)):
        if any(pair):
            if not isinstance(length, int):
                raise QuantrefError("ONNX can pad symmetrically only an axis of fixed length")
            x = apply(Gather(axis), x, constant(Pad((pair,), op.mode).compute(np.arange(length))))
    return x


def _stored_weights(node: Node) -> Value | None:
    """Constants are stored as their users need them, so that no node stands between the two."""
    op, quant = node.op, node.output.type.quant
    if not isinstance(op, Transpose | View | Quantize | Reinterpret):
        return None
    if not node.output.type.is_static:
        return None
    x = node.inputs[0]
    if x.data is not None and isinstance(op, Quantize):
        real = x.data if x.type.quant is None else dequantize(x.data, x.type.quant)
        return constant(quantize(real, node.output.type.params, Quantizing.EVEN), quant)
    if x.data is not None:
        kept = isinstance(op, Reinterpret) or op.infer(x.type) == node.output.type
        is_codes = kept and x.type.dtype == node.output.type.dtype
        return constant(op.compute(x.data), quant) if is_codes else None
    source = x.producer
    if source and isinstance(source.op, Dequantize) and isinstance(op, Transpose):
        codes = source.inputs[0]
        if codes.data is not None:
            return apply(source.op, constant(op.compute(codes.data), op.infer(codes.type).quant))
    return None


def _quantized_node(node: Node) -> Value | None:
    op: Any = node.op
    quant = node.output.type.quant
    if quant is None or isinstance(op, Activate) or not hasattr(op, "activation"):
        return None
    inputs = list(node.inputs)
    if isinstance(op, Product) and len(inputs) == 3:
        inputs[2] = _dequantizable_bias(*inputs)
    # Clamping after rounding gives the same codes, and leaves the pattern that is fused.
    clamp = op.activation if op.activation.slope == 1 else LINEAR
    op = op if clamp == LINEAR else replace(op, activation=LINEAR)
    x, *others = inputs
    if isinstance(op, Dense) and len(inputs) == 3 and x.type.rank != 2:
        # Only Gemm adds a bias to the accumulators, and it takes a matrix.
        rows = _named(node, op, apply(Flatten(x.type.rank - 1), x), *others)
        y = apply(Reshape(node.output.type.shape), rows)
    else:
        y = _named(node, op, *inputs)
    limits = quantize([clamp.low, clamp.high], quant, Quantizing.EVEN) if quant.axis is None else ()
    if clamp == LINEAR or tuple(limits) == integer_range(quant.dtype):
        return y
    return apply(Activate(clamp), y)


def _named(original: Node, op: Any, *inputs: Value) -> Value:
    return make_node(op, inputs, quants=[original.output.type.quant], name=original.name).output


def _dequantizable_bias(x: Value, w: Value, bias: Value) -> Value:
    """DequantizeLinear needs a scale, and takes no more than 32 bits."""
    if bias.data is None or bias.type.dtype.kind != "i" or not (x.type.quant and w.type.quant):
        return bias
    if bias.type.quant is not None and bias.type.dtype == np.int32:
        return bias
    scale = (bias.type.quant or QuantParams(x.type.quant.scale * w.type.quant.scale, axis=0)).scale
    narrow = bias.data.astype(np.int32)
    if np.array_equal(narrow, bias.data):
        return constant(narrow, QuantParams(scale, 0, np.int32, axis=0), bias.name)
    return constant((bias.data * scale).astype(np.float32), name=bias.name)
