"""Convolutions, dense layers and matrix products, each restated as a Layer."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from quantref.arithmetic.dtypes import is_integer
from quantref.graph import TensorType, Value
from quantref.ops.formulas import Real
from quantref.ops.indexing import Slice
from quantref.ops.movement import BroadcastTo, Reshape, Transpose
from quantref.ops.products import Conv2D, ConvTranspose2D, Dense, MatMul, Product
from quantref.ops.step import Step
from quantref.ops.window import Window
from quantref.runtime.lowering.builder import BaseBuilder
from quantref.runtime.lowering.layer import POINTWISE, Layer, ceil_div, for_channels


def as_rows(step: Step) -> Layer:
    """A product as a pointwise layer over the rows of x. The functions below complete it."""
    node = step.node
    assert isinstance(node.op, Product)
    x, w, *bias = node.inputs
    finish: Any = step.numbers
    if isinstance(finish, Real):
        finish = node.op.activation if not is_integer(x.type.dtype) else None
    return Layer(
        x=x,
        w=w,
        bias=bias[0] if bias else None,
        y=node.output,
        shape=(1, x.type.size // x.type.dims[-1], 1, x.type.dims[-1]),
        outputs=node.output.type.dims[-1],
        finish=finish,
        as_filters=np.asarray,
        filters_key=None,
    )


def as_convolution(op: Conv2D, layer: Layer) -> Layer:
    images, height, width, channels = layer.x.type.dims
    window = op.window(layer.w.type.dims)
    shape = (images, height, width, channels)
    convolution = replace(layer, shape=shape, window=window, groups=op.groups)
    is_pointwise = (window.kernel, window.strides) == ((1, 1), (1, 1))
    if is_pointwise and convolution.out_size == (height, width) and not convolution.is_depthwise:
        return replace(convolution, shape=layer.shape, window=POINTWISE)
    return convolution


def without_multiplier(builder: BaseBuilder, layer: Layer, limit: int) -> Layer:
    """A depthwise layer with under `limit` outputs for each channel runs on repeated channels."""
    multiplier = layer.outputs // layer.groups
    if layer.groups < layer.channels or not 1 < multiplier < limit:
        return layer
    if layer.saturates_pairs:
        return layer
    column = builder.compute(Reshape((-1, 1)), layer.x)
    repeated = builder.compute(BroadcastTo((column.type.dims[0], multiplier)), column)
    return replace(layer, x=repeated, shape=(*layer.shape[:3], layer.outputs), groups=layer.outputs)


def as_matrix_product(op: Dense | MatMul) -> MatMul:
    return op if isinstance(op, MatMul) else MatMul(transpose_b=True)


def shares_matrix(op: MatMul, layer: Layer) -> bool:
    """Whether all rows of x meet the same matrix."""
    return layer.w.type.size == layer.w.type.dims[-1 if op.transpose_b else -2] * layer.outputs


def as_matrices(builder: BaseBuilder, op: MatMul, layer: Layer) -> Layer:
    """Unless the matrix is shared, each image of the layer has its own."""
    x, w, y = layer.x, layer.w, layer.y.type
    depth = w.type.dims[-1 if op.transpose_b else -2]
    if op.transpose_a:
        rank = x.type.rank
        x = builder.compute(Transpose((*range(rank - 2), rank - 1, rank - 2)), x)
    if shares_matrix(op, layer):
        shape = (1, y.size // layer.outputs, 1, depth)
    else:
        x, w = (_broadcast(builder, value, y.dims[:-2]) for value in (x, w))
        shape = (math.prod(y.dims[:-2]), y.dims[-2], 1, depth)
    as_filters = partial(_matrix_filters, transposed=op.transpose_b)
    return replace(layer, x=x, w=w, shape=shape, as_filters=as_filters, filters_key=op.transpose_b)


def _matrix_filters(w: np.ndarray, transposed: bool) -> np.ndarray:
    matrix = w.reshape(w.shape[-2:])
    return (matrix if transposed else matrix.T)[:, None, None, :]


def _broadcast(builder: BaseBuilder, matrices: Value, batch: tuple[int, ...]) -> Value:
    shape = (*batch, *matrices.type.dims[-2:])
    if matrices.type.size == math.prod(shape):
        return matrices
    return builder.compute(BroadcastTo(shape), matrices)


def convolve_by_phases(
    builder: BaseBuilder, op: ConvTranspose2D, layer: Layer, emit: Callable[[Layer], None]
) -> None:
    """The outputs at each phase of the stride are an ordinary convolution of the input.

    One layer computes all the phases as further channels, which are then interleaved.
    """
    images, height, width, channels = layer.x.type.dims
    window = op.window(layer.w.type.dims)
    strides, size = op.strides, layer.y.type.dims[1:3]
    kernel: Any = tuple(ceil_div(window.span(axis), strides[axis]) for axis in (0, 1))
    crops = [op.crop(window, (height, width)[axis], axis) for axis in (0, 1)]
    cells = [ceil_div(crops[axis] + size[axis], strides[axis]) for axis in (0, 1)]
    padding: Any = tuple(
        (kernel[axis] - 1, max(0, cells[axis] - (height, width)[axis])) for axis in (0, 1)
    )
    phases = strides[0] * strides[1]
    # Channels go by group, then phase, then the group's own output.
    numbering = np.arange(layer.outputs).reshape(op.groups, 1, -1)
    sources = np.repeat(numbering, phases, axis=1).ravel()
    rows, columns = (max(cells[axis], (height, width)[axis]) for axis in (0, 1))
    spread_shape = (images, rows, columns, op.groups, *strides, layer.outputs // op.groups)
    spread = Value("", layer.y.type.with_shape(spread_shape))
    bias = layer.bias
    if bias is not None:
        kind = TensorType(numbering.shape, bias.type.dtype)
        grouped = builder.viewed(bias, kind)
        repeated = builder.compute(BroadcastTo((op.groups, phases, kind.dims[2])), grouped)
        bias = builder.compute(Reshape((-1,)), repeated)
    convolution = replace(
        layer,
        bias=bias,
        y=spread,
        shape=(images, height, width, channels),
        outputs=len(sources),
        finish=for_channels(layer.finish, sources),
        as_filters=partial(_phase_filters, op=op, kernel=kernel),
        filters_key=op,
        window=Window(kernel, padding=padding),
        groups=op.groups,
    )
    emit(convolution)
    interleaved = builder.compute(Transpose((0, 1, 4, 2, 5, 3, 6)), spread)
    whole_shape = (images, rows * strides[0], columns * strides[1], layer.outputs)
    result = builder.compute(Reshape(whole_shape), interleaved)
    if whole_shape != layer.y.type.dims:
        ends = (crops[0] + size[0], crops[1] + size[1])
        result = builder.compute(Slice(tuple(crops), ends, axes=(1, 2)), result)
    builder.alias(layer.y, result)


def _phase_filters(w: np.ndarray, op: ConvTranspose2D, kernel: tuple[int, int]) -> np.ndarray:
    outputs, rows, columns, depth = w.shape
    (down, across), (row_gap, column_gap) = op.strides, op.dilations
    dense = np.zeros((outputs, kernel[0] * down, kernel[1] * across, depth), w.dtype)
    dense[:, : rows * row_gap : row_gap, : columns * column_gap : column_gap] = w
    by_phase = dense.reshape(op.groups, -1, kernel[0], down, kernel[1], across, depth)
    flipped = by_phase[:, :, ::-1, :, ::-1]
    return flipped.transpose(0, 3, 5, 1, 2, 4, 6).reshape(-1, *kernel, depth)
