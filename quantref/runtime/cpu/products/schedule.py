"""How a layer's input is staged, and where its pixels and taps then lie."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from quantref._kernels.instruction_sets import InstructionSet
from quantref.arithmetic.dtypes import is_byte
from quantref.runtime.cpu.products.kind import Kind
from quantref.runtime.cpu.products.method import Method
from quantref.runtime.cpu.products.packing import taps_per_run
from quantref.runtime.lowering.layer import Layer, ceil_div, round_up, zero_point_of


class Staging(IntEnum):
    IN_PLACE = 0
    COPY = 1
    FLIP = 2
    WIDEN = 3


@dataclass(frozen=True)
class Image:
    """The `Image` struct of staging.pxi."""

    staging: Staging
    height: int
    width: int
    channels: int
    element_bytes: int
    top: int
    left: int
    stride: int
    span: int
    staged_width: int
    staged_pixel_bytes: int
    row_step: int
    partner: int
    flip: int
    center: int
    padding: int

    @property
    def pitch(self) -> int:
        return self.staged_width * self.staged_pixel_bytes

    def band_bytes(self, out_rows: int) -> int:
        return (((out_rows - 1) * self.stride + self.span - 1) // self.row_step + 1) * self.pitch


def staged_zero(layer: Layer, kind: Kind, isa: InstructionSet) -> tuple[int, int, int]:
    """`flip` and `center` for staging, and the staged value of real zero."""
    dtype, zero_point = layer.x.type.dtype, zero_point_of(layer.x.type)
    if not is_byte(dtype):
        return 0, 0, zero_point
    flip = 128 if dtype == np.int8 else 0
    if kind == Kind.WORDS:
        return flip, zero_point + flip, 0
    if kind.is_exact_bytes and isa.dot4_is_signed:
        return flip ^ 128, 0, zero_point + flip - 128
    return flip, 0, zero_point + flip


def describe_image(layer: Layer, method: Method, isa: InstructionSet) -> Image:
    kind, window = method.kind, layer.window
    _, height, width, channels = layer.shape
    (top, bottom), (left, right) = window.pads(height, width)
    stride, dilation = window.strides[0], window.dilations[0]
    rows_in_tap = kind.rows_in_tap
    span = (ceil_div(window.kernel[0], rows_in_tap) - 1) * rows_in_tap * dilation + 1
    if method.sliding:
        span = window.kernel[0]
    row_step = math.gcd(stride, rows_in_tap * dilation if span > 1 else 0)
    out_width = round_up(layer.out_size[1], method.winograd or 1)
    staged_width = (out_width - 1) * window.strides[1] + window.span(1) + layer.abreast - 1
    pixel_bytes = channels * kind.dtype.itemsize
    if kind.is_depthwise:
        pixel_bytes = 4 * min(channels, 2 * isa.lanes)
    flip, center, zero = staged_zero(layer, kind, isa)
    staging = Staging.COPY
    if is_byte(layer.x.type.dtype):
        staging = Staging.WIDEN if kind.dtype == np.int16 else Staging.FLIP
    is_unchanged = staging != Staging.WIDEN and not (flip or top or bottom or left or right)
    run_bytes = layer.depth // math.prod(layer.runs) * kind.dtype.itemsize
    if is_unchanged and run_bytes % 4 == 0 and not (kind.is_depthwise or method.winograd):
        staging, staged_width, row_step = Staging.IN_PLACE, width, 1
    return Image(
        staging=staging,
        height=height,
        width=width,
        channels=channels,
        element_bytes=layer.x.type.dtype.itemsize,
        top=top,
        left=left,
        stride=stride,
        span=span,
        staged_width=staged_width,
        staged_pixel_bytes=pixel_bytes,
        row_step=row_step,
        partner=dilation,
        flip=flip,
        center=center,
        padding=int(np.full(4, zero).astype(kind.dtype).view(np.int32)[0]),
    )


def tap_offsets(layer: Layer, method: Method, image: Image) -> np.ndarray:
    """Where each tap lies from its pixel, in bytes, in the order of `packing.as_taps`."""
    kind, window = method.kind, layer.window
    if method.winograd:
        return 4 * np.arange(ceil_div(image.staged_pixel_bytes, 4))
    row_gap = window.dilations[0] * kind.rows_in_tap
    rows = np.arange(0, image.span, row_gap) // image.row_step * image.pitch
    if not kind.is_depthwise:
        rows = rows[: layer.runs[0]]
    column_count = window.kernel[1] if kind.is_depthwise else layer.runs[1]
    columns = np.arange(column_count) * window.dilations[1] * image.staged_pixel_bytes
    along = 4 * np.arange(1 if kind.is_depthwise else taps_per_run(layer, kind))
    return (rows[:, None, None] + columns[:, None] + along).ravel()


def patch_bytes(method: Method, image: Image, lanes: int) -> int:
    """The size of one transformed Winograd patch. The odd line spreads patches over cache sets."""
    return method.points * round_up(image.staged_pixel_bytes, 4 * lanes) + 64


def pixel_offsets(layer: Layer, method: Method, image: Image, rows: int, lanes: int) -> np.ndarray:
    """Where each pixel of a band lies in the staged input, or each Winograd patch, in bytes."""
    out_width = layer.out_size[1]
    if method.winograd:
        patches = rows // method.winograd * ceil_div(out_width, method.winograd)
        return np.arange(patches) * patch_bytes(method, image, lanes)
    down = np.arange(rows) * (image.stride // image.row_step * image.pitch)
    across = np.arange(out_width) * (layer.window.strides[1] * image.staged_pixel_bytes)
    return (down[:, None] + across).ravel()


def scratch_fields(
    layer: Layer, method: Method, image: Image, rows: int, lanes: int
) -> tuple[int, int]:
    """`work_bytes` of convolution.pyx, and the whole scratch size."""
    panel_bytes = 8 * lanes
    slack = 4 * panel_bytes  # staging writes, and the output stage reads, past their ends
    if method.sliding:
        # Two rows of LAST_CHUNK sums, or one of results.
        row = layer.out_size[1] * layer.outputs * layer.y.type.dtype.itemsize
        return 0, max(2 * 64 * panel_bytes + slack, row)
    staged = 0 if image.staging == Staging.IN_PLACE else image.band_bytes(rows) + slack
    if method.sparse:
        # A tile has 6 pixels or more, but for the last two.
        work, tiles = round_up(staged, 64), rows * layer.out_size[1] // 6 + 2
        return work, work + 64 * panel_bytes + tiles * 4 * (layer.depth + 1) + slack
    if not method.winograd:
        work = round_up(staged, 64)
        return work, work + 3 * 64 * panel_bytes + slack  # LAST_CHUNK sums in int64, and in int32
    side = method.winograd
    across = ceil_div(layer.out_size[1], side)
    sums = method.points * (24 * panel_bytes + 64) + side**2 * across * panel_bytes + slack
    work = round_up(max(staged, sums), 64)
    return work, work + rows // side * across * patch_bytes(method, image, lanes)
