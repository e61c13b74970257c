"""Matrix products take over the transposes of their operands, or become dense layers."""

from dataclasses import replace
from typing import Any

from quantref.arithmetic.dtypes import is_float
from quantref.graph import Node, Value, constant
from quantref.ops.binary import Divide, Multiply
from quantref.ops.movement import Transpose, View
from quantref.ops.products import Dense, MatMul
from quantref.passes.engine import Match, RewriteRule, rule
from quantref.passes.nodes import rebuilt, scalar
from quantref.passes.views import Perm, has_one_scale, inverse, only_moves, reshaped, transposed


@rule(Match(MatMul))
def matmul_to_dense(node: Node) -> Value | None:
    """Only in float: runtimes round the two differently on integers."""
    assert isinstance(node.op, MatMul)
    x, w, *bias = node.inputs
    is_real = all(is_float(value.type.dtype) for value in (*node.inputs, node.output))
    if w.data is None or w.type.rank != 2 or node.op.transpose_a or not is_real:
        return None
    weights = w if node.op.transpose_b else replace(constant(w.data.T), name=w.name)
    return rebuilt(node, Dense(node.op.activation), x, weights, *bias)


def _transpose_flag(side: int, flag: str) -> RewriteRule:
    @rule(Match(MatMul, *[None] * side, Match(Transpose)))
    def fold_transpose(node: Node, transpose: Node) -> Value | None:
        """The flag takes over moving the innermost axis, which is the costly part."""
        assert isinstance(node.op, MatMul)
        assert isinstance(transpose.op, Transpose)
        rank = len(transpose.op.perm)
        if inverse(transpose.op.perm)[-1] != rank - 2 or not only_moves(transpose):
            return None
        if not has_one_scale(*node.inputs):
            return None
        inputs = list(node.inputs)
        inputs[side] = transposed(transpose.output, _last_two_swapped(rank))
        flipped: dict[str, Any] = {flag: not getattr(node.op, flag)}
        return rebuilt(node, replace(node.op, **flipped), *inputs)

    return fold_transpose


@rule(Match(MatMul, None, Match(View, Match(Transpose))))
def fold_viewed_transpose(node: Node, view: Node, transpose: Node) -> Value | None:
    """torch exports the keys of attention with their batch axes merged, transposed and split."""
    assert isinstance(node.op, MatMul)
    assert isinstance(transpose.op, Transpose)
    x, keys, *bias = node.inputs
    *batch, rows, columns = keys.type.shape
    is_swap = transpose.op.perm == _last_two_swapped(transpose.output.type.rank)
    if not (is_swap and keys.type.is_static and only_moves(view) and only_moves(transpose)):
        return None
    if transpose.output.type.shape[-2:] != (rows, columns):
        return None
    source = reshaped(transpose.inputs[0], (*batch, columns, rows))
    flipped = replace(node.op, transpose_b=not node.op.transpose_b)
    return source and rebuilt(node, flipped, x, source, *bias)


@rule(Match(MatMul, None, Match((Multiply, Divide), Match(Transpose))))
def fold_scaled_transpose(node: Node, scaling: Node, transpose: Node) -> Value | None:
    """Scaling the keys of attention before their transpose lets the flag take that over."""
    assert isinstance(node.op, MatMul)
    assert isinstance(transpose.op, Transpose)
    x, keys, *bias = node.inputs
    factor, rank = scaling.inputs[1], keys.type.rank
    if scalar(factor) is None or transpose.op.perm != _last_two_swapped(rank):
        return None
    if not (only_moves(transpose) and has_one_scale(keys)):
        return None
    scaled = rebuilt(scaling, scaling.op, transpose.inputs[0], factor)
    return rebuilt(node, replace(node.op, transpose_b=not node.op.transpose_b), x, scaled, *bias)


def _last_two_swapped(rank: int) -> Perm:
    return *range(rank - 2), rank - 1, rank - 2


MATRICES = (
    matmul_to_dense,
    _transpose_flag(0, "transpose_a"),
    _transpose_flag(1, "transpose_b"),
    fold_viewed_transpose,
    fold_scaled_transpose,
)
