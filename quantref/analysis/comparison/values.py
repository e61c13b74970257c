"""Real values of stored tensors, and sums of their errors."""

import math
from dataclasses import dataclass

import numpy as np

from quantref.analysis.metrics import decibels
from quantref.arithmetic import Quantizing, dequantize, quantize
from quantref.arithmetic.dtypes import integer_range, is_float
from quantref.graph import TensorType


def is_real(kind: TensorType) -> bool:
    return kind.quant is not None or is_float(kind.dtype)


def to_real(kind: TensorType, stored: np.ndarray) -> np.ndarray:
    if kind.quant is None:
        return np.asarray(stored, np.float32)
    return dequantize(stored, kind.quant)


def to_stored(kind: TensorType, real: np.ndarray) -> np.ndarray:
    if kind.quant is None:
        return np.asarray(real, kind.dtype, order="C")
    return np.asarray(quantize(real, kind.quant, Quantizing.EVEN), order="C")


def real_limits(kind: TensorType, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest real values of a quantized type, shaped to broadcast."""
    scale, zero_point = kind.params.along(shape)
    low, high = (np.float32(scale * (code - zero_point)) for code in integer_range(kind.dtype))
    return np.asarray(low), np.asarray(high)


def clip(kind: TensorType, real: np.ndarray) -> np.ndarray:
    """The values that rounding alone can reach: those within half a step of the range."""
    if kind.quant is None:
        return real
    low, high = real_limits(kind, real.shape)
    margin = kind.quant.along(real.shape)[0] / 2
    return np.clip(real, low - margin, high + margin)


def inner(first: np.ndarray, second: np.ndarray) -> float:
    """A dot product that survives masks: huge values do not overflow; infinities drop out."""
    total = float(np.vdot(first, second))
    if math.isfinite(total):
        return total
    products = np.multiply(first, second, dtype=np.float64)
    return float(products[np.isfinite(products)].sum())


def energy(values: np.ndarray) -> float:
    return inner(values, values)


@dataclass
class Likeness:
    """Running sums that give a tensor's signal-to-noise ratio and cosine."""

    signal: float = 0.0
    noise: float = 0.0
    product: float = 0.0
    other: float = 0.0

    def add(self, expected: np.ndarray, actual: np.ndarray) -> None:
        self.signal += energy(expected)
        self.other += energy(actual)
        self.product += inner(expected, actual)
        is_broken = np.isnan(actual).any() and not np.isnan(expected).any()
        self.noise += math.inf if is_broken else energy(actual - expected)

    @property
    def snr(self) -> float:
        return decibels(self.signal, self.noise)

    @property
    def cosine(self) -> float:
        lengths = math.sqrt(self.signal) * math.sqrt(self.other)
        return min(self.product / lengths, 1.0) if lengths else float(self.noise == 0)


def likeness(expected: np.ndarray, actual: np.ndarray) -> Likeness:
    sums = Likeness()
    sums.add(expected, actual)
    return sums
