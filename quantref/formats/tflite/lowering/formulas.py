"""Operators that TFLite lacks, spelled out in float arithmetic."""

from dataclasses import replace
from typing import Any

import numpy as np

from quantref.formats.tflite.fields import FUSED_ACTIVATIONS
from quantref.formats.tflite.lowering.rules import Rules
from quantref.graph import Node, Value, apply, constant
from quantref.ops import binary, unary
from quantref.ops.activation import LINEAR, RELU, RELU6, Activation
from quantref.ops.binary import Add, Divide, Maximum, Multiply, Subtract
from quantref.ops.indexing import Select
from quantref.ops.movement import ExpandDims
from quantref.ops.normalization import BatchNorm, L2Normalize, LayerNorm, LogSoftmax
from quantref.ops.pooling import AveragePool2D, Pool2D
from quantref.ops.products import Dense, MatMul, Product
from quantref.ops.reductions import Mean, Sum
from quantref.passes.engine import Replacement

FORMULAS = Rules()
# For builtins that exist, but whose integer kernels are missing or coarse.
FOR_INTEGERS = Rules()


def _with(op: Any, x: Value, number: Any) -> Value:
    return apply(op, x, constant(np.asarray(number, x.type.dtype)))


@FORMULAS.on(Product, binary.ActivatedBinary, Pool2D)
def _split_activation(node: Node, op: Any, *inputs: Value) -> Replacement:
    if op.activation in FUSED_ACTIVATIONS.values():
        return None
    return apply(unary.Activate(op.activation), apply(replace(op, activation=LINEAR), *inputs))


@FORMULAS.on(unary.Activate)
def _leak_then_clamp(node: Node, op: unary.Activate, x: Value) -> Replacement:
    activation = op.activation
    if activation.slope == 1:
        return None
    leaked = apply(unary.Activate(Activation(slope=activation.slope)), x)
    return apply(unary.Activate(replace(activation, slope=1.0)), leaked)


@FORMULAS.on(MatMul)
def _matmul(node: Node, op: MatMul, x: Value, w: Value, bias: Value | None = None) -> Replacement:
    if bias is None and op.activation == LINEAR:
        return None
    if w.data is not None and w.type.rank == 2 and not op.transpose_a:
        weights = w if op.transpose_b else constant(w.data.T)
        return apply(Dense(op.activation), x, weights, *node.inputs[2:])
    product = apply(replace(op, activation=LINEAR), x, w)
    if bias is None:
        return apply(unary.Activate(op.activation), product)
    return apply(Add(op.activation), product, bias)


@FORMULAS.on(AveragePool2D)
def _uncounted_padding(node: Node, op: AveragePool2D, x: Value) -> Replacement:
    """An average that counts all padding, with the divisors at the edges put right."""
    size: Any = x.type.shape[1:3]
    if not all(isinstance(length, int) for length in size) or op.window.dilations != (1, 1):
        return None
    window = replace(op.window, padding=op.window.pads(*size), ceil_mode=False)
    is_same = window.padding == replace(window, padding="same").pads(*size)
    corrections = np.prod(window.kernel) / op.counts(*size)
    if (corrections == 1).all() or (is_same and not op.count_padding):
        return None
    counted = apply(AveragePool2D(window, count_padding=True), x)
    return _with(Multiply(op.activation), counted, corrections)


@FORMULAS.on(unary.Silu)
def _silu(node: Node, op: Any, x: Value) -> Value:
    return apply(Multiply(), x, apply(unary.Sigmoid(), x))


@FORMULAS.on(unary.HardSigmoid)
def _hard_sigmoid(node: Node, op: unary.HardSigmoid, x: Value) -> Value:
    if not np.isclose(op.alpha, 1 / 6, rtol=1e-6):
        x = _with(Multiply(), x, 6 * op.alpha)
    return _with(Multiply(), _with(Add(RELU6), x, 6 * op.beta), 1 / 6)


@FORMULAS.on(unary.Elu)
def _elu(node: Node, op: unary.Elu, x: Value) -> Value:
    negative = apply(unary.Elu(), _with(binary.Minimum(), x, 0))
    return apply(Add(), apply(unary.Activate(RELU), x), _with(Multiply(), negative, op.alpha))


@FORMULAS.on(unary.Softplus)
def _softplus(node: Node, op: Any, x: Value) -> Value:
    tail = apply(unary.Exp(), _with(Multiply(), apply(unary.Abs(), x), -1))
    return apply(Add(), apply(unary.Activate(RELU), x), apply(unary.Log(), _with(Add(), tail, 1)))


# Abramowitz and Stegun's approximation 7.1.26, whose error is below 1.5e-7.
_ERF_SLOPE = 0.3275911
_ERF_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


@FORMULAS.on(unary.Erf)
def _erf(node: Node, op: Any, x: Value) -> Value:
    magnitude = apply(unary.Abs(), x)
    t = apply(unary.Reciprocal(), _with(Add(), _with(Multiply(), magnitude, _ERF_SLOPE), 1))
    series = _with(Multiply(), t, _ERF_TERMS[0])
    for term in _ERF_TERMS[1:]:
        series = apply(Multiply(), _with(Add(), series, term), t)
    bell = apply(unary.Exp(), apply(unary.Negate(), apply(unary.Square(), x)))
    negated = _with(Subtract(), apply(Multiply(), series, bell), 1)
    return apply(Select(), _with(binary.Less(), x, 0), negated, apply(unary.Negate(), negated))


@FORMULAS.on(unary.Reciprocal)
def _reciprocal(node: Node, op: Any, x: Value) -> Value:
    return apply(Divide(), constant(np.ones((), x.type.dtype)), x)


@FORMULAS.on(unary.Tan)
def _tan(node: Node, op: Any, x: Value) -> Value:
    return apply(Divide(), apply(unary.Sin(), x), apply(unary.Cos(), x))


@FORMULAS.on(unary.IsNan)
def _is_nan(node: Node, op: Any, x: Value) -> Value:
    return apply(binary.NotEqual(), x, x)


@FORMULAS.on(binary.LogicalXor)
def _logical_xor(node: Node, op: Any, a: Value, b: Value) -> Value:
    return apply(binary.NotEqual(), a, b)


@FORMULAS.on(binary.Power)
def _power(node: Node, op: Any, a: Value, b: Value) -> Replacement:
    if a.type.dtype == b.type.dtype:
        return None
    return apply(op, a, apply(unary.Cast(a.type.dtype.name), b))


@FORMULAS.on(LogSoftmax)
def _log_softmax(node: Node, op: LogSoftmax, x: Value) -> Replacement:
    return None if op.beta == 1 else apply(LogSoftmax(op.axis), _with(Multiply(), x, op.beta))


@FORMULAS.on(L2Normalize)
def _l2_normalize(node: Node, op: L2Normalize, x: Value) -> Value:
    norm = apply(unary.Sqrt(), apply(Sum((op.axis,), True), apply(Multiply(), x, x)))
    return apply(Divide(), x, _with(Maximum(), norm, op.epsilon))


@FORMULAS.on(LayerNorm)
def _layer_norm(node: Node, op: LayerNorm, x: Value, *affine: Value) -> Value:
    average = Mean(op.axes, keep_dims=True)
    if op.center:
        mean = apply(average, x)
        squares = apply(binary.SquaredDifference(), x, mean)
        x = apply(Subtract(), x, mean)
    else:
        squares = apply(Multiply(), x, x)
    variance = _with(Add(), apply(average, squares), op.epsilon)
    result = apply(Multiply(), x, apply(unary.Rsqrt(), variance))
    for step, operand in zip((Multiply(), Add()), affine, strict=False):
        result = apply(step, result, operand)
    return result


@FORMULAS.on(BatchNorm)
def _batch_norm(node: Node, op: BatchNorm, x: Value, *parameters: Value) -> Replacement:
    arrays = [value.data for value in parameters if value.data is not None]
    if len(arrays) < len(parameters):
        return None
    spread = ExpandDims(tuple(range(1, x.type.rank - op.axis % x.type.rank))).compute
    factor, offset = map(spread, op.affine(*arrays))
    return _with(Add(), _with(Multiply(), x, factor), offset), *parameters[2:]


@FOR_INTEGERS.on(Divide)
def _divide_by_constant(node: Node, op: Divide, a: Value, b: Value) -> Replacement:
    if b.data is None or b.type.dtype != np.float32 or (np.abs(b.data) < 1e-30).any():
        return None
    return _with(Multiply(op.activation), a, 1 / b.data)


@FOR_INTEGERS.on(unary.Square, binary.Power)
def _square(node: Node, op: Any, x: Value, exponent: Value | None = None) -> Replacement:
    is_square = exponent is None or (exponent.type.rank == 0 and exponent.data == 2)
    return apply(Multiply(), x, x) if is_square else None


@FOR_INTEGERS.on(unary.Negate)
def _negate(node: Node, op: Any, x: Value) -> Replacement:
    return _with(Multiply(), x, -1) if x.type.dtype == np.float32 else None
