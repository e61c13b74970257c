"""Elementwise steps. A run of them, each read only by the next, becomes one pass."""

import numpy as np

from quantref.graph import TensorType, Value
from quantref.ops.binary import Binary
from quantref.ops.codes import DynamicQuantize
from quantref.ops.formulas import Copy, Numbers, Real, Table
from quantref.ops.formulas.base import OnCodes, is_quantized
from quantref.ops.formulas.binary import RescaledPair
from quantref.ops.formulas.table import WideTable
from quantref.ops.indexing import Select
from quantref.ops.step import Step
from quantref.ops.unary import Unary
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.cpu.elementwise import codes, reals
from quantref.runtime.cpu.elementwise.chain import Expression, computed, fits_one_call, store, term
from quantref.runtime.cpu.elementwise.loops import chosen
from quantref.runtime.cpu.elementwise.storage import FLOATS, decoded
from quantref.runtime.cpu.tracing import traced_result
from quantref.runtime.lowering.layer import ceil_div
from quantref.runtime.lowering.tables import wide_table

_ELEMENTWISE = (Unary, Binary, Select)
# Threads share the search for a range in this many parts.
_RANGE_PARTS = 16


@lowers(Numbers, *_ELEMENTWISE)
def lower_elementwise(builder: Builder, step: Step) -> bool:
    expression = _translate(step, list(step.node.inputs))
    if expression is None or not fits_one_call(expression):
        return False
    return store_with_users(builder, expression, step.node.output)


def store_with_users(builder: Builder, expression: Expression, output: Value) -> bool:
    """Compute `output`, or go straight on to the elementwise steps that alone read it."""
    while (user := builder.sole_user(output)) and user.node.output.type.size == output.type.size:
        longer = _translate(user, [expression if x is output else x for x in user.node.inputs])
        if longer is None or not fits_one_call(longer):
            break
        builder.absorb(user)
        expression, output = longer, user.node.output
    return store(builder, expression, output)


def _translate(step: Step, operands: list[Expression]) -> Expression | None:
    node, numbers = step.node, step.numbers
    if not isinstance(node.op, _ELEMENTWISE):
        return None
    if isinstance(numbers, Table | WideTable):
        return codes.looked_up(operands[0], numbers.entries, node.inputs[0].type)
    found = None
    if isinstance(numbers, Real):
        found = reals.real_terms(node, numbers, operands)
    elif isinstance(numbers, OnCodes):
        found = traced_result(step, operands)
    elif isinstance(numbers, Copy) and isinstance(node.op, Select):
        found = chosen(node.output.type.dtype, *operands)
    elif isinstance(node.op, Binary) and (routine := codes.byte_routine(step)):
        found = term(routine[0], *operands, **routine[1])
    elif isinstance(numbers, RescaledPair):
        found = codes.rescaled_pair(step, *operands)
    if found is None and is_quantized(node):
        found = _on_codes(step, operands)
    return found or traced_result(step, operands)


def _on_codes(step: Step, operands: list[Expression]) -> Expression | None:
    node = step.node
    if isinstance(node.op, Binary):
        return codes.pair_looked_up(step, *operands) or codes.wide_pair(step, *operands)
    entries = wide_table(step) if isinstance(node.op, Unary) else None
    return None if entries is None else codes.looked_up(operands[0], entries)


@lowers(Real, DynamicQuantize)
def lower_dynamic_quantize(builder: Builder, step: Step) -> bool:
    [x], (y, scale, zero_point) = step.node.inputs, step.node.outputs
    if x.type.dtype not in FLOATS or is_quantized(step.node):
        return False
    x = computed(builder, decoded(x, x.type), TensorType(x.type.dims))
    kernels, size = builder.isa.reduction, x.type.size
    fields = {"size": size, "parts": min(_RANGE_PARTS, ceil_div(size, 4096))}
    extremes = Value("", TensorType((fields["parts"], 2)))
    wide_zero_point = Value("", TensorType((), np.int32))
    cycles = size / builder.isa.lanes * 2
    builder.call(kernels.extremes(**fields), [x], [extremes], tasks=fields["parts"], cycles=cycles)
    results = [scale, zero_point, wide_zero_point]
    builder.call(kernels.dynamic_range(**fields), [extremes], results, tasks=1, cycles=0)
    return store(builder, term("quantize_by", x, scale, wide_zero_point, flip=-128), y)
