"""Operators that normalize along axes."""

import numpy as np

from quantref.errors import require
from quantref.graph import Kind, Operator, TensorType
from quantref.graph.dims import broadcast, normalize_axes, normalize_axis, unify
from quantref.ops.declaration import operator
from quantref.ops.reductions import Mean


class AlongAxis(Operator):
    accepts = Kind.REAL
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        normalize_axis(self.axis, x.rank)
        return x


def _below_maximum(x: np.ndarray, axis: int, beta: float) -> np.ndarray:
    """`beta * x`, shifted so that its exponential cannot overflow."""
    signed = x if beta >= 0 else -x
    return (signed - signed.max(axis, keepdims=True, initial=-np.inf)) * abs(beta)


@operator
class Softmax(AlongAxis):
    """The softmax of `beta * x`."""

    axis: int = -1
    beta: float = 1.0

    def compute(self, x: np.ndarray) -> np.ndarray:
        powers = np.exp(_below_maximum(x, self.axis, self.beta))
        return powers / powers.sum(self.axis, keepdims=True)


@operator
class LogSoftmax(AlongAxis):
    """The logarithm of the softmax of `beta * x`."""

    axis: int = -1
    beta: float = 1.0

    def compute(self, x: np.ndarray) -> np.ndarray:
        shifted = _below_maximum(x, self.axis, self.beta)
        # The largest term of the sum is 1, and would swallow the small ones: it is left out.
        is_peak = shifted == 0
        others = np.where(is_peak, 0, np.exp(shifted)).sum(self.axis, keepdims=True)
        ties = is_peak.sum(self.axis, keepdims=True, dtype=shifted.dtype) - 1
        return shifted - np.log1p(others + ties)


@operator
class L2Normalize(AlongAxis):
    """`x / max(norm(x), epsilon)` along an axis."""

    axis: int = -1
    epsilon: float = 1e-6

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x / np.maximum(np.sqrt((x * x).sum(self.axis, keepdims=True)), self.epsilon)


@operator
class LocalResponseNorm(AlongAxis):
    """`x / (bias + alpha * s)**beta`, where s sums the squares of `size` neighbours."""

    size: int
    bias: float = 1.0
    alpha: float = 1.0
    beta: float = 0.5
    axis: int = -1

    def infer(self, x: TensorType) -> TensorType:
        require(self.size > 0, "the size must be positive")
        return super().infer(x)

    def compute(self, x: np.ndarray) -> np.ndarray:
        squares = np.moveaxis(x * x, self.axis, 0)
        sums, reach = np.zeros_like(squares), len(squares) - 1
        for offset in range(-min((self.size - 1) // 2, reach), min(self.size // 2, reach) + 1):
            count = len(squares) - abs(offset)
            sums[max(-offset, 0) :][:count] += squares[max(offset, 0) :][:count]
        return x / np.power(self.bias + self.alpha * np.moveaxis(sums, 0, self.axis), self.beta)


@operator
class LayerNorm(Operator):
    """Zero mean and unit variance over `axes`, then an optional scale and bias, which broadcast.

    Over the spatial axes this is instance normalization. Without `center` it is RMS normalization.
    """

    accepts = Kind.REAL
    axes: tuple[int, ...] = (-1,)
    epsilon: float = 1e-5
    center: bool = True

    def infer(
        self, x: TensorType, scale: TensorType | None = None, bias: TensorType | None = None
    ) -> TensorType:
        normalize_axes(self.axes, x.rank)
        shape = broadcast(x.shape, *(kind.shape for kind in (scale, bias) if kind is not None))
        require(len(shape) == x.rank, "the scale and bias cannot have more axes than the input")
        for dim, stretched in zip(x.shape, shape, strict=True):
            unify(dim, stretched, "the dimensions of the input and of its scale or bias")
        return x

    def compute(
        self, x: np.ndarray, scale: np.ndarray | None = None, bias: np.ndarray | None = None
    ) -> np.ndarray:
        mean = Mean(self.axes, keep_dims=True).compute
        if self.center:
            x = x - mean(x)
        x = x / np.sqrt(mean(x * x) + self.epsilon)
        x = x if scale is None else x * scale
        return x if bias is None else x + bias


@operator
class BatchNorm(Operator):
    """Normalize by given statistics along an axis. The mean and variance are outputs too.

    Without `scale`, gamma counts as 1. Without `center`, beta counts as 0.
    """

    accepts = Kind.REAL
    axis: int = 1
    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True

    def infer(
        self,
        x: TensorType,
        gamma: TensorType,
        beta: TensorType,
        mean: TensorType,
        variance: TensorType,
    ) -> tuple[TensorType, ...]:
        channels = x.shape[normalize_axis(self.axis, x.rank)]
        for vector in (gamma, beta, mean, variance):
            require(vector.rank == 1, "the parameters must be vectors")
            unify(channels, vector.shape[0], "the channels of the input and of a parameter")
        return x, mean, variance

    def affine(
        self, gamma: np.ndarray, beta: np.ndarray, mean: np.ndarray, variance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The factor and the offset of each channel."""
        factor = 1 / np.sqrt(variance + self.epsilon) * (gamma if self.scale else 1)
        return factor, -mean * factor + (beta if self.center else 0)

    def compute(self, x: np.ndarray, *parameters: np.ndarray) -> tuple[np.ndarray, ...]:
        shape = x.shape[self.axis], *[1] * (x.ndim - 1 - self.axis % x.ndim)
        factor, offset = (vector.reshape(*shape) for vector in self.affine(*parameters))
        return x * factor + offset, *parameters[2:]
