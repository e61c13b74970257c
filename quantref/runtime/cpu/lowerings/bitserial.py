"""A bit-serial dense layer as a product of bytes, which beats a population count for each plane."""

import numpy as np

from quantref.graph import TensorType, Value, constant
from quantref.ops.binary import BitwiseAnd, Multiply, Subtract
from quantref.ops.bitserial import BitserialDense
from quantref.ops.formulas import Real
from quantref.ops.indexing import Gather, Slice
from quantref.ops.products import Dense
from quantref.ops.reductions import Sum
from quantref.ops.step import Step
from quantref.ops.unary import Cast
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.lowering.axes import reshaped


@lowers(Real, BitserialDense)
def lower_bitserial(builder: Builder, step: Step) -> bool:
    op, (x, w), y = step.node.op, step.node.inputs, step.node.output
    assert isinstance(op, BitserialDense)
    largest = 2**op.weight_bits - 1
    if 2 * x.type.dims[1] * largest << op.data_bits >= 2**31 or y.type.quant is not None:
        return False
    data = _low_bits(builder, x, op.data_bits)
    weights = _low_bits(builder, w, op.weight_bits) if w.type.rank == 2 else _unpacked(builder, w)
    sums = builder.compute(Dense(), data, weights)
    if op.unipolar:
        # Each weight stands for twice its value, less the largest.
        everything = constant(np.full((1, x.type.dims[1]), largest, np.uint8))
        doubled = builder.compute(Multiply(), sums, constant(np.int32(2)))
        sums = builder.compute(Subtract(), doubled, builder.compute(Dense(), data, everything))
    builder.alias(y, builder.compute(Cast(op.out_dtype), sums))
    return True


def _low_bits(builder: Builder, x: Value, bits: int) -> Value:
    codes = builder.compute(Cast("uint8"), x)
    return builder.compute(BitwiseAnd(), codes, constant(np.uint8(2**bits - 1)))


def _unpacked(builder: Builder, w: Value) -> Value:
    """[units, bits, words] planes as [units, k] bytes."""
    units, bits, words = w.type.dims
    size = w.type.dtype.itemsize
    stored = builder.viewed(w, TensorType((units, bits, words, size), np.uint8))
    # The first element is in a word's top bit, so in its last byte.
    spread = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    ordered = builder.compute(Slice((None,), (None,), (-1,), (3,)), stored)
    planes = builder.compute(Gather(), constant(spread), builder.compute(Cast("int32"), ordered))
    planes = reshaped(builder, planes, units, bits, 8 * words * size)
    places = constant((1 << np.arange(bits)).astype(np.uint8)[:, None])
    weighted = builder.compute(Cast("int32"), builder.compute(Multiply(), planes, places))
    return builder.compute(Cast("uint8"), builder.compute(Sum((1,)), weighted))
