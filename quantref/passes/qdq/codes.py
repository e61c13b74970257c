"""The codes that a runtime holds in place of each float tensor."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import Arithmetic, QuantParams
from quantref.arithmetic.dtypes import FLOAT32, is_float
from quantref.graph import Node, Operator, Value, apply, constant
from quantref.ops.dynamic import Late
from quantref.ops.pooling import MaxPool2D
from quantref.ops.unary import Quantize
from quantref.passes.folding import fold_node
from quantref.passes.qdq.pairs import unsigned


@dataclass(frozen=True)
class Codes:
    """A quantized value that dequantizes to a float tensor of the model."""

    value: Value
    # The parameters before the runtime changed their dtype.
    declared: QuantParams
    # False once data movement that the runtime does not look through lies behind it.
    in_sight: bool = True

    @property
    def params(self) -> QuantParams:
        return self.value.type.params


def own_operator(node: Node) -> Operator:
    return node.op.op if isinstance(node.op, Late) else node.op


def real_operands(node: Node) -> list[Value]:
    """The operands that hold data, not indices, conditions or late attributes."""
    count = len(node.inputs) - (len(node.op.fields) if isinstance(node.op, Late) else 0)
    return [value for value in node.inputs[:count] if is_float(value.type.dtype)]


def selects(node: Node) -> bool:
    """Whether each output is one of the float inputs, so that quantizing commutes with it."""
    op = own_operator(node)
    is_float32 = all(value.type.dtype == FLOAT32 for value in node.outputs)
    return is_float32 and (op.moves_data or isinstance(op, MaxPool2D))


def converted(value: Value, params: QuantParams, arithmetic: Arithmetic) -> Value:
    """`value` quantized to `params`. A constant stays a constant."""
    if value.type.quant == params:
        return value
    return folded(apply(Quantize(), value, quant=params), arithmetic)


def folded(value: Value, arithmetic: Arithmetic) -> Value:
    assert value.producer is not None
    return fold_node(value.producer, arithmetic)[0] if len(value.producer.outputs) == 1 else value


def unsigned_beyond(value: Value, limit: int) -> Value:
    """An int8 constant as uint8, if it has a code beyond `limit`."""
    codes = value.data
    if codes is None or codes.dtype != np.int8 or not codes.size:
        return value
    if -limit <= int(codes.min()) and int(codes.max()) <= limit:
        return value
    return constant((codes.astype(np.int16) + 128).astype(np.uint8), unsigned(value.type.params))
