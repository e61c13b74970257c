"""Elementwise operators of one operand. On 8-bit codes each is a table of 256 entries."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from quantref.arithmetic.dtypes import is_float
from quantref.graph import Kind, Operator, TensorType
from quantref.ops.activation import RELU, Activation
from quantref.ops.declaration import operator


class Unary(Operator):
    function: ClassVar[Callable[..., np.ndarray]]

    def infer(self, x: TensorType) -> TensorType:
        return x

    def compute(self, x: np.ndarray) -> np.ndarray:
        return type(self).function(x)


class RealFunction(Unary):
    accepts = Kind.REAL


class Predicate(RealFunction):
    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, np.bool_)


def erf(x: np.ndarray) -> np.ndarray:
    if np.size(x) <= 1024:  # enough for a table, and spares SciPy's slow import
        return np.vectorize(math.erf, otypes=[x.dtype])(x)
    from scipy import special

    return special.erf(x)


@operator
class Activate(Unary):
    """An activation on its own: ReLU, ReLU6, any other clamp, or leaky ReLU."""

    accepts = Kind.NUMBER
    activation: Activation = RELU

    def attributes(self) -> dict[str, Any]:
        """Even the default, since the operator's name does not say which activation it is."""
        return {"activation": self.activation}

    def compute(self, x: np.ndarray) -> np.ndarray:
        return self.activation(x)


@operator
class Sigmoid(RealFunction):
    """`1 / (1 + exp(-x))`."""

    def compute(self, x: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-x))


@operator
class Tanh(RealFunction):
    function = np.tanh


@operator
class HardSwish(RealFunction):
    """`x * clip(x + 3, 0, 6) / 6`."""

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x * np.clip(x + 3, 0, 6) / 6


@operator
class Quantize(RealFunction):
    """Real values, or the codes of another quantization, to the output's quantization."""

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x


@operator
class Dequantize(RealFunction):
    """Codes to real values."""

    dtype: str = "float32"

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, self.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x


@operator
class Cast(Unary):
    """Another dtype. Floats truncate toward zero, and integers wrap."""

    accepts = Kind.ANY
    dtype: str

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, self.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        if is_float(x.dtype) and np.dtype(self.dtype).kind in "iu" and self.dtype != "uint64":
            # Processors differ on a float that does not fit. This is x86's answer.
            x = np.where(np.abs(x) < 2.0**63, x, -(2.0**63)).astype(np.int64)
        return x.astype(self.dtype)


@operator
class Silu(RealFunction):
    """`x * sigmoid(x)`."""

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x / (1 + np.exp(-x))


@operator
class Gelu(RealFunction):
    """`x * (1 + erf(x / sqrt(2))) / 2`, or its approximation by tanh."""

    approximate: bool = False

    def compute(self, x: np.ndarray) -> np.ndarray:
        if self.approximate:
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@operator
class HardSigmoid(RealFunction):
    """`clip(alpha * x + beta, 0, 1)`."""

    alpha: float = 1 / 6
    beta: float = 0.5

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.clip(x * self.alpha + self.beta, 0, 1)


@operator
class Elu(RealFunction):
    """x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    alpha: float = 1.0

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.where(x < 0, self.alpha * np.expm1(x), x)


@operator
class Softplus(RealFunction):
    """`log(1 + exp(x))`."""

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp(x, 0)


@operator
class Rsqrt(RealFunction):
    """`1 / sqrt(x)`."""

    def compute(self, x: np.ndarray) -> np.ndarray:
        return 1 / np.sqrt(x)


@operator
class Erf(RealFunction):
    """Gauss's error function."""

    function = erf


@operator
class Round(RealFunction):
    """To the nearest whole number, with ties to even."""

    function = np.rint


@operator
class Abs(Unary):
    accepts = Kind.NUMBER
    function = np.abs


@operator
class Negate(Unary):
    accepts = Kind.NUMBER
    function = np.negative


@operator
class Sign(Unary):
    accepts = Kind.NUMBER
    function = np.sign


@operator
class Square(Unary):
    accepts = Kind.NUMBER
    function = np.square


@operator
class Floor(RealFunction):
    function = np.floor


@operator
class Ceil(RealFunction):
    function = np.ceil


@operator
class Reciprocal(RealFunction):
    function = np.reciprocal


@operator
class Sqrt(RealFunction):
    function = np.sqrt


@operator
class Exp(RealFunction):
    function = np.exp


@operator
class Log(RealFunction):
    function = np.log


@operator
class Log1p(RealFunction):
    function = np.log1p


@operator
class Expm1(RealFunction):
    function = np.expm1


@operator
class Sin(RealFunction):
    function = np.sin


@operator
class Cos(RealFunction):
    function = np.cos


@operator
class Tan(RealFunction):
    function = np.tan


@operator
class Asin(RealFunction):
    function = np.arcsin


@operator
class Acos(RealFunction):
    function = np.arccos


@operator
class Atan(RealFunction):
    function = np.arctan


@operator
class Sinh(RealFunction):
    function = np.sinh


@operator
class Cosh(RealFunction):
    function = np.cosh


@operator
class Asinh(RealFunction):
    function = np.arcsinh


@operator
class Acosh(RealFunction):
    function = np.arccosh


@operator
class Atanh(RealFunction):
    function = np.arctanh


@operator
class BitwiseNot(Unary):
    accepts = Kind.INTEGER
    function = np.invert


@operator
class LogicalNot(Predicate):
    accepts = Kind.BOOL
    function = np.logical_not


@operator
class IsNan(Predicate):
    function = np.isnan


@operator
class IsInf(Predicate):
    function = np.isinf
