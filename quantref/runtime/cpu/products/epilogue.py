"""Float steps after a layer that its output stage takes in: a curve, then a residual sum."""

from dataclasses import replace

import numpy as np

from quantref.graph import Value
from quantref.ops.activation import LINEAR
from quantref.ops.binary import Add
from quantref.ops.formulas import Real
from quantref.ops.step import Step
from quantref.runtime.cpu.builder import Builder
from quantref.runtime.cpu.products.output_stage import CURVES
from quantref.runtime.lowering.layer import Layer


def absorb_epilogue(builder: Builder, layer: Layer) -> Layer:
    if not layer.is_float or layer.finish != LINEAR:
        return layer
    user = _plain_user(builder, layer.y)
    if user is not None and user.node.op in CURVES:
        builder.absorb(user)
        layer = replace(layer, y=user.node.output, curve=user.node.op)
        user = _plain_user(builder, layer.y)
    if user is not None and isinstance(add := user.node.op, Add) and add.activation.slope == 1:
        others = [value for value in user.node.inputs if value is not layer.y]
        if others:
            builder.absorb(user)
            layer = replace(layer, y=user.node.output, residual=others[0], finish=add.activation)
    return layer


def _plain_user(builder: Builder, y: Value) -> Step | None:
    """The sole user of `y`, if all its operands are float32 of the same shape."""
    user = builder.sole_user(y)
    if user is None or not isinstance(user.numbers, Real):
        return None
    kinds = [value.type for value in (*user.node.inputs, *user.node.outputs)]
    is_plain = all(kind.dtype == np.float32 and kind.shape == y.type.shape for kind in kinds)
    return user if is_plain else None
