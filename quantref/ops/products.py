"""Operators that sum products: convolutions, dense layers and matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from quantref.arithmetic.dtypes import is_integer
from quantref.errors import require
from quantref.graph import Dim, Kind, Operator, Shape, TensorType
from quantref.graph.dims import broadcast, unify
from quantref.graph.verifier import kind_of
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.declaration import operator
from quantref.ops.window import Padding, Pair, Window


class Product(Operator):
    """`activation(accumulate(x, w) + bias)`, with one bias for each index of the last axis.

    On integers the output is the int32 accumulator, unless it is given a quantization.
    """

    accepts = Kind.NUMBER
    activation: Activation

    def shape(self, x: TensorType, w: TensorType) -> Shape:
        raise NotImplementedError

    def accumulate(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def channel_axis(self, w: TensorType) -> int:
        """The axis of `w` that becomes the last axis of the output."""
        return 0

    def infer(self, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
        shape = self.shape(x, w)
        # Codes and plain integers mix, as do codes and floats.
        kinds = {kind_of(each) for each in (x, w, bias) if each is not None} - {Kind.QUANTIZED}
        is_coherent = kinds <= {Kind.FLOAT} or kinds == {Kind.INTEGER}
        require(is_coherent, "operands that are not quantized must be all floats or all integers")
        if bias is not None:
            require(bias.rank == 1, "the bias must be a vector")
            shape = (*shape[:-1], unify(shape[-1], bias.shape[0], "output channels and biases"))
        return TensorType(shape, np.int32 if is_integer(x.dtype) else x.dtype)

    def compute(self, x: np.ndarray, w: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        if is_integer(x.dtype) and is_integer(w.dtype):
            x, w = x.astype(np.int64), w.astype(np.int64)
        sums = self.accumulate(x, w)
        return self.activation(sums if bias is None else sums + bias)


def _check_convolution(x: TensorType, w: TensorType, groups: int) -> None:
    require(x.rank == 4 and w.rank == 4, "the input and the weights must have rank 4")
    require(w.is_static, "the weights need a fixed shape")
    require(
        groups > 0 and w.dims[0] % groups == 0,
        f"{w.dims[0]} output channels do not split into {groups} groups",
    )
    unify(x.shape[3], w.dims[3] * groups, "the channels of the input and the weights")


def _mix_channels(pixels: np.ndarray, tap: np.ndarray, groups: int) -> np.ndarray:
    """Images times the weights of one kernel position, which are [outputs, channels / groups]."""
    outputs, depth = tap.shape
    rows = pixels.reshape(math.prod(pixels.shape[:3]), groups, depth)
    grouped = tap.reshape(groups, outputs // groups, depth)
    if depth == 1:
        mixed = rows * grouped[:, :, 0]
    else:
        mixed = (rows.swapaxes(0, 1) @ grouped.swapaxes(1, 2)).swapaxes(0, 1)
    return mixed.reshape(*pixels.shape[:3], outputs)


@operator
class Conv2D(Product):
    """x is [batch, height, width, channels] and w is [outputs, height, width, channels / groups].

    A depthwise convolution has as many groups as input channels. `depthwise` marks one that has
    a single channel, since runtimes may round the two kinds differently.
    """

    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: Padding = "valid"
    groups: int = 1
    activation: Activation = LINEAR
    depthwise: bool = False

    def window(self, w_shape: Sequence[Any]) -> Window:
        return Window((w_shape[1], w_shape[2]), self.strides, self.dilations, self.padding)

    def is_depthwise(self, w: TensorType) -> bool:
        return (self.groups > 1 or self.depthwise) and w.shape[3] == 1

    def rule_names(self, *inputs: TensorType) -> tuple[str, ...]:
        return ("DepthwiseConv2D", "Conv2D") if self.is_depthwise(inputs[1]) else ("Conv2D",)

    def shape(self, x: TensorType, w: TensorType) -> Shape:
        _check_convolution(x, w, self.groups)
        window = self.window(w.shape)
        window.check_padding(*x.shape[1:3])
        return (x.shape[0], *window.output_size(*x.shape[1:3]), w.shape[0])

    def accumulate(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        sums: Any = 0
        for (row, column), pixels in self.window(w.shape).taps(x):
            sums += _mix_channels(pixels, w[:, row, column], self.groups)
        return sums


@operator
class ConvTranspose2D(Product):
    """Each input pixel adds a scaled kernel to the output. Operands are laid out as for Conv2D.

    Padding crops the output, and `output_padding` extends its far edges. `size` sets its height
    and width outright.
    """

    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: Padding = "valid"
    groups: int = 1
    activation: Activation = LINEAR
    output_padding: Pair = (0, 0)
    size: Pair | None = None

    def window(self, w_shape: Sequence[Any]) -> Window:
        return Window((w_shape[1], w_shape[2]), self.strides, self.dilations, self.padding)

    def _uncropped(self, window: Window, length: Any, axis: int) -> Any:
        return (length - 1) * self.strides[axis] + window.span(axis) + self.output_padding[axis]

    def output_length(self, window: Window, length: Dim, axis: int) -> Dim:
        if self.size is not None:
            return self.size[axis]
        if self.padding in ("same", "same_lower"):
            return length * self.strides[axis]
        if isinstance(self.padding, str):
            cropped = 2 * window.span(axis) - 2 if self.padding == "full" else 0
        else:
            cropped = sum(self.padding[axis])
        return self._uncropped(window, length, axis) - cropped

    def crop(self, window: Window, length: int, axis: int) -> int:
        """Input index i and kernel index k meet at `i * stride + k * dilation - crop`."""
        if not isinstance(self.padding, str):
            return self.padding[axis][0]
        if self.padding == "valid":
            return 0
        total = self._uncropped(window, length, axis) - self.output_length(window, length, axis)
        return (max(total, 0) + (self.padding == "same_lower")) // 2

    def shape(self, x: TensorType, w: TensorType) -> Shape:
        _check_convolution(x, w, self.groups)
        require(min(self.output_padding) >= 0, "output padding cannot be negative")
        window = self.window(w.shape)
        size = (self.output_length(window, x.shape[1 + axis], axis) for axis in (0, 1))
        return (x.shape[0], *size, w.shape[0])

    def accumulate(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        window = self.window(w.shape)
        size: Any = [self.output_length(window, x.shape[1 + axis], axis) for axis in (0, 1)]
        sums = np.zeros((len(x), *size, len(w)), np.result_type(x, w))

        def meeting(index: int, axis: int) -> tuple[slice, slice]:
            """The input and output indices that a kernel index connects."""
            length, stride = x.shape[1 + axis], self.strides[axis]
            offset = index * self.dilations[axis] - self.crop(window, length, axis)
            first = max(0, -(offset // stride))
            count = max(0, min(length, -((offset - size[axis]) // stride)) - first)
            start = first * stride + offset
            return slice(first, first + count), slice(start, start + count * stride, stride)

        for row, column in np.ndindex(*window.kernel):
            (rows, to_rows), (columns, to_columns) = meeting(row, 0), meeting(column, 1)
            mixed = _mix_channels(x[:, rows, columns], w[:, row, column], self.groups)
            sums[:, to_rows, to_columns] += mixed
        return sums


def _with_units(outputs: Dim, units: int | None) -> Dim:
    return outputs if units is None else unify(outputs, units, "the weights' outputs and units")


@operator
class Dense(Product):
    """`x @ w.T + bias` over the last axis of x; w is [units, features].

    `asymmetric_inputs` tells a runtime how to quantize a float x that meets 8-bit weights.
    """

    activation: Activation = LINEAR
    asymmetric_inputs: bool = False
    units: int | None = None

    def shape(self, x: TensorType, w: TensorType) -> Shape:
        require(x.rank >= 1 and w.rank == 2, "the weights must be a matrix, the input no scalar")
        unify(x.shape[-1], w.shape[1], "the features of the input and the weights")
        return (*x.shape[:-1], _with_units(w.shape[0], self.units))

    def accumulate(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        return x @ w.T


@operator
class MatMul(Product):
    """A matrix product over the last two axes, broadcast over the others."""

    transpose_a: bool = False
    transpose_b: bool = False
    activation: Activation = LINEAR
    asymmetric_inputs: bool = False
    units: int | None = None

    def channel_axis(self, w: TensorType) -> int:
        return w.rank - (2 if self.transpose_b else 1)

    def shape(self, x: TensorType, w: TensorType) -> Shape:
        require(x.rank >= 2 and w.rank >= 2, "both operands need a rank of at least 2")
        rows, x_depth = x.shape[:-3:-1] if self.transpose_a else x.shape[-2:]
        w_depth, columns = w.shape[:-3:-1] if self.transpose_b else w.shape[-2:]
        unify(x_depth, w_depth, "the inner dimensions")
        return (*broadcast(x.shape[:-2], w.shape[:-2]), rows, _with_units(columns, self.units))

    def accumulate(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        return (x.mT if self.transpose_a else x) @ (w.mT if self.transpose_b else w)
