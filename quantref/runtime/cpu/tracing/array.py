"""A stand-in for an array, which records what NumPy is asked to do with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from quantref.graph import Operator, TensorType, Value, constant
from quantref.ops.indexing import Gather, Slice
from quantref.ops.movement import Transpose
from quantref.runtime.cpu.builder import Builder
from quantref.runtime.cpu.elementwise.chain import Expression, Term, computed, fits_one_call
from quantref.runtime.cpu.elementwise.loops import Unsupported, applied, converted, loop_types
from quantref.runtime.lowering.axes import reshaped

# NumPy slices without copying. Past this many bytes, that gains more than Python costs.
_MAX_SLICED_BYTES = 1 << 19
# Likewise for a definition that loops, as over a large window.
_MAX_MOVES = 64

# Stand-ins for NumPy's functions, methods of ufuncs, and `matmul`. `functions.py` fills it.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


@dataclass
class Trace:
    """What the stand-ins of one step share. Without a builder, all must fit one expression."""

    builder: Builder | None
    is_exact: bool = True
    moves: int = 0
    sliced_bytes: int = 0


class Traced(NDArrayOperatorsMixin):
    """Whatever it cannot record raises `Unsupported`, such as a look at its values."""

    def __init__(
        self, trace: Trace, expression: Expression, shape: Sequence[int], dtype: np.dtype
    ) -> None:
        self.trace = trace
        self.expression = expression
        self.shape = tuple(shape)
        self.dtype = dtype
        self.ndim, self.size = len(shape), math.prod(shape)

    @property
    def builder(self) -> Builder:
        if self.trace.builder is None:
            raise Unsupported
        return self.trace.builder

    def stored(self) -> Value:
        """A tensor that holds it, and that later expressions then read."""
        kind = TensorType(self.shape, self.dtype)
        self.expression = computed(self.builder, self.expression, kind)
        return self.expression

    def wrap(self, value: Value) -> Traced:
        return Traced(self.trace, value, value.type.dims, value.type.dtype)

    def operand(self, given: Any, dtype: np.dtype) -> Traced:
        """Another operand of the same function, which may be an array or a number."""
        if isinstance(given, Traced):
            return given.astype(dtype)
        return self.wrap(constant(np.array(given, dtype, order="C")))

    def combine(
        self, make: Callable[..., Expression], operands: Sequence[Traced], dtype: np.dtype
    ) -> Traced:
        """An elementwise function of operands that broadcast."""
        shape = np.broadcast_shapes(*(each.shape for each in operands))
        for each in operands:
            # A smaller operand is computed once, and not for each element that it meets.
            is_smaller = isinstance(each.expression, Term) and each.size < math.prod(shape)
            if is_smaller and self.trace.builder:
                each.stored()
        expression = make(*(each.expression for each in operands))
        if not fits_one_call(expression):
            expression = make(*(each.stored() for each in operands))
        return Traced(self.trace, expression, shape, dtype)

    def moved(self, op: Operator, *others: Value) -> Traced:
        self.trace.moves += 1
        if self.trace.moves > _MAX_MOVES:
            raise Unsupported
        return self.wrap(self.builder.compute(op, self.stored(), *others))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "reduce":
            return FUNCTIONS[np.ufunc.reduce](ufunc, *inputs, **options)
        if method != "__call__" or options:
            raise Unsupported
        *dtypes, result = loop_types(ufunc, inputs)
        operands = list(map(self.operand, inputs, dtypes))
        if ufunc in FUNCTIONS:
            return FUNCTIONS[ufunc](*operands)
        return self.combine(lambda *x: applied(ufunc, x, (*dtypes, result)), operands, result)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any, options: Any
    ) -> Any:
        if function not in FUNCTIONS:
            raise Unsupported
        return FUNCTIONS[function](*arguments, **options)

    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        raise Unsupported

    def __bool__(self) -> bool:
        raise Unsupported

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("__") else Unsupported

    def __setitem__(self, index: Any, value: Any) -> None:
        raise Unsupported

    def __getitem__(self, index: Any) -> Traced:
        """Slices, or one array of indices after whole axes."""
        *leading, last = parts = index if isinstance(index, tuple) else (index,)
        is_whole = all(isinstance(part, slice) and part == slice(None) for part in leading)
        if isinstance(last, np.ndarray) and is_whole:
            return self.take(last, len(leading))
        if not all(isinstance(part, slice) for part in parts):
            raise Unsupported
        starts, stops, steps = zip(*((p.start, p.stop, p.step or 1) for p in parts), strict=True)
        self.trace.sliced_bytes += self.size * self.dtype.itemsize
        if self.trace.sliced_bytes > _MAX_SLICED_BYTES:
            raise Unsupported
        return self.moved(Slice(starts, stops, steps))

    def take(self, indices: np.ndarray, axis: int) -> Traced:
        return self.moved(Gather(axis), constant(indices))

    def astype(self, dtype: Any, copy: bool = True) -> Traced:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        return self.combine(lambda x: converted(x, self.dtype, dtype), [self], dtype)

    def reshape(self, *shape: int) -> Traced:
        return self.wrap(reshaped(self.builder, self.stored(), *shape))

    def transpose(self, order: Sequence[int]) -> Traced:
        return self if list(order) == sorted(order) else self.moved(Transpose(tuple(order)))

    def with_last(self, axes: int | Sequence[int]) -> Traced:
        """With these axes moved to the end."""
        last = normalize_axis_tuple(axes, self.ndim)
        return self.transpose([*(axis for axis in range(self.ndim) if axis not in last), *last])

    @property
    def T(self) -> Traced:
        return self.transpose(range(self.ndim)[::-1])

    @property
    def mT(self) -> Traced:
        return self.with_last(-2)

    def sum(self, axis: Any, dtype: Any = None, keepdims: bool = False) -> Traced:
        return FUNCTIONS[np.ufunc.reduce](np.add, self, axis, dtype, keepdims)

    def max(self, axis: int, **options: Any) -> Traced:
        return FUNCTIONS[np.ufunc.reduce](np.maximum, self, axis, **options)

    def argmax(self, axis: int, keepdims: bool) -> Traced:
        return FUNCTIONS[np.argmax](self, axis, keepdims)

    def argmin(self, axis: int, keepdims: bool) -> Traced:
        return FUNCTIONS[np.argmin](self, axis, keepdims)
