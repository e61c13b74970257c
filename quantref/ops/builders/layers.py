"""Builders of dense layers, normalization, activations and shape changes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from quantref import arithmetic
from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import as_dtype, is_float
from quantref.errors import require
from quantref.graph import UNKNOWN, Dim, Operator, TensorType, Value, apply, constant
from quantref.graph.dims import normalize_axis, unify
from quantref.graph.limits import MAX_RANK
from quantref.ops.activation import RELU, RELU1, RELU6, Activation
from quantref.ops.binary import Add, Maximum, Minimum
from quantref.ops.bitserial import BitserialDense
from quantref.ops.builders.generic import (
    Operand,
    as_value,
    build,
    declare,
    naming,
    refuse_keywords,
    settled,
)
from quantref.ops.codes import Reinterpret
from quantref.ops.declaration import frozen
from quantref.ops.dynamic import Late
from quantref.ops.movement import Concatenate, ExpandDims, Reshape
from quantref.ops.normalization import BatchNorm
from quantref.ops.padding import Pad
from quantref.ops.products import Dense, MatMul
from quantref.ops.unary import Activate, Cast, Quantize


def relu(x: Operand, **result: Any) -> Value:
    return build(Activate(RELU), [x], **result)


def relu1(x: Operand, **result: Any) -> Value:
    """x clamped to -1..1."""
    return build(Activate(RELU1), [x], **result)


def relu6(x: Operand, **result: Any) -> Value:
    return build(Activate(RELU6), [x], **result)


def leaky_relu(x: Operand, slope: float = 0.01, **result: Any) -> Value:
    return build(Activate(Activation(slope=slope)), [x], **result)


def clip(x: Operand, low: float | None = None, high: float | None = None, **result: Any) -> Value:
    limits = Activation(-np.inf if low is None else low, np.inf if high is None else high)
    return build(Activate(limits), [x], **result)


def quantize(x: Operand, quant: QuantParams, name: str = "") -> Value:
    """Real values, or the codes of another quantization, as the codes of `quant`."""
    require(isinstance(quant, QuantParams), f"quantize needs QuantParams, not {quant!r}")
    return build(Quantize(), [x], name, quant)


def maximum(a: Operand, b: Operand, **result: Any) -> Value:
    """The larger of each pair. Quantized operands are first given the result's quantization."""
    return _extreme(Maximum(), a, b, **result)


def minimum(a: Operand, b: Operand, **result: Any) -> Value:
    """The smaller of each pair. Quantized operands are first given the result's quantization."""
    return _extreme(Minimum(), a, b, **result)


def _extreme(op: Operator, *operands: Operand, name: str = "", **keywords: Any) -> Value:
    # TFLite's kernels compare codes and ignore scales, so its converter rescales first too.
    result = build(op, operands, name, **keywords)
    if (quant := result.type.quant) is None:
        return result
    assert result.producer is not None
    rescaled = [x if x.type.quant == quant else quantize(x, quant) for x in result.producer.inputs]
    return build(op, rescaled, name, quant)


def concatenate(parts: Iterable[Operand], axis: int = 0, **result: Any) -> Value:
    require(not isinstance(parts, Value), "concatenate takes a list of operands")
    return build(Concatenate(axis), list(parts), **result)


def expand_dims(x: Operand, axis: int | Sequence[int], count: int = 1, **result: Any) -> Value:
    """x with `count` new dimensions of 1 at `axis`, or with one at each of several."""
    x = as_value(x)
    if not isinstance(axis, int | np.integer):
        require(count == 1, "expand_dims takes a count only with a single axis")
        return build(declare(ExpandDims, axis), [x], **result)
    with naming("expand_dims", x):
        first = normalize_axis(axis, x.type.rank + 1)
        require(0 <= count <= MAX_RANK, f"it cannot add {count} dimensions")
    return build(ExpandDims(tuple(range(first, first + count))), [x], **result)


def reshape(x: Operand, shape: Value | int | Sequence[Dim | str], **result: Any) -> Value:
    """`shape` may hold one -1 and the names of dimensions, or be a vector known at run time."""
    if not isinstance(shape, Value):
        return build(declare(Reshape, shape), [x], **result)
    require(shape.type.rank == 1 and shape.type.is_static, "a shape is a vector of fixed length")
    late = Late(Reshape((-1,)), ("shape",), ((UNKNOWN,) * shape.type.size,))
    return build(late, [x, shape], **result)


def fill_for(x: Value, value: float) -> Value:
    """A real value as a scalar of x's element type."""
    kind = x.type
    if kind.quant is None:
        return constant(np.array(value).astype(kind.dtype))
    require(kind.quant.axis is None, "padding needs an input with a single scale")
    return constant(arithmetic.quantize(value, kind.quant), kind.quant)


def pad(
    x: Operand, pads: Sequence[Any], value: float = 0, mode: str = "constant", **result: Any
) -> Value:
    """`pads` holds (before, after) for each axis. `value` is real, even for a quantized x."""
    x = as_value(x)
    operands = [x, fill_for(x, value)] if mode == "constant" else [x]
    return build(declare(Pad, frozen(pads), mode), operands, **result)


def bias_add(x: Operand, bias: Operand, axis: int = 1, **result: Any) -> Value:
    """x plus a vector that lies along `axis`."""
    x = as_value(x)
    with naming("bias_add", x, bias):
        axis = normalize_axis(axis, x.type.rank)
        bias = settled(bias, [x.type.shape[axis]], x)
        require(bias.type.rank == 1, "the bias must be a vector")
        unify(x.type.shape[axis], bias.type.shape[0], f"axis {axis} and the bias")
    if trailing := x.type.rank - 1 - axis:
        bias = expand_dims(bias, 1, trailing)
    return build(Add(), [x, bias], **result)


def batch_norm(
    x: Operand,
    gamma: Operand,
    beta: Operand,
    mean: Operand,
    variance: Operand,
    axis: int = 1,
    *,
    name: str = "",
    quant: QuantParams | None = None,
    **attributes: Any,
) -> tuple[Value, Value, Value]:
    """The normalized x, the mean and the variance. It takes `epsilon`, `center` and `scale`."""
    x = as_value(x)
    with naming("batch_norm", x):
        channels = x.type.shape[normalize_axis(axis, x.type.rank)]
    vectors = [settled(vector, [channels], x) for vector in (gamma, beta, mean, variance)]
    return build(declare(BatchNorm, axis, **attributes), [x, *vectors], name, quant)


def product(
    op: Operator,
    x: Value,
    w: Value,
    bias: Operand | None,
    *,
    name: str = "",
    quant: QuantParams | None = None,
    out_dtype: DTypeLike | None = None,
    **unknown: Any,
) -> Value:
    """A convolution or matrix product. A plain integer bias counts in units of both scales."""
    refuse_keywords(op, unknown)
    needs_quant = x.type.quant is not None and quant is None
    require(not needs_quant, f"{op.name} on a quantized input needs quant= for its result")
    operands = [x, w]
    if bias is not None:
        sums = apply(op, x, w)
        operands.append(_with_units(settled(bias, sums.type.shape[-1:], sums), x.type, w.type))
    if out_dtype is None:
        return build(op, operands, name, quant)
    require(quant is None, "give quant or out_dtype, not both")
    dtype = as_dtype(out_dtype)
    if is_float(dtype) and dtype.itemsize > x.type.dtype.itemsize:
        operands = [apply(Cast(dtype.name), operand) for operand in operands]
    sums = apply(op, *operands)
    if sums.type.dtype == dtype:
        return apply(op, *operands, name=name)
    return apply(Cast(dtype.name), sums, name=name)


def _with_units(bias: Value, x: TensorType, w: TensorType) -> Value:
    if bias.type.quant is not None or bias.type.dtype.kind != "i":
        return bias
    if x.quant is None or w.quant is None or x.quant.axis is not None:
        return bias
    units = QuantParams(x.quant.scale * w.quant.scale, 0, bias.type.dtype, axis=0)
    if bias.data is None:
        return apply(Reinterpret(), bias, quant=units)
    return constant(bias.data, units, bias.name)


def dense(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    units: int | None = None,
    activation: Activation | str | None = None,
    **result: Any,
) -> Value:
    """`x @ w.T + bias`. `units` gives a parameter its shape, and `out_dtype` the result's dtype."""
    x = as_value(x)
    w = settled(w, [units, *x.type.shape[-1:]], x)
    return product(declare(Dense, activation, units=units), x, w, bias, **result)


def matmul(
    a: Operand,
    b: Operand,
    bias: Operand | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    units: int | None = None,
    activation: Activation | str | None = None,
    **result: Any,
) -> Value:
    """A matrix product, batched over the leading axes. `units` is the number of its columns."""
    a = as_value(a, b if isinstance(b, Value) else None)
    depth = a.type.shape[-2:][:1] if transpose_a else a.type.shape[-1:]
    b = settled(b, [units, *depth] if transpose_b else [*depth, units], a)
    op = declare(MatMul, transpose_a, transpose_b, activation, units=units)
    return product(op, a, b, bias, **result)


def bitserial_dense(
    x: Operand, w: Operand, units: int | None = None, *, name: str = "", **attributes: Any
) -> Value:
    """`x @ w.T` on packed bit planes. The attributes are those of BitserialDense."""
    x = as_value(x)
    w = settled(w, [units, *x.type.shape[-1:]], x)
    return build(declare(BitserialDense, units, **attributes), [x, w], name)
