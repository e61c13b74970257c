"""Softmax and normalization of floats. The kernels take contiguous rows."""

import math

import numpy as np

from quantref.arithmetic.dtypes import FLOAT32
from quantref.graph import TensorType, Value, constant
from quantref.ops.formulas import Real
from quantref.ops.movement import BroadcastTo, Transpose
from quantref.ops.normalization import (
    L2Normalize,
    LayerNorm,
    LocalResponseNorm,
    LogSoftmax,
    Softmax,
)
from quantref.ops.reductions import Mean
from quantref.ops.step import Step
from quantref.passes.nodes import is_float32
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.cpu.elementwise.chain import Expression, computed, store, term
from quantref.runtime.cpu.elementwise.loops import applied
from quantref.runtime.cpu.pools import SUM, SUM_IN_ORDER, pooled, reduced
from quantref.runtime.lowering.axes import around_axes, by_rows, reshaped

# The `Norm` of normalization.pyx.
_DEVIATION, _ROOT_MEAN_SQUARE, _LENGTH = range(3)


def _row_cycles(builder: Builder, rows: int, length: int) -> float:
    return rows * (40 + 10 * length / builder.isa.lanes)


@lowers(Real, Softmax, LogSoftmax)
def lower_softmax(builder: Builder, step: Step) -> bool:
    op = step.node.op
    assert isinstance(op, Softmax | LogSoftmax)

    def emit(x: Value, y: Value, rows: int, length: int) -> None:
        kernel = builder.isa.normalization.softmax(
            length=length, beta=op.beta, is_logarithm=isinstance(op, LogSoftmax)
        )
        cycles, scratch = _row_cycles(builder, rows, length), 4 * (max(length, 2048) + 128)
        builder.call(kernel, [x], [y], tasks=rows, cycles=cycles, scratch=scratch, overwritable=[x])

    return is_float32(step.node) and 1e-30 < op.beta < 1e30 and by_rows(builder, step, emit)


@lowers(Real, L2Normalize)
def lower_l2_normalize(builder: Builder, step: Step) -> bool:
    op = step.node.op
    assert isinstance(op, L2Normalize)

    def emit(x: Value, y: Value, rows: int, length: int) -> None:
        kernel = builder.isa.normalization.normalize(
            norm=_LENGTH, length=length, epsilon=op.epsilon, is_affine=False
        )
        builder.call(kernel, [x], [y], tasks=rows, cycles=_row_cycles(builder, rows, length))

    return is_float32(step.node) and by_rows(builder, step, emit)


@lowers(Real, LayerNorm)
def lower_layer_norm(builder: Builder, step: Step) -> bool:
    op, (x, *affine), y = step.node.op, step.node.inputs, step.node.output
    assert isinstance(op, LayerNorm)
    if not is_float32(step.node):
        return False
    dims = x.type.dims
    axes = sorted({axis % len(dims) for axis in op.axes})
    row_shape = dims[axes[0] :] if axes else ()
    length = math.prod(row_shape)
    normalized: Expression
    if length == math.prod(dims[axis] for axis in axes):
        follows_rows = all(math.prod(v.type.dims[: -len(row_shape)]) == 1 for v in affine)
        inside = []
        if affine and row_shape and follows_rows:
            # Adding a negative zero changes nothing.
            both = [*affine, constant(np.float32(-0.0))][:2]
            inside, affine = [_spread(builder, value, row_shape) for value in both], []
        normalized = Value("", TensorType(dims))
        kernel = builder.isa.normalization.normalize(
            norm=_DEVIATION if op.center else _ROOT_MEAN_SQUARE,
            length=length,
            epsilon=op.epsilon,
            is_affine=bool(inside),
        )
        rows = x.type.size // length
        cycles = _row_cycles(builder, rows, length)
        alike = [] if any(v.data is None for v in inside) else [x]
        builder.call(
            kernel, [x, *inside], [normalized], tasks=rows, cycles=cycles, overwritable=alike
        )
    else:
        normalized = _normalized_by_parts(builder, op, x)
    for routine, operand in zip(("multiply", "add"), affine, strict=False):
        normalized = term(routine, normalized, operand)
    return store(builder, normalized, y)


def _spread(builder: Builder, x: Value, shape: tuple[int, ...]) -> Value:
    return x if x.type.size == math.prod(shape) else builder.compute(BroadcastTo(shape), x)


def _normalized_by_parts(builder: Builder, op: LayerNorm, x: Value) -> Expression:
    """For axes that are not the last, as in instance normalization."""
    dims = Mean(op.axes, keep_dims=True).infer(x.type).dims

    def mean(values: Value) -> Value:
        columns = around_axes(builder, values, op.axes)
        means = reduced(builder, columns, SUM, columns.type.dims[1], in_stages=False)
        return reshaped(builder, means, *dims)

    centered = term("subtract", x, mean(x)) if op.center else x
    squares = computed(builder, term("multiply", centered, centered), x.type)
    variance = mean(squares)
    deviation = term("sqrt", term("add", variance, constant(np.float32(op.epsilon))))
    return term("divide", centered, computed(builder, deviation, variance.type))


@lowers(Real, LocalResponseNorm)
def lower_local_response_norm(builder: Builder, step: Step) -> bool:
    op = step.node.op
    assert isinstance(op, LocalResponseNorm)
    if not is_float32(step.node):
        return False
    x = around_axes(builder, step.node.inputs[0], (op.axis,))
    outer, length, inner = x.type.dims
    # The pooling kernel sums down the rows of an image, with all other axes as its channels.
    squares = builder.compute(
        Transpose((1, 0, 2)), computed(builder, term("multiply", x, x), x.type)
    )
    firsts = np.maximum(np.arange(length) - (op.size - 1) // 2, 0)
    ends = np.minimum(np.arange(length) + op.size // 2 + 1, length)
    spans = np.stack([firsts, ends - firsts], 1), np.array([[0, 1]])
    sums = pooled(
        builder, reshaped(builder, squares, 1, length, 1, outer * inner), SUM_IN_ORDER, spans
    )
    sums = builder.compute(Transpose((1, 0, 2)), reshaped(builder, sums, length, outer, inner))
    alpha, bias, beta = (constant(np.float32(number)) for number in (op.alpha, op.bias, op.beta))
    base = term("add", term("multiply", sums, alpha), bias)
    power = applied(np.power, (base, beta), (FLOAT32,) * 3)
    builder.alias(step.node.output, computed(builder, term("divide", x, power), x.type))
    return True
