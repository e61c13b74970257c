"""Operators on images, which are channels-first in ONNX."""

from typing import Any

import numpy as np

from quantref.errors import require
from quantref.formats.onnx.emitter import Input, int64s
from quantref.formats.onnx.names import AUTO_PADS, NEAREST_MODES
from quantref.formats.onnx.placement import Placed, Placement, writes
from quantref.formats.onnx.writers.products import (
    integer_operands,
    is_accumulating,
    operand,
    place_sums,
)
from quantref.graph import Node, Value
from quantref.graph.dims import CHANNELS_FIRST
from quantref.ops.blocks import DepthToSpace, SpaceToDepth
from quantref.ops.pooling import AveragePool2D, L2Pool2D, MaxPool2D
from quantref.ops.products import Conv2D, ConvTranspose2D
from quantref.ops.resize import Resize2D
from quantref.ops.window import Window

_AUTO_PADS = {ours: name for name, ours in AUTO_PADS.items()}
_NEAREST_MODES = {ours: name for name, ours in NEAREST_MODES.items()} | {"floor_epsilon": "floor"}


def _image(out: Placement, node: Node) -> str:
    return out.real(node.inputs[0], CHANNELS_FIRST)


def _window(window: Window, x: Value) -> dict[str, Any]:
    """The attributes that describe a window over x."""
    attributes: dict[str, Any] = {"kernel_shape": window.kernel, "strides": window.strides}
    if window.dilations != (1, 1):
        attributes["dilations"] = window.dilations
    height, width = x.type.shape[1:3]
    if window.padding == "valid":
        return attributes
    if not isinstance(window.padding, str):
        pads = window.padding
    elif isinstance(height, int) and isinstance(width, int):
        pads = window.pads(height, width)
    elif window.padding == "full" or window.strides == (1, 1):
        pads = window.pads(1, 1)
    else:
        return attributes | {"auto_pad": _AUTO_PADS[window.padding]}
    return attributes | {"pads": [pair[side] for side in (0, 1) for pair in pads]}


@writes(Conv2D)
def _conv(out: Placement, node: Node, op: Conv2D) -> Placed | None:
    x, w, *bias = node.inputs
    attributes = _window(op.window(w.type.shape), x) | {"group": op.groups}
    if is_accumulating(node):
        operands = integer_operands(out, node, CHANNELS_FIRST, CHANNELS_FIRST)
        y = out.emit("ConvInteger", *operands, **attributes)
        return place_sums(out, node, y, CHANNELS_FIRST)
    operands = [operand(out, node, index, CHANNELS_FIRST) for index in (0, 1)]
    operands += [operand(out, node, 2)] if bias else []
    return Placed(out.emit("Conv", *operands, **attributes), CHANNELS_FIRST)


@writes(ConvTranspose2D)
def _conv_transpose(out: Placement, node: Node, op: ConvTranspose2D) -> Placed:
    x, w, *bias = node.inputs
    window = op.window(w.type.shape)
    is_fixed = all(isinstance(length, int) for length in x.type.shape[1:3])
    require(op.size is None or is_fixed, "its padding depends on the input's size")
    before, extra = [], []
    for axis in (0, 1):
        # Without a size, any length gives the same padding.
        length: Any = x.type.shape[1 + axis] if is_fixed else 1
        before.append(op.crop(window, length, axis))
        reached = (length - 1) * op.strides[axis] + window.span(axis)
        extra.append(op.output_length(window, length, axis) + before[-1] - reached)
    if op.groups == 1:
        weights = operand(out, node, 1, (3, 0, 1, 2))
    else:
        outputs, *kernel, depth = w.type.dims
        shape = (op.groups, outputs // op.groups, *kernel, depth)
        grouped = out.emit("Reshape", operand(out, node, 1), int64s(shape))
        swapped = out.emit("Transpose", grouped, perm=(0, 4, 1, 2, 3))
        weights = out.emit("Reshape", swapped, int64s((op.groups * depth, shape[1], *kernel)))
    y = out.emit(
        "ConvTranspose",
        operand(out, node, 0, CHANNELS_FIRST),
        weights,
        operand(out, node, 2) if bias else None,
        strides=op.strides,
        dilations=op.dilations,
        group=op.groups,
        pads=[*before, *(max(-each, 0) for each in extra)],
        output_padding=[max(each, 0) for each in extra],
    )
    return Placed(y, CHANNELS_FIRST)


@writes(MaxPool2D, AveragePool2D, L2Pool2D)
def _pool(out: Placement, node: Node, op: MaxPool2D | AveragePool2D | L2Pool2D) -> Placed:
    x = _image(out, node)
    attributes = _window(op.window, node.inputs[0]) | {"ceil_mode": op.window.ceil_mode}
    if isinstance(op, MaxPool2D):
        y = out.emit("MaxPool", x, **attributes)
    elif isinstance(op, AveragePool2D):
        y = out.emit("AveragePool", x, count_include_pad=op.count_padding, **attributes)
    else:
        y = out.emit("Sqrt", out.emit("AveragePool", out.emit("Mul", x, x), **attributes))
    return Placed(y, CHANNELS_FIRST)


@writes(Resize2D)
def _resize(out: Placement, node: Node, op: Resize2D) -> Placed:
    coordinates, nearest = op.coordinates, _NEAREST_MODES[op.nearest]
    if coordinates == "tf_half_pixel_for_nn":
        require(op.method == "nearest" and nearest == "floor", f"ONNX has dropped {coordinates}")
        coordinates, nearest = "half_pixel", "round_prefer_ceil"
    # All the starts and then all the ends, with the whole of the batch and the channels.
    region = np.array([(0, 1), (0, 1), *op.region], np.float32).T.ravel()
    x = _image(out, node)
    if op.size is None:
        target: list[Input] = [np.array((1, 1, *(op.scales or ())), np.float32)]
    elif node.output.type.is_static:
        target = [None, out.shape([node.output.type.shape[axis] for axis in CHANNELS_FIRST])]
    else:
        target = [None, out.emit("Concat", out.emit("Shape", x, end=2), out.shape(op.size), axis=0)]
    y = out.emit(
        "Resize",
        x,
        region if coordinates == "tf_crop_and_resize" else None,
        *target,
        mode=op.method,
        coordinate_transformation_mode=coordinates,
        nearest_mode=nearest,
        cubic_coeff_a=float(op.cubic_a),
        exclude_outside=op.exclude_outside,
        antialias=op.antialias,
    )
    return Placed(y, CHANNELS_FIRST)


@writes(DepthToSpace, SpaceToDepth)
def _blocks(out: Placement, node: Node, op: DepthToSpace | SpaceToDepth) -> Placed:
    mode = op.order.upper() if isinstance(op, DepthToSpace) else None
    return Placed(
        out.emit(op.name, _image(out, node), blocksize=op.block, mode=mode), CHANNELS_FIRST
    )
