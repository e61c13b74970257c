"""Builders of spatial operators. Each takes `layout`, "NHWC" or "NCHW"."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from quantref.arithmetic import QuantParams
from quantref.errors import require
from quantref.graph import UNKNOWN, Operator, Value, apply
from quantref.graph.dims import CHANNELS_FIRST, CHANNELS_LAST, unify
from quantref.ops.blocks import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth
from quantref.ops.builders.generic import Operand, as_value, build, declare, naming, settled
from quantref.ops.builders.layers import fill_for, product
from quantref.ops.declaration import frozen
from quantref.ops.dynamic import Late
from quantref.ops.movement import Transpose
from quantref.ops.pooling import AveragePool2D, L2Pool2D, MaxPool2D
from quantref.ops.products import Conv2D, ConvTranspose2D
from quantref.ops.resize import Resize2D
from quantref.ops.window import Window

Sizes = int | Sequence[int]
PaddingLike = str | int | Sequence[Any]

_TO_LAST = Transpose(CHANNELS_LAST)
_TO_FIRST = Transpose(CHANNELS_FIRST)


def _pair(sizes: Any, what: str) -> Any:
    sizes = frozen(sizes)
    pair = sizes if isinstance(sizes, tuple) else (sizes, sizes)
    require(len(pair) == 2, f"{what} must be one number or two, not {sizes!r}")
    return pair


def _padding(padding: PaddingLike) -> Any:
    """A name; an amount for all sides; one for each axis; or (before, after) for each axis."""
    if isinstance(padding, str):
        return padding.lower()
    is_flat = isinstance(padding, Sequence) and len(padding) == 4
    require(not is_flat, f"write padding as ((top, bottom), (left, right)), not {padding!r}")
    return tuple(_pair(amounts, "padding") for amounts in _pair(padding, "padding"))


def _in_layout(layout: str, x: Operand, name: str, body: Callable[[Value, str], Value]) -> Value:
    """`body(x, name)`, which works channels-last, on an x in `layout`."""
    require(layout in ("NHWC", "NCHW"), f"the layout must be NHWC or NCHW, not {layout!r}")
    x = as_value(x)
    require(x.type.rank == 4, f"an image in {layout} needs rank 4, not the type {x.type}")
    if layout == "NHWC":
        return body(x, name)
    return apply(_TO_FIRST, body(apply(_TO_LAST, x), ""), name=name)


def _convolution(declaration: type[Operator], is_depthwise: bool = False) -> Callable[..., Value]:
    def convolve(
        x: Operand,
        w: Operand,
        bias: Operand | None = None,
        *,
        strides: Sizes = 1,
        dilations: Sizes = 1,
        padding: PaddingLike = "valid",
        groups: int | None = None,
        layout: str = "NHWC",
        channels: int | None = None,
        kernel_size: Sizes | None = None,
        name: str = "",
        quant: QuantParams | None = None,
        out_dtype: DTypeLike | None = None,
        **attributes: Any,
    ) -> Value:
        """w is [outputs, height, width, inputs / groups]; with NCHW, its last axis comes second.

        `channels` and `kernel_size` give a parameter its shape. A depthwise convolution has as
        many groups as x has channels.
        """

        def body(image: Value, name: str) -> Value:
            implied: Any = image.type.shape[3] if is_depthwise else 1
            count = implied if groups is None else frozen(groups)
            if is_depthwise:
                unify(implied, count, "the channels and the groups of a depthwise convolution")
            require(isinstance(count, int) and count > 0, f"cannot make {count} groups")
            kernel, depth = _pair(kernel_size, "kernel_size"), image.type.shape[3] // count
            if layout == "NHWC":
                weights = settled(w, [channels, *kernel, depth], image)
            else:
                weights = apply(_TO_LAST, settled(w, [channels, depth, *kernel], image))
            steps = _pair(strides, "strides"), _pair(dilations, "dilations")
            marks = {"depthwise": True} if is_depthwise and count == 1 else {}
            op = declare(declaration, *steps, _padding(padding), count, **marks, **attributes)
            return product(op, image, weights, bias, name=name, quant=quant, out_dtype=out_dtype)

        if layout == "NHWC":
            return _in_layout(layout, x, name, body)
        # The node's own error has the shapes channels-last.
        with naming(f"{declaration.__name__} in {layout}", x, w):
            return _in_layout(layout, x, name, body)

    return convolve


def _pooling(declaration: type[Operator]) -> Callable[..., Value]:
    def pool(
        x: Operand,
        size: Sizes,
        *,
        strides: Sizes | None = None,
        dilations: Sizes = 1,
        padding: PaddingLike = "valid",
        ceil_mode: bool = False,
        **options: Any,
    ) -> Value:
        """Pool over windows of `size`, which by default do not overlap."""
        window = Window(
            _pair(size, "size"),
            _pair(size if strides is None else strides, "strides"),
            _pair(dilations, "dilations"),
            _padding(padding),
            ceil_mode,
        )
        return _spatial(declaration)(x, window, **options)

    return pool


def _spatial(declaration: type[Operator]) -> Callable[..., Value]:
    def builder(
        x: Operand,
        *ordered: Any,
        layout: str = "NHWC",
        name: str = "",
        quant: QuantParams | None = None,
        **named: Any,
    ) -> Value:
        op = declare(declaration, *ordered, **named)

        def body(image: Value, name: str) -> Value:
            fill = [fill_for(image, 0)] if isinstance(op, SpaceToBatch) else []
            return build(op, [image, *fill], name, quant)

        return _in_layout(layout, x, name, body)

    builder.__doc__ = declaration.__doc__
    return builder


conv2d = _convolution(Conv2D)
depthwise_conv2d = _convolution(Conv2D, is_depthwise=True)
conv_transpose2d = _convolution(ConvTranspose2D)
max_pool2d = _pooling(MaxPool2D)
average_pool2d = _pooling(AveragePool2D)
l2_pool2d = _pooling(L2Pool2D)
depth_to_space = _spatial(DepthToSpace)
space_to_depth = _spatial(SpaceToDepth)
space_to_batch = _spatial(SpaceToBatch)
batch_to_space = _spatial(BatchToSpace)


def resize2d(
    x: Operand,
    size: Value | Sizes | None = None,
    method: str = "linear",
    coordinates: str | None = None,
    *,
    layout: str = "NHWC",
    name: str = "",
    quant: QuantParams | None = None,
    **attributes: Any,
) -> Value:
    """Resize to `size`, which may be a vector known only at run time, or by `scales`.

    Coordinates default to "asymmetric" for "nearest" and otherwise to "half_pixel". As in TVM,
    "nearest" rounds with aligned corners and otherwise floors, unless `nearest` says how.
    """
    coordinates = coordinates or ("asymmetric" if method == "nearest" else "half_pixel")
    if method == "nearest" and coordinates != "align_corners":
        attributes.setdefault("nearest", "floor_epsilon")
    if attributes.get("scales") is not None:
        attributes["scales"] = _pair(attributes["scales"], "scales")
    # A size that arrives at run time has a placeholder until then.
    given = 1 if isinstance(size, Value) else size
    fixed = None if given is None else _pair(given, "size")
    op = declare(Resize2D, fixed, method, coordinates, **attributes)

    def body(image: Value, name: str) -> Value:
        if not isinstance(size, Value):
            return build(op, [image], name, quant)
        is_pair = size.type.shape in ((2,), (UNKNOWN,)) and size.type.dtype.kind in "iu"
        require(is_pair, f"the size of Resize2D must be two integers, not {size.type}")
        batch, _, _, channels = apply(op, image).type.shape
        late = Late(op, ("size",), ((batch, UNKNOWN, UNKNOWN, channels),))
        return build(late, [image, size], name, quant)

    return _in_layout(layout, x, name, body)
