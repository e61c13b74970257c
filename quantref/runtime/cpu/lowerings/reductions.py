"""Reductions over axes, running sums, and the statistics of calibration."""

import math

import numpy as np

from quantref.graph import Node, TensorType, Value, constant
from quantref.ops import statistics
from quantref.ops.formulas import Real
from quantref.ops.formulas.base import OnCodes, is_quantized
from quantref.ops.formulas.reduction import FloatSum, RescaledSum, TruncatedMean
from quantref.ops.reductions import (
    CumSum,
    Mean,
    ReduceAll,
    ReduceAny,
    ReduceMax,
    ReduceMin,
    Reduction,
    Sum,
)
from quantref.ops.step import Step
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.cpu.elementwise.chain import Expression, store, term
from quantref.runtime.cpu.elementwise.storage import (
    INTS,
    narrowed,
    rescaled,
    wrapped,
)
from quantref.runtime.cpu.pools import MAXIMUM, MINIMUM, SUM, Reducer, reduced
from quantref.runtime.lowering.axes import around_axes, reshaped


def _count(node: Node) -> int:
    return node.inputs[0].type.size // node.output.type.size


def _reduce(
    builder: Builder, node: Node, axes: tuple[int, ...], reducer: Reducer, divisor: int = 1
) -> Value:
    totals = reduced(builder, around_axes(builder, node.inputs[0], axes), reducer, divisor)
    return reshaped(builder, totals, *node.output.type.dims)


@lowers(RescaledSum)
@lowers(FloatSum)
@lowers(TruncatedMean)
def lower_code_sum(builder: Builder, step: Step) -> bool:
    node, numbers = step.node, step.numbers
    x, y = node.inputs[0].type, node.output.type
    if _count(node) * 256**x.dtype.itemsize >= 2**31:
        return False
    sums = Value("", TensorType(y.dims, np.int32))
    steps: Expression | None
    if isinstance(numbers, FloatSum):
        scaled = term("multiply", term("to_float", sums), constant(np.float32(numbers.factor)))
        steps, zero_point = term("quantize", scaled, scale=1, early_zero_point=numbers.offset), 0
    elif isinstance(numbers, RescaledSum):
        biased = term("add_ints", sums, constant(np.int32(numbers.bias)))
        steps, zero_point = rescaled(biased, numbers.rescale), numbers.zero_point
    else:
        assert isinstance(numbers, TruncatedMean)
        means = term("truncated_quotient", sums, constant(np.int32(numbers.count)))
        centered = term("subtract_ints", means, constant(np.int32(numbers.x_zero_point)))
        steps, zero_point = rescaled(centered, numbers.rescale), numbers.zero_point
    if steps is None:
        return False
    axes = numbers.axes if isinstance(numbers, RescaledSum) else _axes(node)
    builder.alias(sums, _reduce(builder, node, axes, SUM))
    return store(builder, narrowed(steps, y.dtype, zero_point), node.output)


def _axes(node: Node) -> tuple[int, ...]:
    assert isinstance(node.op, Reduction)
    return node.op.axes


@lowers(Real, Sum, Mean)
def lower_plain_sum(builder: Builder, step: Step) -> bool:
    node = step.node
    is_mean = isinstance(node.op, Mean)
    dtypes = [np.float32] if is_mean else [np.float32, np.int32]
    if is_quantized(node) or node.output.type.dtype not in dtypes:
        return False
    divisor = _count(node) if is_mean else 1
    return store(builder, _reduce(builder, node, _axes(node), SUM, divisor), node.output)


@lowers(OnCodes, ReduceMax, ReduceMin)
@lowers(Real, ReduceMax, ReduceMin, ReduceAny, ReduceAll)
def lower_extreme(builder: Builder, step: Step) -> bool:
    node, dtype = step.node, step.node.output.type.dtype
    if (isinstance(step.numbers, Real) and is_quantized(node)) or dtype not in (*INTS, np.float32):
        return False
    reducer = MAXIMUM if isinstance(node.op, ReduceMax | ReduceAny) else MINIMUM
    extremes = _reduce(builder, node, _axes(node), reducer)
    return store(
        builder, wrapped(extremes, dtype) if dtype.itemsize == 2 else extremes, node.output
    )


@lowers(Real, CumSum)
def lower_running_sum(builder: Builder, step: Step) -> bool:
    op, dtype = step.node.op, step.node.output.type.dtype
    assert isinstance(op, CumSum)
    if is_quantized(step.node) or dtype not in (np.float32, np.int32, np.int64):
        return False
    x = around_axes(builder, step.node.inputs[0], (op.axis,))
    outer, length, inner = x.type.dims
    kernel = builder.isa.reduction.running_sums(
        length=length,
        width=inner,
        item_bytes=dtype.itemsize,
        is_float=dtype == np.float32,
        exclusive=op.exclusive,
        reverse=op.reverse,
    )
    builder.call(kernel, [x], step.node.outputs, tasks=outer, cycles=x.type.size)
    return True


@lowers(Real, statistics.Summarize)
def lower_summary(builder: Builder, step: Step) -> bool:
    op, [x] = step.node.op, step.node.inputs
    assert isinstance(op, statistics.Summarize)
    period = op.channels if op.channels >= 256 else math.lcm(op.channels, 16)
    period *= max(1, 256 // period)
    kernel = builder.isa.reduction.summarize(
        size=x.type.size,
        channels=op.channels,
        period=period,
        bin_shift=statistics.BIN_SHIFT,
        first_key=statistics.FIRST_KEY,
        bins_per_sign=statistics.BINS_PER_SIGN if op.histogram else 0,
    )
    scratch = 4 * max(3 * (period + 16), statistics.BINS + 16)
    cycles = x.type.size if op.histogram else 0
    builder.call(kernel, [x], step.node.outputs, tasks=2, cycles=cycles, scratch=scratch)
    return True
