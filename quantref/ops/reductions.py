"""Operators that reduce axes."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from quantref.arithmetic.dtypes import extremes, is_integer
from quantref.errors import require
from quantref.graph import Kind, Operator, Shape, TensorType
from quantref.graph.dims import normalize_axis, with_dim
from quantref.ops.declaration import operator


def reduced_shape(shape: Shape, axes: tuple[int, ...], keep_dims: bool) -> Shape:
    reduced = {normalize_axis(axis, len(shape)) for axis in axes}
    dims = enumerate(shape)
    return tuple(1 if i in reduced else dim for i, dim in dims if keep_dims or i not in reduced)


@dataclass(frozen=True)
class Reduction(Operator):
    """With no axes, nothing is reduced."""

    accepts = Kind.NUMBER
    function: ClassVar[np.ufunc]
    axes: tuple[int, ...]
    keep_dims: bool = False

    def distinct_axes(self, rank: int) -> tuple[int, ...]:
        return tuple(sorted({normalize_axis(axis, rank) for axis in self.axes}))

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(reduced_shape(x.shape, self.axes, self.keep_dims))

    def compute(self, x: np.ndarray) -> np.ndarray:
        axes = self.distinct_axes(x.ndim)
        initial = self.initial(x.dtype)
        return self.function.reduce(x, axes, x.dtype, keepdims=self.keep_dims, initial=initial)

    def initial(self, dtype: np.dtype) -> Any:
        """The result for no elements."""
        return self.function.identity


class Summing(Reduction):
    def sums(self, x: np.ndarray) -> np.ndarray:
        """Floats add up in float64, so that the order of the terms hardly matters."""
        dtype = np.float64 if x.dtype.kind == "f" else None
        return x.sum(self.distinct_axes(x.ndim), dtype, keepdims=self.keep_dims)


@operator
class Sum(Summing):
    """The sum over `axes`."""

    def compute(self, x: np.ndarray) -> np.ndarray:
        return self.sums(x).astype(x.dtype)


@operator
class Mean(Summing):
    """The mean over `axes`. Plain integers divide toward zero.

    `pooling` marks a global pool, which has its own rule.
    """

    pooling: bool = False

    def rule_names(self, *inputs: TensorType) -> tuple[str, ...]:
        return ("GlobalAveragePool", "Mean") if self.pooling else ("Mean",)

    def compute(self, x: np.ndarray) -> np.ndarray:
        count = math.prod(x.shape[axis] for axis in self.distinct_axes(x.ndim))
        return (self.sums(x) / count).astype(x.dtype)


@operator
class ReduceProduct(Reduction):
    """The product over `axes`."""

    function = np.multiply


@operator
class ReduceMax(Reduction):
    """The largest value over `axes`."""

    accepts = Kind.ANY
    function = np.maximum

    def initial(self, dtype: np.dtype) -> Any:
        return extremes(dtype)[0]


@operator
class ReduceMin(Reduction):
    """The smallest value over `axes`."""

    accepts = Kind.ANY
    function = np.minimum

    def initial(self, dtype: np.dtype) -> Any:
        return extremes(dtype)[1]


@operator
class ReduceAll(Reduction):
    """Whether all are true over `axes`."""

    accepts = Kind.BOOL
    function = np.logical_and


@operator
class ReduceAny(Reduction):
    """Whether any is true over `axes`."""

    accepts = Kind.BOOL
    function = np.logical_or


@dataclass(frozen=True)
class ArgExtreme(Operator):
    axis: int = -1
    keep_dims: bool = False
    dtype: str = "int64"
    last: bool = False

    def first_index(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def infer(self, x: TensorType) -> TensorType:
        require(x.shape[normalize_axis(self.axis, x.rank)] != 0, "the axis is empty")
        return TensorType(reduced_shape(x.shape, (self.axis,), self.keep_dims), self.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        if self.last:
            return x.shape[self.axis] - 1 - self.first_index(np.flip(x, self.axis))
        return self.first_index(x)


@operator
class ArgMax(ArgExtreme):
    """The first index of the largest value, or the `last`."""

    def first_index(self, x: np.ndarray) -> np.ndarray:
        return x.argmax(self.axis, keepdims=self.keep_dims)


@operator
class ArgMin(ArgExtreme):
    """The first index of the smallest value, or the `last`."""

    def first_index(self, x: np.ndarray) -> np.ndarray:
        return x.argmin(self.axis, keepdims=self.keep_dims)


@operator
class TopK(Operator):
    """The k largest (or smallest) values in order, and their indices. Ties keep their order."""

    accepts = Kind.NUMBER
    moves_data = True
    k: int
    axis: int = -1
    largest: bool = True
    dtype: str = "int64"

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        length = x.shape[normalize_axis(self.axis, x.rank)]
        require(not isinstance(length, int) or self.k <= length, f"k is {self.k}, of {length}")
        require(x.quant is None or x.quant.axis is None, "the input needs a single scale")
        shape = with_dim(x.shape, self.axis, self.k)
        return x.with_shape(shape), TensorType(shape, self.dtype)

    def compute(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Inverting the bits reverses the order of integers, and cannot overflow.
        reverse = np.invert if is_integer(x.dtype) else np.negative
        keys = reverse(x) if self.largest else x
        order = np.argsort(keys, self.axis, kind="stable").take(np.arange(self.k), self.axis)
        return np.take_along_axis(x, order, self.axis), order


@operator
class CumSum(Operator):
    """Running sums. An `exclusive` sum leaves out the element at its own index."""

    accepts = Kind.NUMBER
    axis: int = 0
    exclusive: bool = False
    reverse: bool = False

    def infer(self, x: TensorType) -> TensorType:
        normalize_axis(self.axis, x.rank)
        return x

    def compute(self, x: np.ndarray) -> np.ndarray:
        step = -1 if self.reverse else 1
        terms = np.moveaxis(x, self.axis, 0)[::step]
        if self.exclusive:
            terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
        return np.moveaxis(np.cumsum(terms, 0)[::step], 0, self.axis)
