"""Elementwise operators of one operand. On 8-bit codes each is a table of 256 entries."""

import numpy as np

from quantref.graph import Operator, TensorType
from quantref.ops.activation import RELU, Activation
from quantref.ops.declaration import operator


class Unary(Operator):
    def infer(self, x: TensorType) -> TensorType:
        return x


@operator
class Activate(Unary):
    """An activation on its own: ReLU, ReLU6, any other clamp, or leaky ReLU."""

    activation: Activation = RELU

    def compute(self, x: np.ndarray) -> np.ndarray:
        return self.activation(x)


@operator
class Sigmoid(Unary):
    def compute(self, x: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-x))


@operator
class Tanh(Unary):
    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.tanh(x)


@operator
class HardSwish(Unary):
    def compute(self, x: np.ndarray) -> np.ndarray:
        return x * np.clip(x + 3, 0, 6) / 6


@operator
class Quantize(Unary):
    """Real values, or the codes of another quantization, to the output's quantization."""

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x


@operator
class Dequantize(Unary):
    """Codes to real values."""

    dtype: str = "float32"

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, self.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x
