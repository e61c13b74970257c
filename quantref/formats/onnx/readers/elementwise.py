"""Elementwise operators."""

import math
from functools import reduce

import ml_dtypes
import numpy as np

from quantref.arithmetic.dtypes import is_float
from quantref.errors import require
from quantref.formats.onnx.names import ELEMENTWISE, VARIADIC
from quantref.formats.onnx.node import NotYetKnown, OnnxNode, reads
from quantref.formats.onnx.tensors import dtype_of
from quantref.graph import Operator, TensorType, Value
from quantref.ops import binary, unary
from quantref.ops.activation import RELU, Activation
from quantref.ops.indexing import Select


@reads(*ELEMENTWISE)
def _renamed(node: OnnxNode) -> Value:
    return node.build.apply(ELEMENTWISE[node.kind](), *node.inputs())


def _combine(node: OnnxNode, op: Operator) -> Value:
    return reduce(lambda a, b: node.build.apply(op, a, b), node.inputs())


@reads(*VARIADIC)
def _extreme(node: OnnxNode) -> Value:
    return _combine(node, VARIADIC[node.kind]())


@reads("Sum")
def _sum(node: OnnxNode) -> Value:
    return _combine(node, binary.Add())


@reads("Mean")
def _mean(node: OnnxNode) -> Value:
    total = _combine(node, binary.Add())
    return node.build.apply(binary.Divide(), total, len(node.operands))


@reads("Mod")
def _mod(node: OnnxNode) -> Value:
    op = binary.Mod() if node.flag("fmod") else binary.FloorMod()
    return node.build.apply(op, *node.inputs())


@reads("BitShift")
def _bit_shift(node: OnnxNode) -> Value:
    op = node.choice("direction", {"LEFT": binary.ShiftLeft(), "RIGHT": binary.ShiftRight()}, "")
    return node.build.apply(op, *node.inputs())


@reads("Where")
def _where(node: OnnxNode) -> Value:
    return node.build.apply(Select(), *node.inputs())


@reads("Relu")
def _relu(node: OnnxNode) -> Value:
    return node.build.apply(unary.Activate(RELU), node.input())


@reads("LeakyRelu")
def _leaky_relu(node: OnnxNode) -> Value:
    activation = Activation(slope=node.number("alpha", 0.01))
    return node.build.apply(unary.Activate(activation), node.input())


@reads("Clip")
def _clip(node: OnnxNode) -> Value:
    x = node.input()
    if node.known(1, 2) and is_float(x.type.dtype):
        low = node.scalar(1, node.number("min", -math.inf))
        high = node.scalar(2, node.number("max", math.inf))
        if low <= high:
            return node.build.apply(unary.Activate(Activation(low, high)), x)
        return node.build.apply(binary.Minimum(), node.build.apply(binary.Maximum(), x, low), high)
    for index, op in ((1, binary.Maximum()), (2, binary.Minimum())):
        if node.has(index):
            x = node.build.apply(op, x, node.build.reshape(node.input(index), ()))
    return x


@reads("HardSigmoid")
def _hard_sigmoid(node: OnnxNode) -> Value:
    op = unary.HardSigmoid(node.number("alpha", 0.2), node.number("beta", 0.5))
    return node.build.apply(op, node.input())


@reads("Elu")
def _elu(node: OnnxNode) -> Value:
    return node.build.apply(unary.Elu(node.number("alpha", 1.0)), node.input())


@reads("Gelu")
@reads("Gelu", domain="com.microsoft")
def _gelu(node: OnnxNode) -> Value:
    approximate = node.choice("approximate", {"none": False, "tanh": True}, "none")
    return node.build.apply(unary.Gelu(approximate), node.input())


@reads("IsInf")
def _is_inf(node: OnnxNode) -> Value:
    negative, positive = node.flag("detect_negative", True), node.flag("detect_positive", True)
    if negative and positive:
        return node.build.apply(unary.IsInf(), node.input())
    # If neither is sought, compare with NaN, which nothing equals.
    sought = math.copysign(math.inf, positive - negative) if positive or negative else math.nan
    return node.build.apply(binary.Equal(), node.build.cast(node.input(), "float64"), sought)


def cast(node: OnnxNode, x: Value, dtype: np.dtype) -> Value:
    """A cast by ONNX's rules, under which 8-bit floats saturate unless told otherwise."""
    saturate = node.flag("saturate", True)
    node.ignore("round_mode")
    if x.type.dtype == dtype:
        return x
    require(dtype != ml_dtypes.float8_e8m0fnu, "a cast to float8e8m0 is not supported")
    if dtype.name.startswith("float8") and saturate:
        largest = float(ml_dtypes.finfo(dtype).max)
        clamp = unary.Activate(Activation(-largest, largest))
        x = node.build.apply(clamp, x if is_float(x.type.dtype) else node.build.cast(x, "float32"))
    return node.build.cast(x, dtype)


@reads("Cast")
def _cast(node: OnnxNode) -> Value:
    x, dtype = node.input(), dtype_of(node.integer("to"))
    y = cast(node, x, dtype)
    # Even where it changes nothing, this cast tells a Softmax which precision to compute in.
    return node.build.apply(unary.Cast(dtype.name), x) if y is x and dtype == np.float16 else y


@reads("CastLike")
def _cast_like(node: OnnxNode) -> Value:
    return cast(node, node.input(), node.operand(1).type.dtype)


@reads("Dropout")
def _dropout(node: OnnxNode) -> list[Value]:
    node.ignore("ratio", "seed")
    x = node.input()
    if not node.known(2) or (node.scalar(2, False) and not node.known(1)):
        raise NotYetKnown([1, 2], x.type, TensorType(x.type.shape, np.bool_))
    require(not node.scalar(2, False) or node.scalar(1, 0.5) == 0, "training is not supported")
    if not node.wants(1):
        return [x]
    # The mask is true everywhere, in the shape of x.
    is_nan = node.build.apply(unary.IsNan(), x)
    kept = node.build.apply(binary.LogicalOr(), is_nan, True)
    return [x, kept if node.opset >= 10 else node.build.cast(kept, x.type.dtype)]
