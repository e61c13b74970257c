"""Spelling out layers that have 8-bit weights under float activations.

TFLite quantizes such a layer's input by its own range, sums in integers, and scales the sums back.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from quantref.arithmetic import Arithmetic
from quantref.graph import Node, Value, apply, constant, make_node
from quantref.ops.activation import LINEAR
from quantref.ops.binary import Add, Multiply, Subtract
from quantref.ops.codes import QuantizeRows
from quantref.ops.formulas.hybrid import HYBRID, has_hybrid_weights
from quantref.ops.movement import Transpose
from quantref.ops.padding import Pad
from quantref.ops.products import Conv2D, Dense, MatMul
from quantref.ops.step import rule_for
from quantref.ops.unary import Cast
from quantref.passes.engine import Match, RewriteRule, rule


def hybrid_rule(arithmetic: Arithmetic) -> RewriteRule:
    @rule(Match((Conv2D, Dense, MatMul)))
    def spell_out(node: Node) -> Value | None:
        op: Any = node.op
        x, w, *bias = node.inputs
        if not has_hybrid_weights(w, op.channel_axis(w.type)):
            return None
        if any(value.type.dtype != np.float32 for value in (x, *bias, node.output)):
            return None
        if rule_for(node, arithmetic).formula != HYBRID or w.type.size == 0:
            return None
        if isinstance(op, Conv2D) and not all(isinstance(dim, int) for dim in x.type.shape[1:3]):
            return None  # until the image's size, and so its padding, is known
        scaled = _convolution(op, x, w) if isinstance(op, Conv2D) else _matrix_product(op, x, w)
        return apply(Add(op.activation), scaled, bias[0] if bias else constant(np.float32(0)))

    return spell_out


def _matrix_product(op: Dense | MatMul, x: Value, w: Value) -> Value:
    if isinstance(op, MatMul) and op.transpose_a:
        rank = x.type.rank
        x = apply(Transpose((*range(rank - 2), rank - 1, rank - 2)), x)
        op = replace(op, transpose_a=False)
    assert w.data is not None
    depth_axis = -1 if isinstance(op, Dense) or op.transpose_b else -2
    totals = w.data.sum(depth_axis, dtype=np.int32)
    totals = totals if totals.ndim == 1 else totals[..., None, :]
    sums, scales = _sums(op, QuantizeRows(op.asymmetric_inputs), x, w, totals)
    return _times(sums, _times(scales, constant(w.type.params.scale)))


def _convolution(op: Conv2D, x: Value, w: Value) -> Value:
    assert w.data is not None
    w_scales = w.type.params.scale
    is_depthwise = op.is_depthwise(w.type)
    is_symmetric = op.groups == 1 and not is_depthwise and w_scales.min() == w_scales.max()
    pads = op.window(w.type.shape).pads(*x.type.dims[1:3])
    if not is_symmetric and np.any(pads):
        # Each image has its own code for zero, which padding gets by being quantized with it.
        x, op = apply(Pad(((0, 0), *pads, (0, 0))), x), replace(op, padding="valid")
    totals = w.data.sum((1, 2, 3), dtype=np.int32)
    sums, scales = _sums(op, QuantizeRows(not is_symmetric, axis=1), x, w, totals)
    # The kernels differ in the order of these products, which shows in the last bit.
    if is_symmetric or is_depthwise:
        return _times(sums, _times(scales, constant(w_scales)))
    return _times(_times(sums, constant(w_scales)), scales)


def _sums(
    op: Any, quantizer: QuantizeRows, x: Value, w: Value, totals: np.ndarray
) -> tuple[Value, Value]:
    """The integer sums as floats, and the input's scales. `totals` sum each channel's weights."""
    assert w.data is not None
    codes, scales, zero_points = make_node(quantizer, [x]).outputs
    weights = constant(w.data.astype(np.int8, copy=False))
    sums = apply(replace(op, activation=LINEAR), codes, weights)
    if quantizer.asymmetric:
        sums = apply(Subtract(), sums, _times(zero_points, constant(totals)))
    return apply(Cast("float32"), sums), scales


def _times(a: Value, b: Value) -> Value:
    return apply(Multiply(), a, b)
