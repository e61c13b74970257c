"""Convolutions, pooling and other operators on images, which are channels-last here."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quantref.arithmetic import QuantParams
from quantref.errors import require
from quantref.formats.onnx.builder import Builder
from quantref.formats.onnx.names import AUTO_PADS
from quantref.formats.onnx.node import NotYetKnown, OnnxNode, reads
from quantref.graph import Operator, Value, constant
from quantref.graph.dims import CHANNELS_FIRST, CHANNELS_LAST
from quantref.ops import binary, reductions, unary
from quantref.ops.blocks import DepthToSpace, SpaceToDepth
from quantref.ops.indexing import Gather
from quantref.ops.movement import ExpandDims, Squeeze
from quantref.ops.pooling import AveragePool2D, MaxPool2D
from quantref.ops.products import Conv2D, ConvTranspose2D
from quantref.ops.window import Window


def spatial_rank(x: Value) -> int:
    require(x.type.rank in (3, 4), f"only 1 or 2 spatial axes are supported, not {x.type.rank - 2}")
    return x.type.rank - 2


def as_image(build: Builder, x: Value) -> Value:
    """A signal becomes an image of height 1."""
    return x if spatial_rank(x) == 2 else build.apply(ExpandDims((2,)), x)


def on_image(
    build: Builder, op: Operator, x: Value, *others: Value, quant: QuantParams | None = None
) -> Value:
    """A channels-last operator on a channels-first image or signal."""
    y = build.apply(op, build.transpose(as_image(build, x), CHANNELS_LAST), *others, quant=quant)
    y = build.transpose(y, CHANNELS_FIRST)
    return y if x.type.rank == 4 else build.apply(Squeeze((2,)), y)


def _pair(node: OnnxNode, name: str, rank: int, neutral: int) -> Any:
    values = node.integers(name, (neutral,) * rank)
    require(len(values) == rank, f"'{name}' needs {rank} values")
    return (neutral, *values)[-2:]


def _padding(node: OnnxNode, rank: int) -> Any:
    automatic = node.choice("auto_pad", AUTO_PADS | {"NOTSET": None}, "NOTSET")
    pads = node.integers("pads", (0,) * 2 * rank)
    require(len(pads) == 2 * rank, f"'pads' needs {2 * rank} values")
    require(not (automatic and any(pads)), "it has both auto_pad and pads")
    if automatic or not any(pads):
        return automatic or "valid"
    return ((0, 0), *zip(pads[:rank], pads[rank:], strict=True))[-2:]


def _geometry(node: OnnxNode, x: Value) -> tuple[Any, Any, Any]:
    """Strides, dilations and padding."""
    rank = spatial_rank(x)
    return _pair(node, "strides", rank, 1), _pair(node, "dilations", rank, 1), _padding(node, rank)


def _check_kernel(node: OnnxNode, x: Value, w: Value) -> None:
    require(w.type.rank == x.type.rank, "the input and the weights need one rank")
    kernel = w.type.shape[2:]
    require(node.integers("kernel_shape", kernel) == kernel, "kernel_shape is not the weights'")


def convolution(
    node: OnnxNode, x: Value, w: Value, bias: Sequence[Value], quant: QuantParams | None = None
) -> Value:
    _check_kernel(node, x, w)
    op = Conv2D(*_geometry(node, x), node.integer("group", 1))
    w = node.build.weights(as_image(node.build, w), CHANNELS_LAST)
    return on_image(node.build, op, x, w, *bias, quant=quant)


def optional(node: OnnxNode, index: int) -> list[Value]:
    return [node.input(index)] if node.has(index) else []


@reads("Conv")
def _conv(node: OnnxNode) -> Value:
    return convolution(node, node.input(0), node.input(1), optional(node, 2))


@reads("ConvTranspose")
def _conv_transpose(node: OnnxNode) -> Value:
    x, w, build = node.input(0), node.input(1), node.build
    _check_kernel(node, x, w)
    rank, groups = spatial_rank(x), node.integer("group", 1)
    strides, dilations, padding = _geometry(node, x)
    size: Any = None
    if "output_shape" in node.attributes:
        size = (1, *node.integers("output_shape")[-rank:])[-2:]
        require(len(size) == 2, "'output_shape' is too short")
        padding = "same" if padding == "same" else "same_lower"
    extra = _pair(node, "output_padding", rank, 0)
    op = ConvTranspose2D(strides, dilations, padding, groups, output_padding=extra, size=size)
    w = as_image(build, w)
    if groups == 1:
        w = build.weights(w, (1, 2, 3, 0))
    else:
        require(groups > 0 and w.type.is_static, "it needs positive groups and fixed weights")
        channels, outputs, *kernel = w.type.dims
        grouped = build.reshape(w, (groups, channels // groups, outputs, *kernel))
        w = build.reshape(
            build.transpose(grouped, (0, 2, 3, 4, 1)), (groups * outputs, *kernel, -1)
        )
    return on_image(build, op, x, w, *optional(node, 2))


def window_of(node: OnnxNode, x: Value) -> Window:
    require("kernel_shape" in node.attributes, "the attribute 'kernel_shape' is missing")
    kernel = _pair(node, "kernel_shape", spatial_rank(x), 1)
    return Window(kernel, *_geometry(node, x), ceil_mode=node.flag("ceil_mode"))


@reads("MaxPool")
def _max_pool(node: OnnxNode) -> Value:
    node.ignore("storage_order")
    return on_image(node.build, MaxPool2D(window_of(node, node.moved())), node.moved())


def average_pool(node: OnnxNode, x: Value) -> AveragePool2D:
    return AveragePool2D(window_of(node, x), node.flag("count_include_pad"))


@reads("AveragePool")
def _average_pool(node: OnnxNode) -> Value:
    return on_image(node.build, average_pool(node, node.input()), node.input())


def _spatial_axes(x: Value) -> tuple[int, ...]:
    require(x.type.rank >= 3, "the input needs a spatial axis")
    return tuple(range(2, x.type.rank))


def global_average(axes: tuple[int, ...]) -> Operator:
    return reductions.Mean(axes, keep_dims=True, pooling=True)


@reads("GlobalAveragePool")
def _global_average_pool(node: OnnxNode) -> Value:
    return node.build.apply(global_average(_spatial_axes(node.input())), node.input())


@reads("GlobalMaxPool")
def _global_max_pool(node: OnnxNode) -> Value:
    return node.build.apply(reductions.ReduceMax(_spatial_axes(node.input()), True), node.input())


@reads("LpPool", "GlobalLpPool")
def _lp_pool(node: OnnxNode) -> Value:
    x, order, apply = node.input(), node.integer("p", 2), node.build.apply
    require(order > 0, "p must be positive")
    powers = apply(binary.Power(), apply(unary.Abs(), x), order)
    if node.kind == "GlobalLpPool":
        sums = apply(reductions.Sum(_spatial_axes(x), True), powers)
    else:
        window = window_of(node, x)
        require(not window.ceil_mode, "ceil_mode is not supported")
        means = on_image(node.build, AveragePool2D(window, count_padding=True), powers)
        sums = apply(binary.Multiply(), means, float(window.kernel[0] * window.kernel[1]))
    return apply(binary.Power(), sums, 1 / order)


@reads("DepthToSpace")
def _depth_to_space(node: OnnxNode) -> Value:
    require(node.operand(0).type.rank == 4, "the input must have rank 4")
    order = node.choice("mode", {"DCR": "dcr", "CRD": "crd"}, "DCR")
    return on_image(node.build, DepthToSpace(node.integer("blocksize"), order), node.moved())


@reads("SpaceToDepth")
def _space_to_depth(node: OnnxNode) -> Value:
    require(node.operand(0).type.rank == 4, "the input must have rank 4")
    block = node.integer("blocksize")
    y = on_image(node.build, SpaceToDepth(block), node.moved())
    if node.choice("mode", {"DCR": True, "CRD": False}, "DCR"):
        return y
    channels = y.type.shape[1]
    if not isinstance(channels, int):
        raise NotYetKnown([], y.type, shape_of=0)
    order = np.arange(channels).reshape(block**2, -1).T.ravel()
    return node.build.apply(Gather(1), y, constant(order))
