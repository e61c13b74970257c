"""NumPy's functions other than elementwise ufuncs, as far as the definitions use them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from quantref._kernels import numpy_loops
from quantref.arithmetic.dtypes import extremes
from quantref.graph import TensorType, Value, constant
from quantref.ops.movement import BroadcastTo
from quantref.ops.padding import Pad
from quantref.ops.products import MatMul
from quantref.ops.reductions import reduced_shape
from quantref.runtime.cpu.elementwise.chain import routine_address
from quantref.runtime.cpu.elementwise.loops import chosen, conversions, loop_fields
from quantref.runtime.cpu.tracing.array import FUNCTIONS, Traced
from quantref.runtime.lowering.axes import around_axes
from quantref.runtime.lowering.layer import ceil_div

# NumPy converts this many elements at a time before it adds them, which decides a sum's last bit.
_CONVERTED_BLOCK = 8192
_COLUMN_BLOCK = 1024


def stands_for(function: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return partial(FUNCTIONS.setdefault, function)


def _any_traced(*operands: Any) -> Traced:
    return next(each for each in operands if isinstance(each, Traced))


def _common_type(*operands: Any) -> np.dtype:
    return np.result_type(*(getattr(each, "dtype", each) for each in operands))


@stands_for(np.where)
def _where(condition: Any, a: Any, b: Any) -> Traced:
    x, dtype = _any_traced(condition, a, b), _common_type(a, b)
    operands = x.operand(condition, np.dtype(bool)), x.operand(a, dtype), x.operand(b, dtype)
    return x.combine(partial(chosen, dtype), operands, dtype)


@stands_for(np.clip)
def _clip(x: Any, low: float, high: float) -> Any:
    return np.minimum(np.maximum(x, low), high)


@stands_for(np.moveaxis)
def _move_axis(x: Traced, source: int, destination: int) -> Traced:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return x.transpose(order)


@stands_for(np.flip)
def _flip(x: Traced, axis: int) -> Traced:
    return x[(*[slice(None)] * (axis % x.ndim), slice(None, None, -1))]


@stands_for(np.pad)
def _pad(x: Traced, pads: Any, constant_values: float) -> Traced:
    return x.moved(Pad(pads), constant(np.array(constant_values, x.dtype)))


@stands_for(np.ufunc.reduce)
def _reduce(
    ufunc: np.ufunc,
    x: Traced,
    axis: Any,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
) -> Traced:
    builder, axes = x.builder, axis if isinstance(axis, tuple) else (axis,)
    dtype = ufunc.reduce(np.zeros(1, x.dtype), dtype=dtype).dtype
    if len(conversions(x.dtype, dtype)) > 1:
        x = x.astype(dtype)
    routines = conversions(x.dtype, dtype)
    source = around_axes(builder, x.stored(), axes)
    groups, length, width = source.type.dims
    if initial is None:
        initial = extremes(dtype)[ufunc is np.minimum] if ufunc.identity is None else ufunc.identity
    block = _COLUMN_BLOCK if width > 1 else _CONVERTED_BLOCK
    kernel = numpy_loops.fold(
        loop=loop_fields(ufunc, (dtype,) * 3),
        convert=routine_address(builder.isa, *routines) if routines else 0,
        source_bytes=x.dtype.itemsize,
        length=length,
        width=width,
        block=block,
        initial=int(np.full(8, initial, dtype).view(np.int64)[0]),
    )
    y = Value("", TensorType(reduced_shape(x.shape, axes, keepdims), dtype))
    tasks, scratch = groups * ceil_div(width, block), block * dtype.itemsize
    builder.call(kernel, [source], [y], tasks=tasks, cycles=x.size, scratch=scratch)
    return x.wrap(y)


def _search(x: Traced, axis: int, keepdims: bool, largest: bool) -> Traced:
    y = Value("", TensorType(reduced_shape(x.shape, (axis,), keepdims), np.intp))
    kernel = numpy_loops.search(x.dtype, x.shape[axis], largest)
    x.builder.call(kernel, [x.with_last(axis).stored()], [y], tasks=y.type.size, cycles=x.size)
    return x.wrap(y)


stands_for(np.argmax)(partial(_search, largest=True))
stands_for(np.argmin)(partial(_search, largest=False))


@stands_for(np.matmul)
def _matmul(x: Traced, w: Traced) -> Traced:
    """w is one matrix or a batch of them. Floats add up in another order than NumPy's."""
    dtype = x.dtype
    x.trace.is_exact &= dtype.kind != "f"
    if x.ndim == 1:
        return _matmul(x.reshape(1, x.size), w).reshape(*w.shape[:-2], w.shape[-1])
    if dtype == np.float32:
        return x.moved(MatMul(), w.stored())
    if dtype.itemsize < 4:
        return _matmul(x.astype(np.int32), w.astype(np.int32)).astype(dtype)
    batch = np.broadcast_shapes(x.shape[:-2], w.shape[:-2])
    (rows, depth), columns = x.shape[-2:], w.shape[-1]
    y = Value("", TensorType((*batch, rows, columns), dtype))

    def whole_batch(matrices: Traced) -> Value:
        if math.prod(matrices.shape[:-2]) == math.prod(batch):
            return matrices.stored()
        return matrices.moved(BroadcastTo((*batch, *matrices.shape[-2:]))).stored()

    is_shared, all_rows = w.size == depth * columns, y.type.size // columns
    kernel = x.builder.isa.reduction.matrices(
        batch_rows=all_rows if is_shared else rows,
        depth=depth,
        columns=columns,
        item_bytes=dtype.itemsize,
        is_float=dtype.kind == "f",
    )
    operands = [whole_batch(x), w.stored() if is_shared else whole_batch(w)]
    x.builder.call(kernel, operands, [y], tasks=all_rows, cycles=y.type.size * depth / 4)
    return x.wrap(y)
