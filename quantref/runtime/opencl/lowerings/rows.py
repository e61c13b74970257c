"""Reductions, softmax and norms: the operators that work along rows."""

import math
from collections.abc import Sequence

import numpy as np

from quantref.arithmetic import Quantizing
from quantref.arithmetic.dtypes import integer_range, is_float
from quantref.graph import TensorType, Value, constant
from quantref.graph.dims import normalize_axes
from quantref.ops import reductions
from quantref.ops.binary import Add, Multiply
from quantref.ops.formulas import OutputStage, Real
from quantref.ops.formulas.base import OnCodes, is_quantized
from quantref.ops.formulas.float_ratios import RatioSoftmax
from quantref.ops.formulas.reduction import RescaledSum
from quantref.ops.formulas.softmax import FixedSoftmax, FloatSoftmax
from quantref.ops.normalization import L2Normalize, LayerNorm, LogSoftmax, Softmax
from quantref.ops.step import Step
from quantref.ops.unary import Dequantize
from quantref.runtime.lowering.axes import around_axes
from quantref.runtime.opencl import output_stage, structs
from quantref.runtime.opencl.builder import Argument, Builder, lowers
from quantref.runtime.opencl.sources import enum

_FOLDS = {
    reductions.Sum: "SUM",
    reductions.Mean: "SUM",
    reductions.ReduceProduct: "PRODUCT",
    reductions.ReduceMax: "MAXIMUM",
    reductions.ReduceAny: "MAXIMUM",
    reductions.ReduceMin: "MINIMUM",
    reductions.ReduceAll: "MINIMUM",
}


def _launch(
    builder: Builder,
    kernel: str,
    operands: Sequence[Argument],
    axes: Sequence[int],
    *numbers: Argument,
    **options: int | str,
) -> None:
    """Launch over the rows of the first operand. Axes that lie apart are first moved together."""
    x, *others = operands
    assert isinstance(x, Value)
    x = around_axes(builder, x, axes)
    rows = structs.rows_of(x.type, builder.traits)
    builder.launch_groups(
        kernel, rows.groups(builder.traits), x, *others, rows, *numbers, **options
    )


def _are_neighbours(axes: Sequence[int]) -> bool:
    return not axes or axes[-1] - axes[0] < len(axes)


@lowers(Real, *_FOLDS)
@lowers(OnCodes, reductions.ReduceMax, reductions.ReduceMin)
def reduce(builder: Builder, step: Step) -> bool:
    node, op, numbers = step.node, step.node.op, step.numbers
    assert isinstance(op, reductions.Reduction)
    [x], y = node.inputs, node.output
    axes, fold = op.distinct_axes(x.type.rank), enum("rows", "Fold")[_FOLDS[type(op)]]
    divisor = x.type.size // y.type.size if isinstance(op, reductions.Mean) else 1
    if isinstance(numbers, OnCodes) or not (is_quantized(node) or is_float(x.type.dtype)):
        # The definition divides in float64, which is not exact for the largest sums.
        if not structs.has_dtype(x.type) or (divisor > 1 and x.type.dtype == np.int64):
            return False
        dtype = structs.dtype_of(x.type)
        _launch(builder, "reductions.reduce_integers", (x, y), axes, fold, divisor, dtype)
        return True
    assert isinstance(numbers, Real)
    is_exact = isinstance(op, reductions.ReduceMax | reductions.ReduceMin)
    if not (structs.loads_reals(x.type) and structs.stores_reals(y.type, builder.traits, is_exact)):
        return False
    codecs = structs.reading(x.type), structs.writing(y.type, numbers.quantizing)
    _launch(builder, "reductions.reduce_reals", (x, y), axes, fold, float(divisor), *codecs)
    return True


@lowers(RescaledSum)
def sum_codes(builder: Builder, step: Step) -> bool:
    numbers, [x], y = step.numbers, step.node.inputs, step.node.output
    assert isinstance(numbers, RescaledSum)
    finish = OutputStage(numbers.rescale, numbers.zero_point, *integer_range(y.type.dtype))
    largest_sum = x.type.size // y.type.size * 256**x.type.dtype.itemsize
    if largest_sum >= 2**31 or not output_stage.can_finish(finish):
        return False
    stage = output_stage.describe(finish, np.zeros((1, 1), int), is_tuned=False)
    scalars = (numbers.bias, stage.struct, structs.dtype_of(x.type), structs.dtype_of(y.type))
    operands = (x, stage.factors, y)
    _launch(builder, "code_sums.sum_codes", operands, numbers.axes, *scalars, **stage.options)
    return True


@lowers(Real, reductions.ArgMax, reductions.ArgMin)
def find_extreme(builder: Builder, step: Step) -> bool:
    op, [x], y = step.node.op, step.node.inputs, step.node.output
    assert isinstance(op, reductions.ArgExtreme)
    kind = x.type
    # Codes have the order of their values, as long as those stay finite.
    is_finite = kind.quant is None or (structs.loads_reals(kind) and kind.quant.scale < 2.0**100)
    is_ordered = structs.is_code(kind) and is_finite
    is_plain = kind.quant is None and (is_float(kind.dtype) or kind.dtype == np.int32)
    if not ((is_ordered or is_plain) and structs.has_dtype(kind, y.type)):
        return False
    flags = isinstance(op, reductions.ArgMin), op.last
    numbers = (*flags, structs.reading(kind), structs.dtype_of(y.type))
    _launch(builder, "reductions.find_extreme", (x, y), [op.axis], *numbers)
    return True


def _float_codecs(builder: Builder, step: Step) -> tuple[structs.Codec, structs.Codec] | None:
    """For the input and the output of a kernel whose floats are only near the definition's."""
    x, y = step.node.inputs[0].type, step.node.output.type
    if structs.loads_reals(x) and structs.stores_reals(y, builder.traits, is_exact=False):
        return structs.reading(x), structs.writing(y)
    return None


@lowers(Real, Softmax, LogSoftmax)
def softmax(builder: Builder, step: Step) -> bool:
    node, op = step.node, step.node.op
    assert isinstance(op, Softmax | LogSoftmax)
    if (codecs := _float_codecs(builder, step)) is None:
        return False
    numbers = (float(op.beta), isinstance(op, LogSoftmax), *codecs)
    _launch(builder, "normalization.softmax", (*node.inputs, node.output), [op.axis], *numbers)
    return True


@lowers(FixedSoftmax)
@lowers(FloatSoftmax)
@lowers(RatioSoftmax)
def softmax_of_codes(builder: Builder, step: Step) -> bool:
    op, numbers, [x], y = step.node.op, step.numbers, step.node.inputs, step.node.output
    assert isinstance(op, Softmax)
    assert isinstance(numbers, FixedSoftmax | FloatSoftmax | RatioSoftmax)
    operands, dtype = (x, numbers.exps, y), structs.dtype_of(x.type)
    if isinstance(numbers, FixedSoftmax):
        scalars = (dtype, structs.writing(y.type), 8 * y.type.dtype.itemsize)
        _launch(builder, "code_softmax.fixed_softmax", operands, [op.axis], *scalars)
        return True
    if not builder.traits.has_exact_floats:
        return False
    is_ratio = isinstance(numbers, RatioSoftmax)
    factor = numbers.factor if isinstance(numbers, RatioSoftmax) else numbers.scale
    codec = structs.writing(y.type, Quantizing.EVEN if is_ratio else Quantizing.AWAY)
    codec = codec._replace(scale=1.0, multiplies=True, zero_point=numbers.zero_point)
    kernel = "code_softmax.float_softmax"
    _launch(builder, kernel, operands, [op.axis], dtype, codec, float(factor), is_ratio)
    return True


@lowers(Real, L2Normalize)
def l2_normalize(builder: Builder, step: Step) -> bool:
    op, [x], y = step.node.op, step.node.inputs, step.node.output
    assert isinstance(op, L2Normalize)
    if (codecs := _float_codecs(builder, step)) is None:
        return False
    numbers = (False, 1.0, 0.0, float(op.epsilon), False, *codecs)
    _launch(builder, "normalization.normalize_rows", (x, x, x, y), [op.axis], *numbers)
    return True


@lowers(Real, LayerNorm)
def layer_norm(builder: Builder, step: Step) -> bool:
    """The kernel scales and shifts along its rows. Anything else takes further launches."""
    op, (x, *affine), y = step.node.op, step.node.inputs, step.node.output
    assert isinstance(op, LayerNorm)
    axes = sorted(normalize_axes(op.axes, x.type.rank))
    codecs = _float_codecs(builder, step)
    if (
        codecs is None
        or not _are_neighbours(axes)
        or not structs.has_dtype(*(v.type for v in affine))
    ):
        return False
    affine = [v if v.type.dtype == np.float32 else builder.compute(Dequantize(), v) for v in affine]
    row = tuple(length if axis in axes else 1 for axis, length in enumerate(x.type.dims))
    is_fused = all((1,) * (len(row) - v.type.rank) + v.type.dims == row for v in affine)
    result = y if is_fused else Value("", TensorType(y.type.shape))
    length = math.prod(row)
    scale, bias = (*affine, constant(np.zeros(length, np.float32)), x)[:2]
    flags = op.center, float(length), float(op.epsilon), 0.0, is_fused and bool(affine)
    numbers = (*flags, codecs[0], structs.writing(result.type))
    _launch(builder, "normalization.normalize_rows", (x, scale, bias, result), axes, *numbers)
    if not is_fused:
        for combine, operand in zip((Multiply(), Add()), affine, strict=False):
            result = builder.compute(combine, result, operand)
        if y.type.dtype != np.float32:
            result = builder.compute(Dequantize(y.type.dtype.name), result)
        builder.alias(y, result)
    return True
