"""The codes that a runtime holds in place of each float tensor."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import Arithmetic, QuantParams
from quantref.arithmetic.dtypes import FLOAT32, is_float
from quantref.graph import Node, Operator, Value, constant, make_node
from quantref.ops.dynamic import split_late
from quantref.ops.pooling import MaxPool2D
from quantref.ops.unary import Activate, Quantize
from quantref.passes.folding import fold_node
from quantref.passes.qdq.pairs import Pairs, unsigned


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


class Sweep:
    """What is known so far of each value of the graph that is being folded."""

    def __init__(self, pairs: Pairs, arithmetic: Arithmetic) -> None:
        self.pairs = pairs
        self.folding = pairs.folding
        self.arithmetic = arithmetic
        # The value in the new graph, with the same type.
        self.rebuilt: dict[Value, Value] = {}
        self.codes: dict[Value, Codes] = {}

    def converted(self, value: Value, params: QuantParams) -> Value:
        """`value` quantized to `params`. A constant stays a constant."""
        if value.type.quant == params:
            return value
        return fold_node(make_node(Quantize(), [value], quants=[params]), self.arithmetic)[0]

    def has_kernel(self, name: str, dtype: np.dtype) -> bool:
        return dtype.name in self.folding.kernels.get(name, ())


def own_operator(node: Node) -> Operator:
    return split_late(node)[0]


def real_operands(node: Node) -> list[Value]:
    """The operands that hold data, not indices, conditions or late attributes."""
    _, operands, _ = split_late(node)
    return [value for value in operands if is_float(value.type.dtype)]


def selects(node: Node) -> bool:
    """Whether each output is one of the float inputs, so that quantizing commutes with it."""
    op = own_operator(node)
    is_float32 = all(value.type.dtype == FLOAT32 for value in node.outputs)
    return is_float32 and (op.moves_data or isinstance(op, MaxPool2D))


def is_clamp(node: Node) -> bool:
    return isinstance(node.op, Activate) and node.op.activation.slope == 1


def unsigned_beyond(value: Value, limit: int) -> Value:
    """An int8 constant as uint8, if it has a code beyond `limit`."""
    codes = value.data
    if codes is None or codes.dtype != np.int8 or not codes.size:
        return value
    if -limit <= int(codes.min()) and int(codes.max()) <= limit:
        return value
    return constant((codes.astype(np.int16) + 128).astype(np.uint8), unsigned(value.type.params))
