"""Reduced axes and pooling windows, in the forms that kernels loop over."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from quantref.graph import TensorType, Value
from quantref.ops.movement import Transpose
from quantref.ops.normalization import AlongAxis
from quantref.ops.pooling import AveragePool2D
from quantref.ops.step import Step
from quantref.ops.window import Window
from quantref.runtime.lowering.builder import BaseBuilder


def reshaped(builder: BaseBuilder, x: Value, *shape: int) -> Value:
    """The stored elements of x, with another shape and no quantization."""
    return builder.viewed(x, TensorType(shape, x.type.dtype))


def around_axes(builder: BaseBuilder, x: Value, axes: Sequence[int]) -> Value:
    """x as [outer, length, inner], with `axes` in the middle. Scattered axes take a transpose."""
    dims = x.type.dims
    chosen = sorted({axis % len(dims) for axis in axes if dims[axis] > 1})
    if not chosen:
        return reshaped(builder, x, 1, 1, x.type.size)
    length, inner = math.prod(dims[axis] for axis in chosen), math.prod(dims[chosen[-1] + 1 :])
    if math.prod(dims[chosen[0] :]) != length * inner:
        before = [axis for axis in range(chosen[-1]) if axis not in chosen]
        order = (*before, *chosen, *range(chosen[-1] + 1, len(dims)))
        x = builder.compute(Transpose(order), reshaped(builder, x, *dims))
    return reshaped(builder, x, x.type.size // (length * inner), length, inner)


def by_rows(
    builder: BaseBuilder, step: Step, emit: Callable[[Value, Value, int, int], None]
) -> bool:
    """Call `emit(x, y, rows, length)`, between transposes if the axis is not the last."""
    op, output = step.node.op, step.node.output
    assert isinstance(op, AlongAxis)
    x = around_axes(builder, step.node.inputs[0], (op.axis,))
    outer, length, inner = x.type.dims
    turns = inner > 1 and length > 1
    y = Value("", TensorType((outer, inner, length), output.type.dtype))
    emit(builder.compute(Transpose((0, 2, 1)), x) if turns else x, y, outer * inner, length)
    builder.alias(output, builder.compute(Transpose((0, 2, 1)), y) if turns else y)
    return True


def window_spans(window: Window, size: Sequence[int]) -> list[np.ndarray]:
    """For rows and for columns: each window's first index in the image, and its taps there."""
    spans = []
    for axis, (before, _) in enumerate(window.pads(*size)):
        count, gap = window.output_length(size[axis], axis), window.dilations[axis]
        assert isinstance(count, int)
        starts = np.arange(count) * window.strides[axis] - before
        skipped = np.maximum(-(starts // gap), 0)
        ends = np.minimum((size[axis] - 1 - starts) // gap + 1, window.kernel[axis])
        spans.append(np.stack([starts + skipped * gap, ends - skipped], 1).astype(np.int64))
    return spans


def window_divisors(op: AveragePool2D, size: Sequence[int]) -> np.ndarray:
    """`op.counts` as [rows, columns], without its cost where padding does not count."""
    if op.count_padding:
        return op.counts(*size)[0, :, :, 0]
    rows, columns = window_spans(op.window, size)
    return np.outer(rows[:, 1], columns[:, 1])
