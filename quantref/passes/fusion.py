"""Merging a node into the convolution, product or addition beside it."""

from dataclasses import replace
from typing import Any

import numpy as np

from quantref.arithmetic import Arithmetic
from quantref.arithmetic.dtypes import FLOAT32, integer_range, is_float
from quantref.graph import Node, Operator, Value, apply, constant, make_node
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.binary import ActivatedBinary, Add, Divide, Multiply, Subtract
from quantref.ops.formulas.base import code_limits
from quantref.ops.movement import Transpose, View
from quantref.ops.normalization import BatchNorm
from quantref.ops.padding import Pad
from quantref.ops.products import Conv2D, Dense, MatMul, Product
from quantref.ops.step import prepare, rule_for
from quantref.ops.unary import Activate
from quantref.passes.engine import Match, Replacement, RewriteRule, rule
from quantref.passes.views import Perm, has_one_scale, inverse, only_moves, reshaped, transposed


def is_float32(*nodes: Node) -> bool:
    """Whether the nodes read and write only float32, so that reordering them costs little."""
    return all(v.type.dtype == FLOAT32 for node in nodes for v in (*node.inputs, *node.outputs))


def is_plain(*nodes: Node) -> bool:
    """Whether the nodes are float32 and have no fused activation."""
    return is_float32(*nodes) and all(getattr(n.op, "activation", LINEAR) == LINEAR for n in nodes)


def scalar(value: Value) -> float | None:
    """The one number that a constant holds."""
    return float(value.data.item()) if value.data is not None and value.data.size == 1 else None


def other_operand(node: Node, source: Node) -> Value:
    """The operand of a binary node that does not come from `source`."""
    return node.inputs[node.inputs[0].producer is source]


def rebuilt(node: Node, op: Operator, *inputs: Value) -> Value:
    """A nameless result of `op`, from a node with the name and the quantization of `node`."""
    return make_node(op, inputs, quants=[node.output.type.quant], name=node.name).output


@rule(Match(BatchNorm))
def batch_norm_to_affine(node: Node) -> Replacement:
    """A multiplication and an addition, which a convolution before them can then absorb."""
    assert isinstance(node.op, BatchNorm)
    x, *parameters = node.inputs
    arrays = [value.data for value in parameters if value.data is not None]
    if len(arrays) < len(parameters) or not is_float32(node):
        return None
    shape = (-1,) + (1,) * (x.type.rank - 1 - node.op.axis % x.type.rank)
    with np.errstate(all="ignore"):
        factor, offset = (constant(part.reshape(shape)) for part in node.op.affine(*arrays))
    return apply(Add(), apply(Multiply(), x, factor), offset), *parameters[2:]


def activation_fusion(arithmetic: Arithmetic) -> RewriteRule:
    @rule(Match(Activate, Match((Product, ActivatedBinary))))
    def fuse_activation(activate: Node, source: Node) -> Value | None:
        op: Any = source.op
        assert isinstance(activate.op, Activate)
        activation = op.activation.then(activate.op.activation)
        if activation is None or not only_moves(activate):
            return None
        if is_float(source.output.type.dtype) or _keeps_codes(activate, source, arithmetic):
            return rebuilt(source, replace(op, activation=activation), *source.inputs)
        return None

    return fuse_activation


def _keeps_codes(activate: Node, source: Node, arithmetic: Arithmetic) -> bool:
    """Whether the activation does to every code just what the source's own clamp would."""
    kind = source.output.type
    activation: Activation = activate.op.activation  # type: ignore[attr-defined]
    is_unclamped = source.op.activation == LINEAR  # type: ignore[attr-defined]
    if kind.quant is None or kind.dtype.itemsize > 2 or activation.slope != 1 or not is_unclamped:
        return False
    source_rule = rule_for(source, arithmetic)
    step = prepare(activate, arithmetic)
    if source_rule.verified and not step.verified:
        return False  # fusing would hide an unverified node
    low, high = integer_range(kind.dtype)
    codes = np.arange(low, high + 1)
    clamped = np.clip(codes, *code_limits(activation, kind, source_rule))
    return np.array_equal(step.evaluate(codes.astype(kind.dtype))[0], clamped)


def _per_channel(value: Value, product: Node) -> np.ndarray | None:
    """A finite constant that varies along the product's last axis at most, as a vector."""
    kind, channels = value.type, product.output.type.shape[-1]
    if value.data is None or kind.rank > product.output.type.rank or not isinstance(channels, int):
        return None
    if kind.size != 1 and not kind.size == kind.dims[-1] == channels:
        return None
    return np.resize(value.data, channels) if np.isfinite(value.data).all() else None


@rule(Match((Add, Subtract, Multiply, Divide), Match(Product), commutes=True))
def fold_into_product(node: Node, product: Node) -> Value | None:
    """An addition joins the bias, and a multiplication the weights and the bias."""
    op: Any = product.op
    assert isinstance(node.op, ActivatedBinary)
    if op.activation != LINEAR or not is_float32(node, product):
        return None
    if isinstance(node.op, Subtract | Divide) and node.inputs[0] is not product.output:
        return None
    x, w, *bias = product.inputs
    fused, operand = replace(op, activation=node.op.activation), other_operand(node, product)
    is_vector = operand.type.is_static and operand.type.shape == product.output.type.shape[-1:]
    if isinstance(node.op, Add) and is_vector and not bias:
        return rebuilt(product, fused, x, w, operand)
    vector = _per_channel(operand, product)
    offsets = bias[0].data if bias else np.float32(0)
    if vector is None or offsets is None:
        return None
    if isinstance(node.op, Add | Subtract):
        return rebuilt(product, fused, x, w, constant(node.op.function(offsets, vector)))
    if w.data is None:
        return None
    scale = np.multiply if isinstance(node.op, Multiply) else np.divide
    trailing = w.type.rank - 1 - op.channel_axis(w.type)
    with np.errstate(all="ignore"):
        scaled = [scale(w.data, vector.reshape(-1, *[1] * trailing))]
        scaled += [scale(offsets, vector)] if bias else []
    if not all(np.isfinite(array).all() for array in scaled):
        return None
    return rebuilt(product, fused, x, *map(constant, scaled))


@rule(Match(Conv2D, Match(Pad)))
def fold_pad(conv: Node, pad: Node) -> Value | None:
    assert isinstance(pad.op, Pad)
    return _padded_conv(conv, pad, pad.inputs[0], pad.op.pads)


@rule(Match(Conv2D, Match(Transpose, Match(Pad))))
def fold_channels_first_pad(conv: Node, transpose: Node, pad: Node) -> Value | None:
    assert isinstance(pad.op, Pad)
    assert isinstance(transpose.op, Transpose)
    if not only_moves(transpose):
        return None
    perm = transpose.op.perm
    return _padded_conv(conv, pad, transposed(pad.inputs[0], perm), [pad.op.pads[i] for i in perm])


def _padded_conv(conv: Node, pad: Node, x: Value, pads: Any) -> Value | None:
    assert isinstance(conv.op, Conv2D)
    assert isinstance(pad.op, Pad)
    if pad.op.mode != "constant" or not only_moves(pad):
        return None
    if not all(_is_zero(fill) and fill.type.quant == x.type.quant for fill in pad.inputs[1:]):
        return None
    if any(pads[0]) or any(pads[3]) or min(map(min, pads)) < 0 or 0 in x.type.shape:
        return None
    size: Any = conv.inputs[0].type.shape
    if conv.op.padding in ("same", "same_lower", "full") and not conv.inputs[0].type.is_static:
        return None
    own: Any = ((0, 0), (0, 0))
    if conv.op.padding != "valid":
        window = conv.op.window(conv.inputs[1].type.shape)
        own = window.pads(*size[1:3]) if isinstance(window.padding, str) else window.padding
    padding: Any = tuple(map(tuple, np.add(own, pads[1:3]).tolist()))
    return rebuilt(conv, replace(conv.op, padding=padding), x, *conv.inputs[1:])


def _is_zero(fill: Value) -> bool:
    zero = 0 if fill.type.quant is None else fill.type.quant.zero_point
    return fill.data is not None and bool((fill.data == zero).all())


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


def fusion_rules(arithmetic: Arithmetic) -> list[RewriteRule]:
    return [
        activation_fusion(arithmetic),
        fold_into_product,
        fold_pad,
        fold_channels_first_pad,
        matmul_to_dense,
        _transpose_flag(0, "transpose_a"),
        _transpose_flag(1, "transpose_b"),
        fold_viewed_transpose,
        fold_scaled_transpose,
    ]
