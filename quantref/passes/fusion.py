"""Merging a node into the convolution, product or addition beside it."""

from dataclasses import replace
from typing import Any

import numpy as np

from quantref.arithmetic import Arithmetic
from quantref.arithmetic.dtypes import integer_range, is_float
from quantref.graph import Node, Value, apply, constant
from quantref.ops.activation import LINEAR
from quantref.ops.binary import ActivatedBinary, Add, Divide, Multiply, Subtract
from quantref.ops.formulas.base import code_limits
from quantref.ops.movement import Transpose
from quantref.ops.normalization import BatchNorm
from quantref.ops.padding import Pad
from quantref.ops.products import Conv2D, Product
from quantref.ops.step import prepare, rule_for
from quantref.ops.unary import Activate
from quantref.passes.engine import Match, Replacement, RewriteRule, rule
from quantref.passes.nodes import is_float32, other_operand, rebuilt
from quantref.passes.views import only_moves, transposed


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
    assert isinstance(activate.op, Activate)
    assert isinstance(source.op, Product | ActivatedBinary)
    kind, activation = source.output.type, activate.op.activation
    is_unclamped = source.op.activation == LINEAR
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


def fusion_rules(arithmetic: Arithmetic) -> list[RewriteRule]:
    return [activation_fusion(arithmetic), fold_into_product, fold_pad, fold_channels_first_pad]
