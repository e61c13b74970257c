"""Elementwise operators of two operands, which broadcast."""

from typing import ClassVar

import numpy as np

from quantref.arithmetic.dtypes import is_integer
from quantref.errors import require
from quantref.graph import Kind, Operator, TensorType
from quantref.graph.dims import broadcast
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.declaration import operator


class Binary(Operator):
    accepts = Kind.NUMBER
    function: ClassVar[np.ufunc]

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require(a.dtype == b.dtype or a.quant or b.quant, "the operands need one dtype")
        return TensorType(broadcast(a.shape, b.shape), a.dtype, a.quant)

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.function(a, b)


class ActivatedBinary(Binary):
    activation: Activation

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.activation(self.function(a, b))


class Comparison(Binary):
    accepts = Kind.ANY

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return TensorType(super().infer(a, b).shape, np.bool_)


@operator
class Add(ActivatedBinary):
    function = np.add
    activation: Activation = LINEAR


@operator
class Subtract(ActivatedBinary):
    function = np.subtract
    activation: Activation = LINEAR


@operator
class Multiply(ActivatedBinary):
    function = np.multiply
    activation: Activation = LINEAR


@operator
class Maximum(Binary):
    function = np.maximum


@operator
class Minimum(Binary):
    function = np.minimum


@operator
class Divide(ActivatedBinary):
    """`a / b`. Integers divide toward zero."""

    activation: Activation = LINEAR

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.activation((a - np.fmod(a, b)) // b if is_integer(a.dtype) else a / b)


@operator
class FloorDivide(Binary):
    """`floor(a / b)`."""

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a // b if is_integer(a.dtype) else np.floor(a / b)


@operator
class FloorMod(Binary):
    """The remainder that has the divisor's sign."""

    function = np.mod


@operator
class Mod(Binary):
    """The remainder that has the dividend's sign."""

    function = np.fmod


@operator
class Power(Binary):
    """`a**b`. The exponent may have another dtype than the base."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return a.with_shape(broadcast(a.shape, b.shape))

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if not is_integer(a.dtype):
            return np.power(a, b.astype(a.dtype, copy=False))
        if is_integer(b.dtype) and not (b < 0).any():
            return np.power(a, b.astype(a.dtype))
        return np.power(a.astype(np.float64), b)


@operator
class SquaredDifference(Binary):
    """`(a - b)**2`."""

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.square(a - b)


@operator
class PRelu(Binary):
    """a where it is positive, and `a * b` elsewhere."""

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(a < 0, a * b, a)


@operator
class Atan2(Binary):
    accepts = Kind.REAL
    function = np.arctan2


@operator
class BitwiseAnd(Binary):
    accepts = Kind.INTEGER
    function = np.bitwise_and


@operator
class BitwiseOr(Binary):
    accepts = Kind.INTEGER
    function = np.bitwise_or


@operator
class BitwiseXor(Binary):
    accepts = Kind.INTEGER
    function = np.bitwise_xor


@operator
class ShiftLeft(Binary):
    accepts = Kind.INTEGER
    function = np.left_shift


@operator
class ShiftRight(Binary):
    accepts = Kind.INTEGER
    function = np.right_shift


@operator
class LogicalAnd(Binary):
    accepts = Kind.BOOL
    function = np.logical_and


@operator
class LogicalOr(Binary):
    accepts = Kind.BOOL
    function = np.logical_or


@operator
class LogicalXor(Binary):
    accepts = Kind.BOOL
    function = np.logical_xor


@operator
class Equal(Comparison):
    function = np.equal


@operator
class NotEqual(Comparison):
    function = np.not_equal


@operator
class Less(Comparison):
    function = np.less


@operator
class LessEqual(Comparison):
    function = np.less_equal


@operator
class Greater(Comparison):
    function = np.greater


@operator
class GreaterEqual(Comparison):
    function = np.greater_equal
