"""Pooling: one kernel reduces the windows, and an elementwise pass finishes where need be."""

import math

import numpy as np

from quantref.arithmetic import Quantizing
from quantref.arithmetic.dtypes import is_byte
from quantref.graph import TensorType, Value, constant
from quantref.ops.activation import LINEAR
from quantref.ops.formulas import Real
from quantref.ops.formulas.base import is_quantized
from quantref.ops.formulas.float_ratios import OrderedAverage
from quantref.ops.formulas.pooling import WindowAverage, WindowMaximum
from quantref.ops.pooling import AveragePool2D, L2Pool2D, MaxPool2D, Pool2D
from quantref.ops.step import Step
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.cpu.elementwise.chain import Expression, computed, store, term
from quantref.runtime.cpu.elementwise.reals import activated
from quantref.runtime.cpu.elementwise.storage import clamped, decoded, encoded, narrowed
from quantref.runtime.cpu.pools import MAXIMUM, SUM, SUM_IN_ORDER, Reducer, pooled, reduced
from quantref.runtime.lowering.axes import around_axes, reshaped, window_divisors, window_spans


def _windows(builder: Builder, op: Pool2D, x: Value, reducer: Reducer) -> Value:
    images, height, width, channels = x.type.dims
    rows, columns = spans = window_spans(op.window, (height, width))
    is_global = rows.tolist() == [[0, height]] and columns.tolist() == [[0, width]]
    if is_global:
        totals = reduced(builder, around_axes(builder, x, (1, 2)), reducer)
        return reshaped(builder, totals, images, 1, 1, channels)
    return pooled(builder, x, reducer, spans, op.window.dilations)


def _float_means(builder: Builder, op: AveragePool2D, x: Value) -> Value:
    """Down the columns and then across, which is the definition's order of additions."""
    size, dilations = x.type.dims[1:3], op.window.dilations
    rows, columns = window_spans(op.window, size)
    tall = pooled(builder, x, SUM_IN_ORDER, (rows, _singles(size[1])), dilations)
    spans = _singles(len(rows)), columns
    return pooled(builder, tall, SUM_IN_ORDER, spans, dilations, window_divisors(op, size))


def _singles(count: int) -> np.ndarray:
    return np.stack([np.arange(count), np.ones(count, np.int64)], 1)


@lowers(WindowMaximum)
def lower_code_maximum(builder: Builder, step: Step) -> bool:
    node, numbers = step.node, step.numbers
    assert isinstance(node.op, Pool2D)
    assert isinstance(numbers, WindowMaximum)
    maxima, dtype = _windows(builder, node.op, node.inputs[0], MAXIMUM), node.output.type.dtype
    if is_byte(dtype):
        return store(builder, clamped(maxima, dtype, numbers.low, numbers.high), node.output)
    return store(builder, narrowed(maxima, dtype, 0, (numbers.low, numbers.high)), node.output)


@lowers(WindowAverage)
def lower_code_average(builder: Builder, step: Step) -> bool:
    node, numbers = step.node, step.numbers
    assert isinstance(node.op, AveragePool2D)
    assert isinstance(numbers, WindowAverage)
    x, dtype = node.inputs[0], node.output.type.dtype
    if math.prod(node.op.window.kernel) * 256**dtype.itemsize >= 2**30:
        return False
    counts = window_divisors(node.op, x.type.dims[1:3]).astype(np.int32)
    routine = "truncated_quotient" if numbers.truncates else "rounded_quotient"
    divisors = constant(counts[:, :, None] if np.ptp(counts) else counts[0, 0])
    means = term(routine, _windows(builder, node.op, x, SUM), divisors)
    return store(builder, narrowed(means, dtype, 0, (numbers.low, numbers.high)), node.output)


@lowers(OrderedAverage)
def lower_ordered_average(builder: Builder, step: Step) -> bool:
    op, [x], y = step.node.op, step.node.inputs, step.node.output
    assert isinstance(op, AveragePool2D)
    size = x.type.dims[1:3]
    real = computed(builder, decoded(x, x.type), TensorType(x.type.dims))
    spans, divisors = window_spans(op.window, size), window_divisors(op, size)
    means = pooled(builder, real, SUM_IN_ORDER, spans, op.window.dilations, divisors)
    codes = encoded(activated(means, op.activation), y.type, Quantizing.SHIFTED_EVEN)
    return store(builder, codes, y)


@lowers(Real, Pool2D)
def lower_real_pool(builder: Builder, step: Step) -> bool:
    op, [x], y = step.node.op, step.node.inputs, step.node.output
    assert isinstance(op, Pool2D)
    is_maximum = isinstance(op, MaxPool2D)
    takes_integers = is_maximum and op.activation == LINEAR and x.type.dtype in ("i1", "u1", "i4")
    if is_quantized(step.node) or not (x.type.dtype == np.float32 or takes_integers):
        return False
    if is_maximum:
        return store(builder, activated(_windows(builder, op, x, MAXIMUM), op.activation), y)
    average = op if isinstance(op, AveragePool2D) else AveragePool2D(op.window)
    if isinstance(op, L2Pool2D):
        x = computed(builder, term("multiply", x, x), TensorType(x.type.dims))
    means: Expression = _float_means(builder, average, x)
    if isinstance(op, L2Pool2D):
        means = term("sqrt", means)
    return store(builder, activated(means, op.activation), y)
