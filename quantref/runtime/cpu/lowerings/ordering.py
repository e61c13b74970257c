"""The places of the largest or the smallest elements along an axis."""

from typing import Any

import numpy as np

from quantref.graph import TensorType, Value
from quantref.ops.formulas import Copy, Real
from quantref.ops.movement import Transpose
from quantref.ops.reductions import ArgExtreme, ArgMax, TopK
from quantref.ops.step import Step
from quantref.ops.unary import Cast
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.cpu.elementwise.storage import FLOATS, INTS, byte_flip, codes_keep_order
from quantref.runtime.cpu.pools import as_int32
from quantref.runtime.lowering.axes import around_axes, reshaped
from quantref.runtime.lowering.layer import ceil_div

# The `Layout` of arg_extreme.pxi.
_ACROSS, _SHORT_ROWS, _LONG_ROWS = range(3)


def _has_keys(kind: TensorType) -> bool:
    return kind.dtype in (*INTS, np.float32) if kind.quant is None else codes_keep_order(kind)


def _key_fields(dtype: np.dtype, largest: bool) -> dict[str, Any]:
    flip = (byte_flip(dtype) if dtype.itemsize == 1 else 0) ^ (0 if largest else -1)
    return {"item_bytes": dtype.itemsize, "flip": flip, "is_float": dtype.kind == "f"}


@lowers(Real, ArgExtreme)
def lower_arg_extreme(builder: Builder, step: Step) -> bool:
    op, [x], y = step.node.op, step.node.inputs, step.node.output
    assert isinstance(op, ArgExtreme)
    if not _has_keys(x.type) or y.type.dtype not in (np.int32, np.int64):
        return False
    x = around_axes(builder, x, (op.axis,))
    outer, length, inner = x.type.dims
    fills_bytes = length <= 256 and (inner > 1 or outer >= 8)
    if x.type.dtype.itemsize == 2 or (not fills_bytes and x.type.dtype.itemsize == 1):
        x = as_int32(builder, x)
    dtype, lanes = x.type.dtype, builder.isa.lanes
    columns = 4 * lanes // dtype.itemsize
    if inner > 1:
        layout, tasks = _ACROSS, outer * ceil_div(inner, columns)
    elif dtype.itemsize == 1 or length < lanes or (length <= 64 and outer >= lanes):
        layout, tasks = _SHORT_ROWS, ceil_div(outer, columns)
    else:
        layout, tasks = _LONG_ROWS, outer
    kernel = builder.isa.reduction.arg_extreme(
        layout=layout,
        length=length,
        width=inner if layout == _ACROSS else outer,
        index_bytes=y.type.dtype.itemsize,
        input_bytes=x.type.nbytes,
        takes_last=op.last,
        **_key_fields(dtype, isinstance(op, ArgMax)),
    )
    scratch = max(length, 16) * 4 * lanes if layout == _SHORT_ROWS else 0
    cycles = 3 * x.type.size / columns
    builder.call(kernel, [x], [y], tasks=tasks, cycles=cycles, scratch=scratch)
    return True


@lowers(Copy, TopK)
def lower_top(builder: Builder, step: Step) -> bool:
    op, [x], (values, indices) = step.node.op, step.node.inputs, step.node.outputs
    assert isinstance(op, TopK)
    dtype = x.type.dtype
    has_keys = dtype in (*INTS, *FLOATS, np.int64, np.float64)
    if not has_keys or indices.type.dtype not in (np.int32, np.int64):
        return False
    x = around_axes(builder, x, (op.axis,))
    outer, length, inner = x.type.dims

    def turned(value: Value) -> Value:
        return builder.compute(Transpose((0, 2, 1)), value) if inner > 1 else value

    x = turned(x)
    if dtype in FLOATS:
        x = builder.compute(Cast("float32"), x)
    elif dtype.itemsize < 4:
        x = as_int32(builder, x)
    found = [Value("", TensorType((outer, inner, op.k), each)) for each in (x.type.dtype, "int32")]
    search = dict.fromkeys(("layout", "width", "index_bytes", "input_bytes", "takes_last"), 0)
    search |= _key_fields(x.type.dtype, op.largest) | {"length": length}
    kernel = builder.isa.reduction.top(search=search, k=op.k)
    scratch = 16 * op.k + 8 * length
    builder.call(kernel, [x], found, tasks=outer * inner, cycles=2 * x.type.size, scratch=scratch)
    best, places = (reshaped(builder, turned(each), *values.type.dims) for each in found)
    for result, y in ((best, values), (places, indices)):
        builder.alias(y, builder.compute(Cast(y.type.dtype.name), result))
    return True
