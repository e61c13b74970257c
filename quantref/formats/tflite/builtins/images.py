"""Pooling, resizing, and moving blocks of pixels."""

from dataclasses import replace
from typing import Any

from quantref.errors import require
from quantref.formats.tflite.builtins.shapes import is_zero_fill, zero_fill
from quantref.formats.tflite.fields import ACTIVATION, PADDING, STRIDES, option, pair
from quantref.formats.tflite.mapping import (
    Call,
    Field,
    Inexpressible,
    Options,
    Results,
    Written,
    builtin,
    expressible,
    integers,
    operand,
    read_fields,
    reads,
    write_fields,
    writes,
)
from quantref.graph import Node, Value
from quantref.ops.blocks import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth
from quantref.ops.dynamic import split_late
from quantref.ops.pooling import AveragePool2D, L2Pool2D, MaxPool2D
from quantref.ops.resize import Resize2D
from quantref.ops.window import Window

_WINDOW_FIELDS = {
    "kernel": pair("FilterHeight", "FilterWidth"),
    "strides": STRIDES,
    "padding": PADDING,
}


def _write_window(window: Window) -> Options:
    expressible(window.dilations == (1, 1), "dilated pooling")
    expressible(not window.ceil_mode, "pooling that rounds its size up")
    return write_fields(_WINDOW_FIELDS, window)


_WINDOW = Field(lambda options: Window(**read_fields(_WINDOW_FIELDS, options)), _write_window)

for _name, _pool in {
    "AVERAGE_POOL_2D": AveragePool2D(Window((1, 1))),
    "L2_POOL_2D": L2Pool2D(Window((1, 1))),
    "MAX_POOL_2D": MaxPool2D(Window((1, 1))),
}.items():
    builtin(_name, _pool, "Pool2DOptions", window=_WINDOW, activation=ACTIVATION)


# What the two builtins compute, by their options (AlignCorners, HalfPixelCenters).
RESIZES = {
    "linear": {
        (False, False): Resize2D((1, 1), "linear", "asymmetric"),
        (False, True): Resize2D((1, 1), "linear", "half_pixel"),
        (True, False): Resize2D((1, 1), "linear", "align_corners"),
    },
    "nearest": {
        (False, False): Resize2D((1, 1), "nearest", "asymmetric", "floor"),
        (False, True): Resize2D((1, 1), "nearest", "tf_half_pixel_for_nn", "floor"),
        (True, False): Resize2D((1, 1), "nearest", "align_corners", "half_up"),
    },
}
_RESIZE_NAMES = {"linear": "RESIZE_BILINEAR", "nearest": "RESIZE_NEAREST_NEIGHBOR"}
_RESIZE_FLAGS = pair("AlignCorners", "HalfPixelCenters")


@reads("RESIZE_BILINEAR", "ResizeBilinearOptions")
@reads("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions")
def _read_resize(call: Call, x: Value, size: Value) -> Results:
    method = "linear" if call.operation.name == "RESIZE_BILINEAR" else "nearest"
    flags = _RESIZE_FLAGS.read(call.options)
    require(not all(flags), "aligned corners with half-pixel centres are not supported")
    return call.apply(RESIZES[method][flags], x, rank=4, size=size)


@writes(Resize2D, late=True)
def _write_resize(node: Node) -> Written:
    op, [x], late = split_late(node)
    for flags, prototype in RESIZES.get(op.method, {}).items():
        if late.keys() <= {"size"} and op.size and replace(op, size=prototype.size) == prototype:
            inputs = [x, operand(op, late, "size")]
            return Written(_RESIZE_NAMES[op.method], inputs, _RESIZE_FLAGS.write(flags))
    raise Inexpressible(f"TFLite has no {op.method} resizing with {op.attributes()}")


_BLOCK = option("BlockSize")
builtin("DEPTH_TO_SPACE", DepthToSpace(1), "DepthToSpaceOptions", block=_BLOCK)
builtin("SPACE_TO_DEPTH", SpaceToDepth(1), "SpaceToDepthOptions", block=_BLOCK)
builtin("BATCH_TO_SPACE_ND", BatchToSpace((1,), ((0, 0),)), operands=["block", "crops"])


@reads("SPACE_TO_BATCH_ND")
def _read_space_to_batch(call: Call, x: Value, block: Value, pads: Value) -> Results:
    op = SpaceToBatch((1,), ((0, 0),))
    return call.apply(op, x, *zero_fill(x), rank=x.type.rank, block=block, pads=pads)


@writes(SpaceToBatch)
def _write_space_to_batch(node: Node) -> Written:
    op: Any = node.op
    x, *fill = node.inputs
    expressible(is_zero_fill(x, fill), "SPACE_TO_BATCH_ND that pads with other values than zero")
    return Written("SPACE_TO_BATCH_ND", [x, integers(op.block), integers(op.pads)])
