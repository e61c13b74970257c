"""Softmax and the normalizations, which stay whole for speed."""

import numpy as np

from quantref.errors import require
from quantref.formats.onnx.node import OnnxNode, reads
from quantref.graph import Value
from quantref.graph.dims import normalize_axis
from quantref.ops import binary, normalization, unary
from quantref.ops.indexing import Select
from quantref.ops.movement import ExpandDims, Squeeze
from quantref.ops.reductions import Mean, ReduceMax, Sum


def trailing_axes(x: Value, axis: int) -> tuple[int, ...]:
    return tuple(range(normalize_axis(axis, x.type.rank) - x.type.rank, 0))


def _asks_for_float16(x: Value) -> bool:
    """Attention states its `softmax_precision` by a cast, and each step then rounds to that."""
    is_cast = x.producer is not None and isinstance(x.producer.op, unary.Cast)
    return is_cast and x.type.dtype == np.float16


@reads("Softmax", "LogSoftmax")
def _softmax(node: OnnxNode) -> Value:
    kind = normalization.Softmax if node.kind == "Softmax" else normalization.LogSoftmax
    x, apply = node.input(), node.build.apply
    if node.opset >= 13:
        axes: tuple[int, ...] = (node.integer("axis", -1),)
    else:
        # Older opsets take all the axes from `axis` on as one.
        merged = trailing_axes(x, node.integer("axis", 1))
        axes = tuple(axis for axis in merged if x.type.shape[axis] != 1) or (-1,)
    if len(axes) == 1 and not (node.kind == "Softmax" and _asks_for_float16(x)):
        return apply(kind(axes[0]), x)
    shifted = apply(binary.Subtract(), x, apply(ReduceMax(axes, True), x))
    powers = apply(unary.Exp(), shifted)
    total = apply(Sum(axes, True), powers)
    if node.kind == "Softmax":
        return apply(binary.Divide(), powers, total)
    return apply(binary.Subtract(), shifted, apply(unary.Log(), total))


@reads("LayerNormalization")
def _layer_norm(node: OnnxNode) -> list[Value]:
    x, apply = node.input(), node.build.apply
    axes, epsilon = trailing_axes(x, node.integer("axis", -1)), node.number("epsilon", 1e-5)
    node.ignore("stash_type")
    affine = [node.input(index) for index in (1, 2) if node.has(index)]
    y = apply(normalization.LayerNorm(axes, epsilon), x, *affine)
    if not (node.wants(1) or node.wants(2)):
        return [y]
    x = node.build.cast(x, np.float32)
    mean = apply(Mean(axes, True), x)
    variance = apply(Mean(axes, True), apply(binary.SquaredDifference(), x, mean))
    return [y, mean, apply(unary.Rsqrt(), apply(binary.Add(), variance, epsilon))]


@reads("RMSNormalization")
def _rms_norm(node: OnnxNode) -> Value:
    x, scale = node.inputs()
    node.ignore("stash_type")
    axes = trailing_axes(x, node.integer("axis", -1))
    op = normalization.LayerNorm(axes, node.number("epsilon", 1e-5), center=False)
    return node.build.cast(node.build.apply(op, x, scale), scale.type.dtype)


def _channel_norm(node: OnnxNode, axes: tuple[int, ...]) -> Value:
    """Normalize by x's own statistics over `axes`, with a scale and a bias for each channel."""
    x, apply = node.input(), node.build.apply
    spread = ExpandDims(tuple(range(1, x.type.rank - 1)))
    op = normalization.LayerNorm(axes, node.number("epsilon", 1e-5))
    return apply(op, x, apply(spread, node.input(1)), apply(spread, node.input(2)))


@reads("InstanceNormalization")
def _instance_norm(node: OnnxNode) -> Value:
    rank = node.operand(0).type.rank
    require(rank >= 3, "the input needs a spatial axis")
    return _channel_norm(node, tuple(range(2, rank)))


@reads("BatchNormalization")
def _batch_norm(node: OnnxNode) -> list[Value]:
    momentum, apply = node.number("momentum", 0.9), node.build.apply
    require(node.flag("spatial", True), "spatial=0 is not supported")
    if not node.flag("training_mode"):
        require(not any(node.wanted[1:]), "training is supported only from opset 14 on")
        return [apply(normalization.BatchNorm(1, node.number("epsilon", 1e-5)), *node.inputs())]
    # Inference models use this mode too: it is how timm standardizes weights.
    x = node.input()
    axes = (0, *range(2, x.type.rank))
    mean = apply(Mean(axes, True), x)
    variance = apply(Mean(axes, True), apply(binary.SquaredDifference(), x, mean))

    def running(index: int, current: Value) -> Value:
        kept = apply(binary.Multiply(), node.input(index), momentum)
        current = node.build.cast(apply(Squeeze(axes), current), kept.type.dtype)
        return apply(binary.Add(), kept, apply(binary.Multiply(), current, 1 - momentum))

    return [_channel_norm(node, axes), running(3, mean), running(4, variance)]


@reads("LRN")
def _lrn(node: OnnxNode) -> Value:
    size = node.integer("size")
    require(size > 0, "the size must be positive")
    bias, alpha = node.number("bias", 1.0), node.number("alpha", 1e-4) / size
    op = normalization.LocalResponseNorm(size, bias, alpha, node.number("beta", 0.75), axis=1)
    return node.build.apply(op, node.input())


@reads("LpNormalization")
def _lp_norm(node: OnnxNode) -> Value:
    x, axis, order = node.input(), node.integer("axis", -1), node.integer("p", 2)
    require(order in (1, 2), "p must be 1 or 2")
    apply = node.build.apply
    if order == 2:
        return apply(normalization.L2Normalize(axis, float(np.finfo(np.float32).tiny)), x)
    norm = apply(Sum((axis,), True), apply(unary.Abs(), x))
    divisor = apply(Select(), apply(binary.Equal(), norm, 0), node.build.scalar(1, x), norm)
    return apply(binary.Divide(), x, divisor)
