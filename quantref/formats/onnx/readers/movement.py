"""Operators that rearrange elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quantref.errors import require
from quantref.formats.onnx.builder import FIX_SHAPES
from quantref.formats.onnx.node import NotYetKnown, OnnxNode, reads, unknown
from quantref.graph import UNKNOWN, TensorType, Value, constant
from quantref.graph.dims import broadcast, element_count, normalize_axes, with_dim
from quantref.ops import movement
from quantref.ops.padding import Pad


def axes_of(node: OnnxNode) -> tuple[int, ...]:
    """Axes that older opsets give as an attribute, and newer ones as the second input."""
    return tuple(node.vector(1)) or node.integers("axes", ())


@reads("Identity")
def _identity(node: OnnxNode) -> Value:
    return node.operand(0)


@reads("Reshape")
def _reshape(node: OnnxNode) -> Value:
    x, shape = node.moved(), node.dims(1)
    copy_zeros = not node.flag("allowzero")
    if UNKNOWN in shape:
        dims = [UNKNOWN if dim in (0, -1) else dim for dim in shape]
        raise NotYetKnown([1], TensorType(dims, x.type.dtype))
    return node.build.apply(movement.Reshape(tuple(shape), copy_zeros and 0 in shape), x)


@reads("Flatten")
def _flatten(node: OnnxNode) -> Value:
    return node.build.apply(movement.Flatten(node.integer("axis", 1)), node.moved())


@reads("Squeeze")
def _squeeze(node: OnnxNode) -> Value:
    x = node.moved()
    if not node.known(1):
        raise NotYetKnown([1], unknown(x, x.type.rank - node.length(1)))
    axes = axes_of(node) or tuple(axis for axis, dim in enumerate(x.type.shape) if dim == 1)
    require(
        axes_of(node) or x.type.is_static,
        f"without axes, the rank of its result depends on the inputs: {FIX_SHAPES}",
    )
    return node.build.apply(movement.Squeeze(axes), x)


@reads("Unsqueeze")
def _unsqueeze(node: OnnxNode) -> Value:
    x = node.moved()
    if not node.known(1):
        raise NotYetKnown([1], unknown(x, x.type.rank + node.length(1)))
    return node.build.apply(movement.ExpandDims(axes_of(node)), x)


@reads("Transpose")
def _transpose(node: OnnxNode) -> Value:
    x = node.operand(0)
    return node.build.transpose(x, node.integers("perm", range(x.type.rank)[::-1]))


@reads("Concat")
def _concat(node: OnnxNode) -> Value:
    parts = [node.moved(index) for index in range(len(node.operands))]
    if len({part.type.quant for part in parts}) > 1:
        parts = node.inputs()
    return node.build.apply(movement.Concatenate(node.integer("axis")), *parts)


@reads("Split")
def _split(node: OnnxNode) -> Sequence[Value]:
    x, axis, count = node.moved(), node.integer("axis", 0), len(node.wanted)
    require(node.integer("num_outputs", count) == count, "num_outputs is not the output count")
    if not node.known(1):
        part = TensorType(with_dim(x.type.shape, axis, UNKNOWN), x.type.dtype)
        raise NotYetKnown([1], *[part] * count)
    sizes = tuple(node.vector(1)) or node.integers("split", ())
    require(min(sizes, default=0) >= 0, "a part cannot have a negative length")
    return node.build.apply_all(movement.Split(sizes or count, axis), x)


@reads("Tile")
def _tile(node: OnnxNode) -> Value:
    x = node.moved()
    if not node.known(1):
        dims = (dim * count for dim, count in zip(x.type.shape, node.dims(1), strict=False))
        raise NotYetKnown([1], TensorType(dims, x.type.dtype))
    return node.build.apply(movement.Tile(tuple(node.vector(1))), x)


@reads("Expand")
def _expand(node: OnnxNode) -> Value:
    x, shape = node.moved(), node.dims(1)
    if UNKNOWN in shape:
        raise NotYetKnown([1], TensorType(broadcast(x.type.shape, shape), x.type.dtype))
    return node.build.apply(movement.BroadcastTo(tuple(shape)), x)


@reads("Pad")
def _pad(node: OnnxNode) -> Value:
    x = node.input()
    mode = node.choice("mode", {m: m for m in ("constant", "reflect", "edge", "wrap")}, "constant")
    if not node.known(1, 3):
        raise NotYetKnown([1, 3], unknown(x))
    amounts = node.vector(1) or node.integers("pads", ())
    axes = normalize_axes(node.vector(3) or range(x.type.rank), x.type.rank)
    require(len(amounts) == 2 * len(axes), "it needs two amounts for each axis")
    pads: list[Any] = [(0, 0)] * x.type.rank
    for index, axis in enumerate(axes):
        pads[axis] = (amounts[index], amounts[len(axes) + index])
    fill = [node.input(2)] if node.has(2) and element_count(node.input(2).type.shape) else []
    if value := node.number("value", 0.0):
        fill = [constant(np.array(value).astype(x.type.dtype))]
    return node.build.apply(Pad(tuple(pads), mode), x, *(fill if mode == "constant" else []))
