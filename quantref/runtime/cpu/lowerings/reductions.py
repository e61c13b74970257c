"""Reductions over axes, running sums, and the statistics of calibration."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from quantref.arithmetic import FixedRescale
from quantref.graph import Node, TensorType, Value, constant
from quantref.ops import statistics
from quantref.ops.formulas import Real
from quantref.ops.formulas.base import OnCodes, is_quantized
from quantref.ops.formulas.reduction import FloatSum, RescaledSum, RunningProduct, TruncatedMean
from quantref.ops.movement import Transpose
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
from quantref.runtime.cpu.elementwise.chain import Expression, computed, store, term
from quantref.runtime.cpu.elementwise.loops import NUMPY_TYPES
from quantref.runtime.cpu.elementwise.storage import (
    INTS,
    code_reach,
    narrowed,
    rescaled,
    widened,
    wrapped,
)
from quantref.runtime.cpu.pools import MAXIMUM, MINIMUM, SUM, Reducer, as_int32, reduced
from quantref.runtime.cpu.tracing import Trace, Traced
from quantref.runtime.lowering.axes import around_axes, reshaped


def _count(node: Node) -> int:
    return node.inputs[0].type.size // node.output.type.size


def _reduce(
    builder: Builder, node: Node, axes: tuple[int, ...], reducer: Reducer, divisor: int = 1
) -> Value:
    x = around_axes(builder, node.inputs[0], axes)
    if x.type.dtype.itemsize == 2 and x.type.dims[2] == 1:
        # NumPy's loops take rows of these without a widened copy.
        rows: Any = Traced(Trace(builder), x, x.type.dims, x.type.dtype)
        extreme = np.maximum if reducer.extreme > 0 else np.minimum
        folded = extreme.reduce(rows, 1) if reducer.extreme else rows.sum(1, np.int32)
        totals = folded.astype(np.int32).stored()
    else:
        totals = reduced(builder, x, reducer, divisor)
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


@lowers(RunningProduct)
def lower_running_product(builder: Builder, step: Step) -> bool:
    node, numbers = step.node, step.numbers
    assert isinstance(numbers, RunningProduct)
    [x], y, rescale = node.inputs, node.output, numbers.rescale
    reach = code_reach(x.type.dtype, numbers.x_zero_point)
    if not isinstance(rescale, FixedRescale) or reach * int(rescale.multiplier) > 2**31:
        return False
    products = Value("", TensorType(y.type.dims, np.int32))
    if (steps := rescaled(products, rescale)) is None:
        return False
    x = around_axes(builder, x, _axes(node))
    outer, length, inner = x.type.dims
    if inner < builder.isa.lanes:
        # Each product waits for the one before, so the lanes take other outputs.
        x = reshaped(builder, builder.compute(Transpose((1, 0, 2)), x), 1, length, outer * inner)
    centered = widened(x, x.type.dtype, numbers.x_zero_point)
    factors = computed(builder, centered, TensorType(x.type.dims, np.int32))
    fields = {name: int(number) for name, number in asdict(rescale).items()}
    kernel = builder.isa.reduction.running_product(length=length, width=x.type.dims[2], **fields)
    builder.call(kernel, [factors], [products], tasks=x.type.dims[0], cycles=x.type.size)
    return store(builder, narrowed(steps, y.type.dtype, numbers.zero_point), y)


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
    op, y, dtype = step.node.op, step.node.output, step.node.output.type.dtype
    assert isinstance(op, CumSum)
    if is_quantized(step.node) or dtype not in NUMPY_TYPES:
        return False
    x = around_axes(builder, step.node.inputs[0], (op.axis,))
    if dtype.itemsize < 4:
        sums = builder.compute(replace(op, axis=1), as_int32(builder, x))
        return store(builder, wrapped(reshaped(builder, sums, *y.type.dims), dtype), y)
    outer, length, inner = x.type.dims
    kernel = builder.isa.reduction.running_sums(
        length=length,
        width=inner,
        item_bytes=dtype.itemsize,
        is_float=dtype.kind == "f",
        exclusive=op.exclusive,
        reverse=op.reverse,
    )
    builder.call(kernel, [x], [y], tasks=outer, cycles=x.type.size)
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
