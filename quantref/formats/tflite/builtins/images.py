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
    split_late,
    write_fields,
    writes,
)
from quantref.graph import Node, Value
from quantref.ops.blocks import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth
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


def _read_coordinates(options: Options) -> str:
    require(
        not (options["AlignCorners"] and options["HalfPixelCenters"]),
        "aligned corners and half-pixel centres exclude each other",
    )
    if options["AlignCorners"]:
        return "align_corners"
    return "half_pixel" if options["HalfPixelCenters"] else "asymmetric"


def _write_coordinates(coordinates: str) -> Options:
    known = coordinates in ("align_corners", "half_pixel", "asymmetric")
    expressible(known, f"resizing with {coordinates} coordinates")
    return {
        "AlignCorners": coordinates == "align_corners",
        "HalfPixelCenters": coordinates == "half_pixel",
    }


builtin(
    "RESIZE_BILINEAR",
    Resize2D((1, 1), "linear"),
    "ResizeBilinearOptions",
    operands=["size"],
    coordinates=Field(_read_coordinates, _write_coordinates),
)

# How the builtin rounds positions, for each choice of coordinates.
_NEAREST = {
    "align_corners": Resize2D((1, 1), "nearest", "align_corners", "half_up"),
    "half_pixel": Resize2D((1, 1), "nearest", "tf_half_pixel_for_nn", "floor"),
    "asymmetric": Resize2D((1, 1), "nearest", "asymmetric", "floor"),
}


@reads("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions")
def _read_nearest(call: Call, x: Value, size: Value) -> Results:
    return call.apply(_NEAREST[_read_coordinates(call.options)], x, rank=4, size=size)


@writes(Resize2D, late=True)
def _write_nearest(node: Node) -> Written:
    op, (x, *_), late = split_late(node)
    expressible(op.method == "nearest" and op.size, f"resizing like {op}")
    for coordinates, prototype in _NEAREST.items():
        if replace(op, size=prototype.size) == prototype or _picks_alike(op, prototype, x, late):
            size = operand(op, late, "size")
            return Written("RESIZE_NEAREST_NEIGHBOR", [x, size], _write_coordinates(coordinates))
    raise Inexpressible(f"TFLite has no resizing like {op}")


def _picks_alike(op: Resize2D, prototype: Resize2D, x: Value, late: Any) -> bool:
    """Whether two conventions read the same pixels at this size, as many do."""
    lengths: Any = x.type.shape[1:3]
    if late or not all(isinstance(dim, int) for dim in (*lengths, *(op.size or ()))):
        return False
    other = replace(prototype, size=op.size)
    return op.moves_data and all(
        (op.taps(length, axis)[0] == other.taps(length, axis)[0]).all()
        for axis, length in enumerate(lengths)
    )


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
