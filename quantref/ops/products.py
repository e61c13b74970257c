"""Operators that sum products: convolutions, dense layers and matrix products."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quantref.arithmetic.dtypes import is_integer
from quantref.errors import require
from quantref.graph import Operator, Shape, TensorType
from quantref.graph.dims import broadcast, unify
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.declaration import operator
from quantref.ops.window import Padding, Pair, Window


class Product(Operator):
    """`activation(accumulate(x, w) + bias)`, with one bias for each index of the last axis.

    On integers the output is the int32 accumulator, unless it is given a quantization.
    """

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
        if bias is not None:
            require(bias.rank == 1, "the bias must be a vector")
            shape = (*shape[:-1], unify(shape[-1], bias.shape[0], "output channels and biases"))
        return TensorType(shape, np.int32 if is_integer(x.dtype) else x.dtype)

    def compute(self, x: np.ndarray, w: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        if is_integer(x.dtype):
            x, w = x.astype(np.int64), w.astype(np.int64)
        sums = self.accumulate(x, w)
        return self.activation(sums if bias is None else sums + bias)


@operator
class Conv2D(Product):
    """x is [batch, height, width, channels] and w is [outputs, height, width, channels / groups].

    A depthwise convolution has as many groups as input channels.
    """

    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: Padding = "valid"
    groups: int = 1
    activation: Activation = LINEAR

    def window(self, w_shape: Sequence[Any]) -> Window:
        return Window((w_shape[1], w_shape[2]), self.strides, self.dilations, self.padding)

    def is_depthwise(self, w: TensorType) -> bool:
        return self.groups > 1 and w.shape[3] == 1

    def rule_names(self, *inputs: TensorType) -> tuple[str, ...]:
        return ("DepthwiseConv2D", "Conv2D") if self.is_depthwise(inputs[1]) else ("Conv2D",)

    def shape(self, x: TensorType, w: TensorType) -> Shape:
        require(x.rank == 4 and w.rank == 4, "the input and the weights must have rank 4")
        require(w.is_static, "the weights need a fixed shape")
        require(
            self.groups > 0 and w.dims[0] % self.groups == 0,
            f"{w.dims[0]} output channels do not split into {self.groups} groups",
        )
        unify(x.shape[3], w.dims[3] * self.groups, "the channels of the input and the weights")
        return (x.shape[0], *self.window(w.shape).output_size(*x.shape[1:3]), w.shape[0])

    def accumulate(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        outputs, _, _, depth = w.shape
        grouped = w.reshape(self.groups, outputs // self.groups, *w.shape[1:])
        sums: Any = 0
        for (row, column), pixels in self.window(w.shape).taps(x):
            count = int(np.prod(pixels.shape[:3]))
            rows = pixels.reshape(count, self.groups, depth)
            tap = grouped[:, :, row, column]
            if depth == 1:
                sums += rows * tap[:, :, 0]
            else:
                sums += (rows.swapaxes(0, 1) @ tap.swapaxes(1, 2)).swapaxes(0, 1)
        return sums.reshape(*pixels.shape[:3], outputs)


@operator
class Dense(Product):
    """`x @ w.T + bias` over the last axis of x; w is [units, features]."""

    activation: Activation = LINEAR

    def shape(self, x: TensorType, w: TensorType) -> Shape:
        require(x.rank >= 1 and w.rank == 2, "the weights must be a matrix, the input no scalar")
        unify(x.shape[-1], w.shape[1], "the features of the input and the weights")
        return (*x.shape[:-1], w.shape[0])

    def accumulate(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        return x @ w.T


@operator
class MatMul(Product):
    """A matrix product over the last two axes, broadcast over the others."""

    transpose_a: bool = False
    transpose_b: bool = False
    activation: Activation = LINEAR

    def channel_axis(self, w: TensorType) -> int:
        return w.rank - (2 if self.transpose_b else 1)

    def shape(self, x: TensorType, w: TensorType) -> Shape:
        require(x.rank >= 2 and w.rank >= 2, "both operands need a rank of at least 2")
        rows, x_depth = x.shape[:-3:-1] if self.transpose_a else x.shape[-2:]
        w_depth, columns = w.shape[:-3:-1] if self.transpose_b else w.shape[-2:]
        unify(x_depth, w_depth, "the inner dimensions")
        return (*broadcast(x.shape[:-2], w.shape[:-2]), rows, columns)

    def accumulate(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        return (x.mT if self.transpose_a else x) @ (w.mT if self.transpose_b else w)
