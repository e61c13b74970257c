"""Removing and merging operators that only move data."""

from collections.abc import Sequence

import numpy as np

from quantref.graph import UNKNOWN, Dim, Node, Shape, Value, apply, constant
from quantref.ops.indexing import Slice
from quantref.ops.movement import (
    BroadcastTo,
    Concatenate,
    Dropout,
    Identity,
    Reshape,
    Tile,
    Transpose,
    View,
)
from quantref.ops.padding import Pad
from quantref.ops.unary import Cast
from quantref.passes.engine import Match, rule

Perm = tuple[int, ...]


def has_one_scale(*values: Value) -> bool:
    """Whether none of the values is quantized along an axis."""
    return all(value.type.quant is None or value.type.quant.axis is None for value in values)


def only_moves(node: Node) -> bool:
    """Whether the node's output has the element type of its first input, with one scale."""
    x, y = node.inputs[0].type, node.output.type
    return x.dtype == y.dtype and x.quant == y.quant and has_one_scale(node.output)


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def transposed(x: Value, perm: Perm) -> Value:
    """x with its axes permuted, by as little as it takes: one Transpose, or none."""
    source = x.producer
    if source is not None and isinstance(source.op, Transpose) and only_moves(source):
        x, perm = source.inputs[0], tuple(source.op.perm[axis] for axis in perm)
    if perm == tuple(range(len(perm))):
        return x
    moved = apply(Transpose(perm), x)
    return moved if x.data is None else constant(x.data.transpose(perm), moved.type.quant)


def reshaped(x: Value, shape: Shape) -> Value | None:
    """x with this shape of the same size; None if a Reshape cannot name its dimensions."""
    if UNKNOWN not in shape and shape == x.type.shape:
        return x
    named: list[Dim] = [dim if isinstance(dim, int) else -1 for dim in shape]
    if named.count(-1) > 1 or (-1 in named and 0 in named):
        return None
    return apply(Reshape(tuple(named)), x)


@rule(Match((Identity, Dropout)))
def remove_identity(node: Node) -> Value | None:
    [x] = node.inputs
    return x if x.type.quant == node.output.type.quant else None


@rule(Match((View, BroadcastTo, Tile, Cast, Concatenate, Pad, Slice)))
def remove_unchanged_shape(node: Node) -> Value | None:
    x, op = node.inputs[0], node.op
    if x.type != node.output.type or not x.type.is_static:
        return None
    if isinstance(op, Pad) and np.any(op.pads):
        return None
    if isinstance(op, Slice) and min(op.steps or [1]) < 0:
        return None
    return x


@rule(Match(View, Match(View, shared=True)))
def merge_views(outer: Node, inner: Node) -> Value | None:
    # With a symbolic size, merging would drop the check that the inner view makes on it.
    if only_moves(outer) and only_moves(inner) and inner.inputs[0].type.is_static:
        return reshaped(inner.inputs[0], outer.output.type.shape)
    return None


@rule(Match(Transpose, Match(Transpose, shared=True)))
def merge_transposes(outer: Node, inner: Node) -> Value | None:
    assert isinstance(outer.op, Transpose)
    both_move = only_moves(outer) and only_moves(inner)
    return transposed(inner.output, outer.op.perm) if both_move else None


@rule(Match(Transpose))
def transpose_to_view(node: Node) -> Value | None:
    """Moving only dimensions of 1 leaves every element in its place."""
    assert isinstance(node.op, Transpose)
    [x] = node.inputs
    order = [axis for axis in node.op.perm if x.type.shape[axis] != 1]
    is_view = only_moves(node) and order == sorted(order)
    return reshaped(x, node.output.type.shape) if is_view else None
