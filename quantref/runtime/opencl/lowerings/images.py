"""Pooling and interpolation."""

import numpy as np

from quantref.arithmetic import Quantizing
from quantref.arithmetic.dtypes import integer_range
from quantref.graph import Node, TensorType
from quantref.ops.activation import LINEAR
from quantref.ops.formulas import Real
from quantref.ops.formulas.base import OnCodes, is_quantized
from quantref.ops.formulas.float_ratios import OrderedAverage
from quantref.ops.formulas.pooling import WindowAverage, WindowMaximum
from quantref.ops.formulas.resize import Bilinear
from quantref.ops.pooling import AveragePool2D, L2Pool2D, MaxPool2D, Pool2D
from quantref.ops.resize import Resize2D
from quantref.ops.step import Step
from quantref.runtime.lowering.axes import window_divisors
from quantref.runtime.opencl import structs
from quantref.runtime.opencl.builder import Argument, Builder, lowers
from quantref.runtime.opencl.sources import enum


def _launch(builder: Builder, kernel: str, y: TensorType, *arguments: Argument) -> None:
    """Launch a kernel that includes pixels.cl."""
    is_serial = builder.traits.is_serial
    items = y.size // y.dims[3] if is_serial else y.size
    builder.launch(kernel, items, *arguments, SERIAL=int(is_serial))


def _pooling_arguments(node: Node) -> list[Argument]:
    """Those that both pooling kernels start with."""
    op, [x], y = node.op, node.inputs, node.output
    assert isinstance(op, Pool2D)
    average = op if isinstance(op, AveragePool2D) else AveragePool2D(op.window)
    counts = np.ones(1) if isinstance(op, MaxPool2D) else window_divisors(average, x.type.dims[1:3])
    window = structs.window_struct(x.type.dims, y.type.dims[1:3], op.window)
    return [x, counts.astype(np.int32), y, window, enum("pooling", "Pooling")[op.name]]


@lowers(Real, MaxPool2D, AveragePool2D, L2Pool2D)
@lowers(OrderedAverage)
def pool_reals(builder: Builder, step: Step) -> bool:
    node = step.node
    assert isinstance(node.op, Pool2D)
    quantizing = (
        step.numbers.quantizing if isinstance(step.numbers, Real) else Quantizing.SHIFTED_EVEN
    )
    x, y = node.inputs[0].type, node.output.type
    if not (structs.loads_reals(x) and structs.stores_reals(y, builder.traits, is_exact=True)):
        return False
    _launch(
        builder,
        "pooling.pool_reals",
        y,
        *_pooling_arguments(node),
        isinstance(step.numbers, OrderedAverage),
        structs.activation_struct(node.op.activation),
        structs.reading(x),
        structs.writing(y, quantizing),
    )
    return True


@lowers(WindowMaximum)
@lowers(WindowAverage)
@lowers(OnCodes, MaxPool2D)
@lowers(Real, MaxPool2D)
def pool_codes(builder: Builder, step: Step) -> bool:
    node, numbers = step.node, step.numbers
    assert isinstance(node.op, Pool2D)
    y = node.output.type
    if not structs.is_code(y) or (isinstance(numbers, Real) and is_quantized(node)):
        return False
    if isinstance(numbers, WindowMaximum | WindowAverage):
        limits = numbers.low, numbers.high
    elif node.op.activation == LINEAR:
        limits = integer_range(y.dtype)
    else:
        return False
    truncates = isinstance(numbers, WindowAverage) and numbers.truncates
    arguments = (*_pooling_arguments(node), structs.dtype_of(y), *limits, truncates)
    _launch(builder, "pooling.pool_codes", y, *arguments)
    return True


def _resize_arguments(node: Node, tables: list[np.ndarray]) -> list[Argument]:
    """`tables` has the indices of the rows and the columns, then their weights."""
    [x], y = node.inputs, node.output
    indices = [table.astype(np.int32) for table in tables[:2]]
    taps = [table.shape[1] for table in indices]
    image = (*x.type.dims, *y.type.dims[1:3], *taps, *[0] * 6)
    return [x, *indices, *tables[2:], y, image]


@lowers(Real, Resize2D)
def resize_reals(builder: Builder, step: Step) -> bool:
    node, op = step.node, step.node.op
    assert isinstance(op, Resize2D)
    assert isinstance(step.numbers, Real)
    x, y = node.inputs[0].type, node.output.type
    rows, row_weights = op.taps(x.dims[1], 0)
    columns, column_weights = op.taps(x.dims[2], 1)
    weights = [row_weights, column_weights]
    # The definition leaves open the order in which more than two terms add up.
    is_exact = all(each.shape[1] <= 2 and each.dtype == np.float32 for each in weights)
    if not (structs.loads_reals(x) and structs.stores_reals(y, builder.traits, is_exact)):
        return False
    _launch(
        builder,
        "resize.resize_reals",
        y,
        *_resize_arguments(node, [rows, columns, *(each.astype(np.float32) for each in weights)]),
        structs.reading(x),
        structs.writing(y, step.numbers.quantizing),
    )
    return True


@lowers(Bilinear)
def resize_codes(builder: Builder, step: Step) -> bool:
    numbers, y = step.numbers, step.node.output.type
    assert isinstance(numbers, Bilinear)
    rescale = numbers.rescale
    if rescale is not None and (rescale.multiplier != 1 or not 0 < rescale.shift < 32):
        return False
    rounding = (0, 0, 0) if rescale is None else (rescale.offset, rescale.tie, rescale.shift)
    dtype = np.float32 if rescale is None else np.int32
    weights = [each.astype(dtype) for each in (numbers.row_weights, numbers.column_weights)]
    arguments = _resize_arguments(step.node, [numbers.rows, numbers.columns, *weights])
    _launch(builder, "resize.resize_codes", y, *arguments, structs.writing(y), *map(int, rounding))
    return True
