"""Convolutions, pooling and resizing whose geometry TFLite cannot state."""

from dataclasses import replace
from typing import Any

import numpy as np

from quantref.arithmetic.dtypes import extremes
from quantref.formats.tflite.builtins.images import RESIZES
from quantref.formats.tflite.builtins.products import IMAGE_SIZE
from quantref.formats.tflite.builtins.shapes import zero_fill
from quantref.formats.tflite.lowering.rules import Rules, redone
from quantref.formats.tflite.mapping import integers
from quantref.graph import Node, TensorType, Value, apply, constant
from quantref.ops.binary import Add, Multiply
from quantref.ops.dynamic import Late, ShapeOf
from quantref.ops.indexing import Slice
from quantref.ops.padding import Pad
from quantref.ops.pooling import AveragePool2D, MaxPool2D
from quantref.ops.products import Conv2D, ConvTranspose2D
from quantref.ops.resize import Resize2D
from quantref.ops.window import Pair, Window
from quantref.passes.engine import Replacement

WINDOWS = Rules()

_NO_PADS = ((0, 0), (0, 0))


def _image_size(x: Value) -> Any:
    size = x.type.shape[1:3]
    return size if all(isinstance(length, int) for length in size) else None


def _explicit_pads(window: Window, x: Value) -> tuple[Pair, Pair] | None:
    if size := _image_size(x):
        return window.pads(*size)
    return None if isinstance(window.padding, str) or window.ceil_mode else window.padding


def _named_padding(window: Window, x: Value, pads: tuple[Pair, Pair]) -> Any:
    """The padding of TFLite's that amounts to `pads`, or None."""
    if pads == _NO_PADS:
        return "valid"
    # With strides of 1, SAME pads alike at any size.
    size = _image_size(x) or (window.strides == (1, 1) and (1, 1))
    same = replace(window, padding="same", ceil_mode=False)
    return "same" if size and same.pads(*size) == pads else None


def _padded(x: Value, pads: tuple[Pair, Pair], fill: list[Value]) -> Value:
    return apply(Pad(((0, 0), *pads, (0, 0))), x, *fill)


@WINDOWS.on(Conv2D)
def _pad_convolution(node: Node, op: Conv2D, x: Value, w: Value, *bias: Value) -> Replacement:
    window = op.window(w.type.shape)
    if op.padding in ("same", "valid") or not (pads := _explicit_pads(window, x)):
        return None
    if padding := _named_padding(window, x, pads):
        return redone(node, replace(op, padding=padding), x, w, *bias)
    return redone(node, replace(op, padding="valid"), _padded(x, pads, zero_fill(x)), w, *bias)


def _lowest(kind: TensorType) -> Value:
    number, _ = extremes(kind.dtype)
    return constant(np.array(number, kind.dtype), kind.quant)


@WINDOWS.on(MaxPool2D, AveragePool2D)
def _pad_pooling(node: Node, op: Any, x: Value) -> Replacement:
    counts_padding = isinstance(op, AveragePool2D) and op.count_padding
    is_plain = op.window.padding in ("same", "valid") and not op.window.ceil_mode
    if (is_plain and not counts_padding) or not (pads := _explicit_pads(op.window, x)):
        return None
    padding = _named_padding(op.window, x, pads)
    if isinstance(op, MaxPool2D):
        x = x if padding else _padded(x, pads, [_lowest(x.type)])
    elif counts_padding and padding != "valid":
        if op.window.ceil_mode and pads != op.window.padding:
            return None  # the overhang does not count
        x, padding = _padded(x, pads, zero_fill(x)), None
    elif not padding:
        return None
    window = replace(op.window, padding=padding or "valid", ceil_mode=False)
    return redone(node, type(op)(window, activation=op.activation), x)


@WINDOWS.on(ConvTranspose2D)
def _spread_weights(node: Node, op: ConvTranspose2D, x: Value, w: Value, *bias: Value) -> Any:
    """Groups and dilation, as zeros among the weights."""
    if (op.groups, op.dilations) == (1, (1, 1)) or w.data is None:
        return None
    outputs, _, _, depth = w.type.dims
    window = op.window(w.type.shape)
    spread = np.empty((outputs, window.span(0), window.span(1), depth * op.groups), w.type.dtype)
    spread[:] = 0 if w.type.quant is None else w.type.quant.along(w.type.dims)[1]
    taps = spread[:, :: op.dilations[0], :: op.dilations[1]]
    for group, rows in enumerate(np.split(np.arange(outputs), op.groups)):
        taps[rows, :, :, group * depth : (group + 1) * depth] = w.data[rows]
    plain = replace(op, groups=1, dilations=(1, 1))
    return redone(node, plain, x, constant(spread, w.type.quant), *bias)


@WINDOWS.on(ConvTranspose2D)
def _crop_transposed(node: Node, op: ConvTranspose2D, x: Value, w: Value, *bias: Value) -> Any:
    size = _image_size(x)
    if not size or (op.padding in ("same", "valid") and op.output_padding == (0, 0)):
        return None
    window = op.window(w.type.shape)
    starts = [op.crop(window, size[axis], axis) for axis in (0, 1)]
    stops = [start + node.output.type.dims[1 + axis] for axis, start in enumerate(starts)]
    uncropped: Any = tuple(
        max(stop, (size[axis] - 1) * op.strides[axis] + window.span(axis))
        for axis, stop in enumerate(stops)
    )
    whole = replace(op, padding="valid", output_padding=(0, 0), size=uncropped)
    return apply(Slice(tuple(starts), tuple(stops), axes=(1, 2)), redone(node, whole, x, w, *bias))


@WINDOWS.on(ConvTranspose2D)
def _shape_transposed(node: Node, op: ConvTranspose2D, x: Value, w: Value, *bias: Value) -> Any:
    """The builtin is told its output's shape, which here follows from the input's at run time."""
    if node.output.type.is_static or op.padding not in ("same", "valid"):
        return None
    window = op.window(w.type.shape)
    slopes = (0, 0) if op.size else op.strides
    offsets = [op.output_length(window, 1, axis) - slopes[axis] for axis in (0, 1)]
    scaled = apply(Multiply(), apply(ShapeOf("int32"), x), integers([1, *slopes, 0]))
    shape = apply(Add(), scaled, integers([0, *offsets, w.type.dims[0]]))
    late = Late(replace(op, size=(1, 1)), ("size",), (node.output.type.shape,))
    return redone(node, late, x, w, *bias, apply(IMAGE_SIZE, shape))


@WINDOWS.on(Resize2D)
def _plain_resize(node: Node, op: Resize2D, x: Value) -> Replacement:
    """Many conventions read the same pixels as one of TFLite's, at a given size."""
    lengths, size = _image_size(x), _image_size(node.output)
    if not lengths or not size:
        return None
    for prototype in RESIZES.get(op.method, {}).values():
        plain = replace(prototype, size=size)
        if plain != op and all(_reads_alike(op, plain, lengths[axis], axis) for axis in (0, 1)):
            return redone(node, plain, x)
    return None


def _reads_alike(first: Resize2D, second: Resize2D, length: int, axis: int) -> bool:
    indices, weights = first.taps(length, axis)
    other_indices, other_weights = second.taps(length, axis)
    if indices.shape != other_indices.shape:
        return False
    centres = (indices * weights).sum(1), (other_indices * other_weights).sum(1)
    return np.allclose(*centres, rtol=1e-6, atol=1e-5) and np.allclose(weights.sum(1), 1)
