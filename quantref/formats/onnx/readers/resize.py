"""Resize and Upsample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import numpy as np
from onnx import AttributeProto

from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import is_byte, is_float
from quantref.errors import require
from quantref.formats.onnx.builder import Builder
from quantref.formats.onnx.names import NEAREST_MODES
from quantref.formats.onnx.node import NotYetKnown, OnnxNode, reads
from quantref.formats.onnx.readers.spatial import on_image
from quantref.graph import UNKNOWN, Dim, TensorType, Value
from quantref.graph.dims import element_count, normalize_axes, with_dim
from quantref.ops.binary import Add, Subtract
from quantref.ops.resize import Coordinates, Resize2D

_WHOLE = (0.0, 1.0)


class _Change(NamedTuple):
    """What becomes of one axis. It has a size, a scale, or both."""

    size: Dim | None
    scale: float | None
    region: tuple[float, float] = _WHOLE


@reads("Resize", "Upsample")
def _resize(node: OnnxNode) -> Value:
    method = node.choice("mode", {name: name for name in ("nearest", "linear", "cubic")}, "nearest")
    op = Resize2D(
        method=method,
        coordinates=node.choice(
            "coordinate_transformation_mode",
            {name: name for name in get_args(Coordinates)},
            "half_pixel" if node.opset >= 11 else "asymmetric",
        ),
        nearest=node.choice("nearest_mode", NEAREST_MODES, "round_prefer_floor"),
        cubic_a=node.number("cubic_coeff_a", -0.75),
        exclude_outside=node.flag("exclude_outside"),
        antialias=node.flag("antialias"),
    )
    x = node.moved()
    if op.moves_data or is_float(x.type.dtype):
        return _read(node, op, x)
    is_supported = is_byte(x.type.dtype) and op.coordinates != "tf_crop_and_resize"
    require(is_supported, f"{method} resizing needs floats or 8-bit codes")
    # As codes, the results round to nearest, and the node is reported as unverified.
    codes = node.build.reinterpret(x, x.type.quant or QuantParams(1, 0, x.type.dtype))
    return node.build.reinterpret(_read(node, op, codes), x.type.quant)


def _read(node: OnnxNode, op: Resize2D, x: Value) -> Value:
    changes = _changes(node, x, op)
    if node.opset < 11 and op.method == "nearest":
        shrinks = {(change.scale or 1) < 1 for change in changes.values()}
        require(len(shrinks) < 2, "opset 10 does not define growing and shrinking at once")
        op = replace(op, nearest="ceil" if True in shrinks else "floor")
    # Outside the image the result is zero, so shifting by this value makes it the fill.
    fill = node.number("extrapolation_value", 0.0)
    if fill == 0 or op.coordinates != "tf_crop_and_resize":
        return _resized(node.build, op, x, changes)
    shifted = _resized(node.build, op, node.build.apply(Subtract(), x, fill), changes)
    return node.build.apply(Add(), shifted, fill)


def _is_given(node: OnnxNode, index: int) -> bool:
    return node.has(index) and element_count(node.operand(index).type.shape) != 0


def _changes(node: OnnxNode, x: Value, op: Resize2D) -> dict[int, _Change]:
    """The axes that change."""
    shape = x.type.shape
    axes = normalize_axes(node.integers("axes", range(len(shape))), len(shape))
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    common_scale = node.choice("keep_aspect_ratio_policy", policies, "stretch")
    scales_at = 2 if node.opset >= 11 else 1
    needed = [1] if op.coordinates == "tf_crop_and_resize" else []
    sizes: list[Any] = node.dims(3) if _is_given(node, 3) else []
    if not sizes:
        needed.append(scales_at)
    require(not sizes or len(sizes) == len(axes), "it needs one size for each axis")
    lengths: list[Any] = [shape[axis] for axis in axes]
    needs_lengths = sizes and common_scale and not all(isinstance(n, int) for n in lengths)
    if UNKNOWN in sizes or not node.known(*needed) or needs_lengths:
        known = dict(zip(axes, sizes, strict=True)) if sizes and not common_scale else {}
        dims = [known.get(axis, UNKNOWN) if axis in axes else dim for axis, dim in enumerate(shape)]
        result = TensorType(dims, x.type.dtype)
        raise NotYetKnown([*needed, 3], result, shape_of=0 if needs_lengths else None)
    if sizes:
        scales = list(map(_ratio, sizes, lengths))
        if common_scale:
            require(None not in scales, "keeping the aspect ratio needs a fixed, positive size")
            scales = [common_scale(scales)] * len(axes)
            sizes = [int(scales[0] * length + 0.5) for length in lengths]
    else:
        scales = node.vector(scales_at) or node.attribute("scales", AttributeProto.FLOATS, [])
        require(len(scales) == len(axes), "it needs one scale for each axis")
        sizes = [None] * len(axes)
    edges = node.vector(1) if op.coordinates == "tf_crop_and_resize" else []
    require(len(edges) in (0, 2 * len(axes)), "the region needs two edges for each axis")
    regions = list(zip(edges[: len(axes)], edges[len(axes) :], strict=True)) or [_WHOLE] * len(axes)
    changes = zip(axes, map(_Change, sizes, scales, regions), strict=True)
    return {
        axis: change
        for axis, change in changes
        if change.region != _WHOLE or not (change.scale == 1 or change.size == shape[axis])
    }


def _ratio(size: Dim, length: Dim) -> float | None:
    if isinstance(size, int) and isinstance(length, int) and length:
        return float(np.float32(size) / np.float32(length))
    return None


def _resized(build: Builder, op: Resize2D, x: Value, changes: dict[int, _Change]) -> Value:
    if x.type.rank == 4 and changes.keys() == {2, 3}:
        return on_image(build, _along(op, [changes[2], changes[3]]), x)
    if x.type.rank == 4 and changes.keys() == {1, 2}:
        return build.apply(_along(op, [changes[1], changes[2]]), x)
    # Every method is separable, so any other case is one axis at a time.
    for axis, change in changes.items():
        shape = x.type.shape
        column = (element_count(shape[:axis]), shape[axis], 1, element_count(shape[axis + 1 :]))
        y = build.apply(_along(op, [change, _Change(1, 1.0)]), build.reshape(x, column))
        x = build.reshape(y, with_dim(shape, axis, y.type.shape[1]))
    return x


def _along(op: Resize2D, changes: Sequence[_Change]) -> Resize2D:
    size, scales, region = zip(*changes, strict=True)
    return replace(
        op,
        size=None if None in size else size,
        scales=None if None in scales else scales,
        region=region,
    )
