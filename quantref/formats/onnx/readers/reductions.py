"""Operators that reduce or scan axes."""

from collections.abc import Callable, Sequence

import numpy as np

from quantref.arithmetic.dtypes import compute_dtype, is_float
from quantref.formats.onnx.names import REDUCTIONS
from quantref.formats.onnx.node import NotYetKnown, OnnxNode, reads, unknown
from quantref.formats.onnx.readers.movement import axes_of
from quantref.graph import UNKNOWN, TensorType, Value
from quantref.graph.dims import with_dim
from quantref.ops import binary, reductions, unary
from quantref.ops.indexing import Select
from quantref.ops.movement import Squeeze


def _reduced_axes(node: OnnxNode) -> tuple[tuple[int, ...], bool]:
    """The axes, and whether to keep them."""
    x, keep = node.operand(0), node.flag("keepdims", True)
    skip_if_empty = node.flag("noop_with_empty_axes")
    if not node.known(1) and node.length(1):
        raise NotYetKnown([1], unknown(x, x.type.rank - (0 if keep else node.length(1))))
    axes = axes_of(node) if node.known(1) else ()
    return axes or (() if skip_if_empty else tuple(range(x.type.rank))), keep


@reads(*REDUCTIONS)
def _reduce(node: OnnxNode) -> Value:
    return node.build.apply(REDUCTIONS[node.kind](*_reduced_axes(node)), node.input())


def _through_floats(node: OnnxNode, function: Callable[[Value], Value]) -> Value:
    x = node.input()
    dtype = x.type.dtype
    real = node.build.cast(x, compute_dtype(dtype) if is_float(dtype) else np.float64)
    return node.build.cast(function(real), dtype)


# onnx has function bodies for these only from opset 18 on.
_AROUND_SUM = {
    "ReduceL1": (unary.Abs(), None),
    "ReduceL2": (unary.Square(), unary.Sqrt()),
    "ReduceLogSum": (None, unary.Log()),
    "ReduceSumSquare": (unary.Square(), None),
}


@reads(*_AROUND_SUM)
def _reduce_around_sum(node: OnnxNode) -> Value:
    before, after = _AROUND_SUM[node.kind]
    summing, apply = reductions.Sum(*_reduced_axes(node)), node.build.apply

    def total(x: Value) -> Value:
        return apply(summing, x if before is None else apply(before, x))

    if after is None:
        return total(node.input())
    return _through_floats(node, lambda x: apply(after, total(x)))


@reads("ReduceLogSumExp")
def _reduce_log_sum_exp(node: OnnxNode) -> Value:
    axes, keep = _reduced_axes(node)
    apply = node.build.apply

    def shifted_by_maximum(x: Value) -> Value:
        peak = apply(reductions.ReduceMax(axes, True), x)
        zero = node.build.scalar(0, peak)
        peak = apply(Select(), apply(unary.IsInf(), peak), zero, peak)
        powers = apply(unary.Exp(), apply(binary.Subtract(), x, peak))
        y = apply(binary.Add(), apply(unary.Log(), apply(reductions.Sum(axes, True), powers)), peak)
        return y if keep else apply(Squeeze(axes), y)

    return _through_floats(node, shifted_by_maximum)


@reads("ArgMax", "ArgMin")
def _arg_extreme(node: OnnxNode) -> Value:
    kind = reductions.ArgMax if node.kind == "ArgMax" else reductions.ArgMin
    keep, last = node.flag("keepdims", True), node.flag("select_last_index")
    return node.build.apply(kind(node.integer("axis", 0), keep, last=last), node.input())


@reads("TopK")
def _top_k(node: OnnxNode) -> Sequence[Value]:
    x, axis = node.input(), node.integer("axis", -1)
    node.ignore("sorted")
    if not node.known(1):
        shape = with_dim(x.type.shape, axis, UNKNOWN)
        raise NotYetKnown([1], TensorType(shape, x.type.dtype), TensorType(shape, np.int64))
    count = node.scalar(1) if node.has(1) else node.integer("k")
    return node.build.apply_all(reductions.TopK(count, axis, node.flag("largest", True)), x)


@reads("CumSum")
def _cum_sum(node: OnnxNode) -> Value:
    if not node.known(1):
        raise NotYetKnown([1], node.input().type)
    op = reductions.CumSum(node.scalar(1), node.flag("exclusive"), node.flag("reverse"))
    return node.build.apply(op, node.input())
