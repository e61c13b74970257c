"""Calls of the pooling kernel, which also reduces axes. Results are 4-byte but for byte maxima."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from quantref.graph import TensorType, Value
from quantref.ops.movement import Transpose
from quantref.runtime.cpu.builder import Builder
from quantref.runtime.cpu.elementwise.chain import computed
from quantref.runtime.cpu.elementwise.storage import byte_flip, sign_bit, widened
from quantref.runtime.lowering.axes import reshaped
from quantref.runtime.lowering.layer import ceil_div

# A long axis is reduced in this many parts, whatever the number of threads that share them.
_PARTS = 8


class Method(IntEnum):
    """As in reduction.pyx."""

    MAX_BYTES = 0
    MAX_INTS = 1
    MAX_FLOATS = 2
    SUM_BYTES = 3
    SUM_INTS = 4
    SUM_FLOATS = 5
    SUM_IN_DOUBLE = 6


@dataclass(frozen=True)
class Reducer:
    """What to make of the elements: their maximum, their minimum, or else their sum."""

    extreme: int = 0  # 1 or -1
    in_double: bool = True

    def method(self, dtype: np.dtype) -> tuple[Method, int]:
        """The method for elements of 1 or 4 bytes, and its `flip`."""
        reverses = -(self.extreme < 0)
        if dtype == np.float32:
            summing = Method.SUM_IN_DOUBLE if self.in_double else Method.SUM_FLOATS
            return Method.MAX_FLOATS if self.extreme else summing, reverses << 31
        if dtype.itemsize == 4:
            return Method.MAX_INTS if self.extreme else Method.SUM_INTS, reverses
        if self.extreme:
            return Method.MAX_BYTES, byte_flip(dtype) ^ reverses
        return Method.SUM_BYTES, sign_bit(dtype)


SUM, SUM_IN_ORDER, MAXIMUM, MINIMUM = Reducer(), Reducer(in_double=False), Reducer(1), Reducer(-1)


def as_int32(builder: Builder, x: Value) -> Value:
    return computed(builder, widened(x, x.type.dtype), TensorType(x.type.dims, np.int32))


def pooled(
    builder: Builder,
    x: Value,
    reducer: Reducer,
    spans: Sequence[np.ndarray],
    dilations: Sequence[int] = (1, 1),
    divisors: np.ndarray | float = 1,
) -> Value:
    """Windows of an image, as `window_spans` gives them. Only sums of floats are divided."""
    if x.type.dtype.itemsize == 2:
        x = as_int32(builder, x)
    images, height, width, channels = x.type.dims
    rows, columns = spans
    method, flip = reducer.method(x.type.dtype)
    dtype = np.dtype(np.int32) if method == Method.SUM_BYTES else x.type.dtype
    y = Value("", TensorType((images, len(rows), len(columns), channels), dtype))
    lanes = 4 * builder.isa.lanes // dtype.itemsize
    lines = images * len(rows)
    task_channels = channels if lines >= 4 * builder.threads or builder.threads == 1 else 4 * lanes
    kernel = builder.isa.reduction.pool(
        method=method,
        flip=flip,
        images=images,
        height=height,
        width=width,
        channels=channels,
        out_height=len(rows),
        out_width=len(columns),
        row_dilation=dilations[0],
        column_dilation=dilations[1],
        task_channels=task_channels,
    )
    table = np.full(y.type.dims[1:3] if method >= Method.SUM_FLOATS else 1, divisors, np.float64)
    taps = images * int(rows[:, 1].sum()) * int(columns[:, 1].sum())
    builder.call(
        kernel,
        [x, rows, columns, table],
        [y],
        tasks=lines * ceil_div(channels, task_channels),
        cycles=1.5 * taps * ceil_div(channels, lanes),
    )
    return y


def reduced(
    builder: Builder, x: Value, reducer: Reducer, divisor: int = 1, in_stages: bool = True
) -> Value:
    """[outer, length, inner] to [outer, inner].

    Stages are faster on a long axis, but round a float's partial sums to float32.
    """
    outer, length, inner = x.type.dims
    lanes = builder.isa.lanes
    has_row_kernel = x.type.dtype == np.float32 or x.type.dtype.itemsize == 1
    if has_row_kernel and inner == 1 and length * x.type.dtype.itemsize >= 4 * lanes:
        return _whole_rows(builder, x, reducer, divisor)
    if inner < lanes <= outer and length > 1:
        # Too few channels to fill a vector: the outer axis joins them.
        turned = builder.compute(Transpose((1, 0, 2)), x)
        x = reshaped(builder, turned, 1, length, outer * inner)
    elif in_stages and inner < 4 * lanes and (fold := _fold(length, 4 * lanes // inner)) > 1:
        # Or else some of the length joins them, to be reduced afterwards.
        x = reshaped(builder, x, outer, length // fold, fold * inner)
        x = reshaped(builder, reduced(builder, x, reducer), outer, fold, inner)
    elif in_stages and outer < _PARTS and length >= 32 * _PARTS:
        x = _in_parts(builder, x, reducer, _PARTS, 1)
    return reshaped(builder, _in_parts(builder, x, reducer, 1, divisor), outer, inner)


def _fold(length: int, wanted: int) -> int:
    """A small divisor of a long length: the first from `wanted` on, or else the largest."""
    divisors = [n for n in range(1, min(4 * wanted, length // 16) + 1) if length % n == 0] or [1]
    return next((n for n in divisors if n >= wanted), divisors[-1])


def _in_parts(builder: Builder, x: Value, reducer: Reducer, parts: int, divisor: int) -> Value:
    outer, length, inner = x.type.dims
    edges = np.arange(parts + 1, dtype=np.int64) * length // parts
    rows, columns = np.stack([edges[:-1], np.diff(edges)], 1), np.array([[0, 1]], np.int64)
    image = reshaped(builder, x, outer, length, 1, inner)
    result = pooled(builder, image, reducer, (rows, columns), divisors=divisor)
    return reshaped(builder, result, outer, parts, inner)


def _whole_rows(builder: Builder, x: Value, reducer: Reducer, divisor: int) -> Value:
    rows, length, _ = x.type.dims
    method, flip = reducer.method(x.type.dtype)
    y = Value("", TensorType((rows, 1), np.int32 if method == Method.SUM_BYTES else x.type.dtype))
    kernel = builder.isa.reduction.whole_rows(
        method=method, flip=flip, length=length, divisor=divisor
    )
    builder.call(
        kernel,
        [x],
        [y],
        tasks=rows,
        cycles=rows * (10 + length * x.type.dtype.itemsize / 2 / builder.isa.lanes),
    )
    return y
