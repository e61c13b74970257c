"""Elementwise operators: tables for narrow integers, and else their own arithmetic."""

from dataclasses import astuple

import numpy as np

from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import is_float
from quantref.graph import TensorType, Value
from quantref.ops.activation import LINEAR
from quantref.ops.binary import Binary
from quantref.ops.formulas import Numbers, Real, Table
from quantref.ops.formulas.base import is_quantized
from quantref.ops.formulas.table import WideTable
from quantref.ops.step import Step
from quantref.ops.unary import Activate, Cast, Cos, Dequantize, Quantize, Sin, Unary
from quantref.runtime.lowering.tables import pair_table, wide_table
from quantref.runtime.opencl import structs
from quantref.runtime.opencl.builder import Argument, Builder, lowers
from quantref.runtime.opencl.sources import enum
from quantref.runtime.opencl.walk import Walk, broadcasting

# From this many elements on, an operator and its dtypes get a program of their own.
_SPECIALIZED_SIZE = 1 << 16


def _places(y: Value, *operands: Value) -> Walk:
    return broadcasting(y.type.dims, *(value.type.dims for value in operands))


def _look_up_words(builder: Builder, inputs: list[Value], table: np.ndarray, y: Value) -> bool:
    kinds = [value.type for value in inputs]
    words = _places(y, *inputs).widened(4, [kind.size for kind in kinds])
    if words is None or table.itemsize != 1 or kinds[0].dtype.itemsize != 1:
        return False
    arguments = (inputs[0], inputs[-1], table, y, words.struct, len(inputs) > 1)
    builder.launch("lookup.look_up_words", words.size, *arguments)
    return True


def look_up(builder: Builder, x: Value, table: np.ndarray, y: Value) -> None:
    """`table` is indexed by x read as unsigned."""
    if not _look_up_words(builder, [x], table, y):
        keys = structs.dtype_of(TensorType((), f"u{x.type.dtype.itemsize}"))
        count = y.type.size
        builder.launch("lookup.look_up", count, x, table, y, count, keys, table.itemsize)


@lowers(Table)
@lowers(WideTable)
def lower_table(builder: Builder, step: Step) -> bool:
    assert isinstance(step.numbers, Table | WideTable)
    y = step.node.output
    look_up(builder, step.node.inputs[0], step.numbers.entries.astype(y.type.dtype), y)
    return True


@lowers(Numbers, Unary)
def tabulate_wide_codes(builder: Builder, step: Step) -> bool:
    x = step.node.inputs[0]
    table = wide_table(step)
    if table is not None:
        look_up(builder, x, table, step.node.output)
    return table is not None


@lowers(Numbers, Binary)
def tabulate_pairs(builder: Builder, step: Step) -> bool:
    """Whatever the formula, two bytes have only 65,536 results."""
    (a, b), y = step.node.inputs, step.node.output
    places = _places(y, a, b)
    if not places.fits or (table := pair_table(step)) is None:
        return False
    if not _look_up_words(builder, [a, b], table, y):
        arguments = (a, b, table, y, places.struct, table.itemsize)
        builder.launch("lookup.look_up_pairs", places.size, *arguments)
    return True


@lowers(Real, Unary, Binary)
def map_reals(builder: Builder, step: Step) -> bool:
    node, op = step.node, step.node.op
    assert isinstance(step.numbers, Real)
    functions = enum("real_functions", "Function")
    a, b, y = node.inputs[0], node.inputs[-1], node.output
    places = _places(y, a, b)
    if op.name not in functions or not places.fits or not structs.has_dtype(a.type, b.type, y.type):
        return False
    function = functions[op.name]
    is_exact = function < functions["Sigmoid"]
    is_cast = isinstance(op, Cast) and not is_quantized(node)
    has_floats = is_float(a.type.dtype) or is_float(y.type.dtype)
    stores = structs.stores_reals(y.type, builder.traits, is_exact) or y.type.dtype == np.bool_
    if not (has_floats if is_cast else stores and structs.loads_reals(a.type, b.type)):
        return False
    attributes = () if isinstance(op, Binary | Activate | Cast | Dequantize) else astuple(op)
    alpha, beta = map(float, (*attributes, 0, 0)[:2])
    codecs = (
        structs.reading(a.type),
        structs.reading(b.type),
        structs.writing(y.type, step.numbers.quantizing)._replace(truncates=is_cast),
    )
    lanes, options = 1, {}
    if y.type.size >= _SPECIALIZED_SIZE:
        # PoCL 3.1 gets the sine of a small lane wrong where another lane is huge.
        if places.lengths[0] % builder.traits.lanes == 0 and not isinstance(op, Sin | Cos):
            lanes = builder.traits.lanes
        names = ("A_DTYPE", "B_DTYPE", "Y_DTYPE")
        options = {name: codec.dtype for name, codec in zip(names, codecs, strict=True)}
        options["FUNCTION"] = function
    activation = structs.activation_struct(getattr(op, "activation", LINEAR))
    arguments: list[Argument] = [a, b, y, places.struct, function, alpha, beta, activation, *codecs]
    items = places.size // lanes
    builder.launch("real_functions.map_reals", items, *arguments, **options, LANES=lanes)
    return True


@lowers(Real, Unary, Binary)
def map_integers(builder: Builder, step: Step) -> bool:
    node, op = step.node, step.node.op
    function = enum("integer_functions", "Function").get(op.name)
    a, b, y = node.inputs[0], node.inputs[-1], node.output
    places = _places(y, a, b)
    if function is None or is_quantized(node) or getattr(op, "activation", LINEAR) != LINEAR:
        return False
    kinds = (a.type, y.type)
    if not (places.fits and structs.has_dtype(*kinds)) or any(is_float(k.dtype) for k in kinds):
        return False
    arguments = (
        a,
        b,
        y,
        places.struct,
        function,
        structs.dtype_of(a.type),
        structs.dtype_of(y.type),
    )
    builder.launch("integer_functions.map_integers", places.size, *arguments)
    return True


def _channel_types(kind: TensorType) -> tuple[list[TensorType], tuple[int, ...]]:
    """A scalar type for each scale, and the shape in which they broadcast."""
    quant = kind.quant
    if quant is None or quant.axis is None:
        return [kind.with_shape(())], ()
    pairs = zip(quant.scale, quant.zero_point, strict=True)
    kinds = [TensorType((), quant=QuantParams(*pair, quant.dtype)) for pair in pairs]
    return kinds, quant.along(kind.dims)[0].shape


@lowers(Real, Quantize, Dequantize)
def convert_channels(builder: Builder, step: Step) -> bool:
    assert isinstance(step.numbers, Real)
    [x], y = step.node.inputs, step.node.output
    (sources, x_shape), (targets, y_shape) = _channel_types(x.type), _channel_types(y.type)
    if not (
        structs.loads_reals(*sources) and structs.stores_reals(targets[0], builder.traits, True)
    ):
        return False
    x_codecs = structs.table(map(structs.reading, sources))
    y_codecs = structs.table(structs.writing(kind, step.numbers.quantizing) for kind in targets)
    places = broadcasting(y.type.dims, x_shape, y_shape)
    arguments = (x, x_codecs, y_codecs, y, places.struct)
    builder.launch("conversion.convert_channels", places.size, *arguments)
    return True
