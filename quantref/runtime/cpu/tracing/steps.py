"""From a step to the expression that its definition computes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from quantref.arithmetic import dequantize
from quantref.arithmetic.dtypes import FLOAT32, compute_dtype
from quantref.graph import Node, TensorType, Value
from quantref.ops.binary import Power
from quantref.ops.formulas import Real
from quantref.ops.formulas.base import OnCodes
from quantref.ops.step import Step
from quantref.runtime.cpu.builder import Builder
from quantref.runtime.cpu.elementwise.chain import Expression
from quantref.runtime.cpu.elementwise.loops import NUMPY_TYPES, Unsupported
from quantref.runtime.cpu.elementwise.storage import decoded, encoded, holds_reals
from quantref.runtime.cpu.tracing import contraction, functions  # noqa: F401 (they register)
from quantref.runtime.cpu.tracing.array import Trace, Traced


def traced_result(
    step: Step, operands: Sequence[Expression], builder: Builder | None = None
) -> Expression | None:
    """The step's first output as it is stored, or None if NumPy must compute it.

    Without a builder no calls are added, so the definition must be one short elementwise formula.
    """
    if not isinstance(step.numbers, Real | OnCodes) or _depends_on_strides(step):
        return None

    def result(trace: Trace) -> Expression:
        kinds = (value.type for value in step.node.inputs)
        arrays = [_stand_in(step, trace, *each) for each in zip(operands, kinds, strict=True)]
        results: Any = step.node.op.compute(*arrays)
        return _stored(step, results[0] if isinstance(results, tuple) else results)

    return _attempt(builder, result)


def traced_codes(builder: Builder, node: Node, formula: Callable[..., Any]) -> Expression | None:
    """The same for an integer formula, which takes and gives stored elements."""

    def result(trace: Trace) -> Expression:
        codes = formula(*(_as_it_is(trace, x, x.type) for x in node.inputs))
        if not isinstance(codes, Traced):
            raise Unsupported
        return codes.astype(node.output.type.dtype).expression

    return _attempt(builder, result)


def _attempt(builder: Builder | None, result: Callable[[Trace], Expression]) -> Expression | None:
    calls = builder.calls if builder else []
    count = len(calls)
    try:
        with np.errstate(all="ignore"):
            return result(Trace(builder))
    except Unsupported:
        del calls[count:]
        return None


def _depends_on_strides(step: Step) -> bool:
    """NumPy has shortcuts for an exponent that repeats along a row, and they can move a code."""
    node = step.node
    if not isinstance(node.op, Power) or node.output.type.quant is None:
        return False
    base, exponent = (value.type.size for value in node.inputs)
    has_constant = node.inputs[1].data is not None and exponent == 1
    return not has_constant and not base == exponent == node.output.type.size


def _as_it_is(trace: Trace, x: Expression, kind: TensorType) -> Any:
    """A constant stays an array."""
    if isinstance(x, Value) and x.data is not None:
        return x.data
    if kind.dtype not in NUMPY_TYPES:
        raise Unsupported
    return Traced(trace, x, kind.dims, kind.dtype)


def _stand_in(step: Step, trace: Trace, x: Expression, kind: TensorType) -> Any:
    """What the definition receives."""
    if not isinstance(step.numbers, Real):
        return _as_it_is(trace, x, kind)
    if isinstance(x, Value) and x.data is not None:
        dtype = compute_dtype(kind.dtype)
        return dequantize(x.data, kind.quant) if kind.quant else x.data.astype(dtype, copy=False)
    if holds_reals(kind):
        return Traced(trace, decoded(x, kind), kind.dims, FLOAT32)
    if kind.quant:
        raise Unsupported
    return _as_it_is(trace, x, kind)


def _stored(step: Step, result: Any) -> Expression:
    numbers, y = step.numbers, step.node.outputs[0].type
    if not isinstance(result, Traced) or (y.quant and not result.trace.is_exact):
        raise Unsupported
    if not isinstance(numbers, Real) or not (y.quant or holds_reals(y)):
        return result.astype(y.dtype).expression
    # Through float32, a float64 would round twice on its way to a narrower float.
    is_narrow = y.quant is None and y.dtype != FLOAT32
    if not holds_reals(y) or (is_narrow and result.dtype != FLOAT32):
        raise Unsupported
    reals = result.astype(FLOAT32)
    return reals.combine(lambda x: encoded(x, y, numbers.quantizing), [reals], y.dtype).expression
