"""Elementwise builtins, and conversions between types."""

from functools import reduce

import numpy as np

from quantref.arithmetic.dtypes import is_float
from quantref.errors import require
from quantref.formats.tflite.fields import ACTIVATION, option
from quantref.formats.tflite.mapping import (
    Call,
    Field,
    Options,
    Results,
    Written,
    builtin,
    expressible,
    reads,
    reinterpreted,
    writes,
)
from quantref.formats.tflite.tensors import read_quant
from quantref.graph import Node, Operator, Value, apply
from quantref.ops import binary, unary
from quantref.ops.activation import RELU, RELU1, RELU6, Activation
from quantref.ops.indexing import Select
from quantref.ops.movement import ExpandDims

_UNARY: dict[str, Operator] = {
    "ABS": unary.Abs(),
    "CEIL": unary.Ceil(),
    "COS": unary.Cos(),
    "ELU": unary.Elu(),
    "EXP": unary.Exp(),
    "FLOOR": unary.Floor(),
    "HARD_SWISH": unary.HardSwish(),
    "LOG": unary.Log(),
    "LOGICAL_NOT": unary.LogicalNot(),
    "LOGISTIC": unary.Sigmoid(),
    "NEG": unary.Negate(),
    "RELU": unary.Activate(RELU),
    "RELU6": unary.Activate(RELU6),
    "RELU_0_TO_1": unary.Activate(Activation(0.0, 1.0)),
    "RELU_N1_TO_1": unary.Activate(RELU1),
    "ROUND": unary.Round(),
    "RSQRT": unary.Rsqrt(),
    "SIGN": unary.Sign(),
    "SIN": unary.Sin(),
    "SQRT": unary.Sqrt(),
    "SQUARE": unary.Square(),
    "TANH": unary.Tanh(),
}
_BINARY: dict[str, Operator] = {
    "ATAN2": binary.Atan2(),
    "BITWISE_XOR": binary.BitwiseXor(),
    "EQUAL": binary.Equal(),
    "FLOOR_DIV": binary.FloorDivide(),
    "FLOOR_MOD": binary.FloorMod(),
    "GREATER": binary.Greater(),
    "LESS_EQUAL": binary.LessEqual(),
    "LOGICAL_AND": binary.LogicalAnd(),
    "LOGICAL_OR": binary.LogicalOr(),
    "MAXIMUM": binary.Maximum(),
    "MINIMUM": binary.Minimum(),
    "NOT_EQUAL": binary.NotEqual(),
    "POW": binary.Power(),
    "PRELU": binary.PRelu(),
    "RIGHT_SHIFT": binary.ShiftRight(),
    "SQUARED_DIFFERENCE": binary.SquaredDifference(),
}
for _name, _op in _UNARY.items():
    builtin(_name, _op)
for _name, _op in _BINARY.items():
    builtin(_name, _op, inputs=2)


def _order_of_codes(name: str, op: binary.Comparison) -> None:
    """Given int16 tensors, these builtins compare the codes and ignore the scales."""

    def ignores_scales(a: Value, b: Value) -> bool:
        return a.type.dtype == np.int16 and a.type.quant != b.type.quant

    @reads(name)
    def read(call: Call, a: Value, b: Value) -> Results:
        if ignores_scales(a, b):
            a, b = reinterpreted(a, None), reinterpreted(b, None)
        return call.apply(op, a, b)

    @writes(type(op))
    def write(node: Node) -> Written:
        expressible(not ignores_scales(*node.inputs), f"{name} of int16 with two scales")
        return Written(name, node.inputs)


_order_of_codes("LESS", binary.Less())
_order_of_codes("GREATER_EQUAL", binary.GreaterEqual())


def _write_slope(activation: Activation) -> Options:
    expressible(activation == Activation(slope=activation.slope), f"activation like {activation}")
    return {"Alpha": activation.slope}


_SLOPE = Field(lambda options: Activation(slope=options["Alpha"]), _write_slope)
# Without this, int16 tensors whose scales are all powers of two take a cruder kernel.
_GENERAL_SUM = Field(
    ACTIVATION.read, lambda activation: ACTIVATION.write(activation) | {"PotScaleInt16": False}
)

builtin("LEAKY_RELU", unary.Activate(), "LeakyReluOptions", activation=_SLOPE)
builtin("GELU", unary.Gelu(), "GeluOptions", approximate=option("Approximate"))
builtin("ADD", binary.Add(), "AddOptions", inputs=2, activation=_GENERAL_SUM)
builtin("SUB", binary.Subtract(), "SubOptions", inputs=2, activation=_GENERAL_SUM)
builtin("MUL", binary.Multiply(), "MulOptions", inputs=2, activation=ACTIVATION)
builtin("DIV", binary.Divide(), "DivOptions", inputs=2, activation=ACTIVATION)
builtin("SELECT_V2", Select(), inputs=3)
builtin("QUANTIZE", unary.Quantize())


@reads("SELECT")
def _read_select(call: Call, condition: Value, a: Value, b: Value) -> Results:
    if condition.type.rank == 1 and a.type.rank > 1:
        condition = apply(ExpandDims(tuple(range(1, a.type.rank))), condition)
    return call.apply(Select(), condition, a, b)


@reads("ADD_N")
def _read_add_n(call: Call, first: Value, *others: Value) -> Results:
    require(first.type.quant is None, "quantized operands are not supported")
    return reduce(lambda total, term: apply(binary.Add(), total, term), others, first)


@reads("DEQUANTIZE")
def _read_dequantize(call: Call, x: Value) -> Results:
    require(x.type.quant or is_float(x.type.dtype), f"'{x.name}' has no scale")
    return call.apply(unary.Dequantize(), x)


@writes(unary.Dequantize)
def _write_dequantize(node: Node) -> Written:
    expressible(node.output.type.dtype == np.float32, "DEQUANTIZE to other types than float32")
    return Written("DEQUANTIZE", node.inputs)


@reads("CAST")
def _read_cast(call: Call, x: Value) -> Results:
    codes = apply(unary.Cast(call.dtype.name), reinterpreted(x, None))
    return reinterpreted(codes, read_quant(call.outputs[0]))


@writes(unary.Cast)
def _write_cast(node: Node) -> Written:
    is_plain = node.inputs[0].type.quant is None and node.output.type.quant is None
    expressible(is_plain, "CAST of the real values of quantized tensors")
    return Written("CAST", node.inputs)
