"""Codes that pass only from product to product are kept in the type that the kernels multiply.

That spares the reader a copy with flipped signs. The values that the codes stand for are the same.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import is_byte
from quantref.graph import TensorType, Value
from quantref.ops.formulas import OutputStage
from quantref.ops.step import Step
from quantref.runtime.cpu.builder import Builder
from quantref.runtime.lowering.layer import Layer


def recode(builder: Builder, layer: Layer, has_kernel: Callable[[Step], bool]) -> Layer:
    """The layer on its recoded input, if it has one, and with a recoded output where that helps."""
    layer = replace(layer, x=builder.recoded.get(layer.x, layer.x))
    y, finish = layer.y, layer.finish
    wanted = np.dtype(np.int8 if builder.isa.dot4_is_signed else np.uint8)
    if not isinstance(finish, OutputStage) or not is_byte(y.type.dtype) or y.type.dtype == wanted:
        return layer
    users = builder.users(y)
    if not users or not all(has_kernel(user) and y not in user.node.inputs[1:] for user in users):
        return layer
    shift = 128 if wanted == np.uint8 else -128
    zero_point = finish.zero_point + shift
    quant = QuantParams(y.type.params.scale, zero_point, wanted)
    builder.recoded[y] = Value("", TensorType(y.type.shape, wanted, quant))
    finish = replace(
        finish, zero_point=zero_point, low=finish.low + shift, high=finish.high + shift
    )
    return replace(layer, y=builder.recoded[y], finish=finish)
