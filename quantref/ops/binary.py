"""Elementwise operators of two operands, which broadcast."""

from typing import ClassVar

import numpy as np

from quantref.errors import require
from quantref.graph import Operator, TensorType
from quantref.graph.dims import broadcast
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.declaration import operator


class Binary(Operator):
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
