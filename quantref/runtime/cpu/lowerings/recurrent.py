"""LSTMs, as one dense layer over all time steps and then the recurrence; and hybrid inputs."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from quantref.arithmetic import FloatRescale, QuantParams
from quantref.graph import Node, Value, apply
from quantref.ops.codes import QuantizeRows
from quantref.ops.formulas import OutputStage, Real
from quantref.ops.formulas.base import is_quantized
from quantref.ops.formulas.lstm import IntegerLstm
from quantref.ops.products import Dense
from quantref.ops.recurrent import Lstm
from quantref.ops.step import Step
from quantref.runtime.cpu.builder import Builder, lowers

_GATES = 4
# Rows of 32-bit cells in the kernels' scratch: the gates, the hidden state and the cell.
_SCRATCH_ROWS = _GATES + 2


@lowers(Real, QuantizeRows)
def lower_quantize_rows(builder: Builder, step: Step) -> bool:
    node: Any = step.node
    if node.inputs[0].type.dtype != np.float32:
        return False
    size, rows = (value.type.size for value in node.outputs[:2])
    kernel = builder.isa.sequence.quantize_rows(length=size // rows, asymmetric=node.op.asymmetric)
    builder.call(kernel, node.inputs, node.outputs, tasks=rows, cycles=4 * size / builder.isa.lanes)
    return True


@lowers(Real, Lstm)
def lower_float_lstm(builder: Builder, step: Step) -> bool:
    node: Any = step.node
    if not node.op.is_plain or is_quantized(node) or node.inputs[4].data is None:
        return False
    if any(value.type.dtype != np.float32 for value in node.inputs):
        return False
    x, _, _, w, _, bias = node.inputs
    limit = node.op.cell_clip if node.op.cell_clip > 0 else math.inf
    kernel = builder.isa.sequence.float_lstm(shape=_shape(builder, node), cell_limit=limit)
    _recur(builder, node, kernel, builder.compute(Dense(), x, w, bias), [])
    return True


@lowers(IntegerLstm, Lstm)
def lower_integer_lstm(builder: Builder, step: Step) -> bool:
    node, numbers = step.node, step.numbers
    assert isinstance(numbers, IntegerLstm)
    if not _fits_kernel(node, numbers):
        return False
    x, hidden, _, w, _, bias = node.inputs
    terms = apply(Dense(), x, w, bias, quant=QuantParams(2.0**-12, 0, np.int16))
    assert terms.producer is not None
    bits = 8 * bias.type.dtype.itemsize
    stage = OutputStage(numbers.input_rescale, 0, -(2**15), 2**15 - 1, accumulator_bits=bits)
    builder.lower(Step(terms.producer, step.rule, stage))
    kernel = builder.isa.sequence.integer_lstm(
        shape=_shape(builder, node),
        forget=_fields(numbers.forget_rescale),
        update=_fields(numbers.update_rescale),
        output=_fields(numbers.output_rescale),
        recurrent_limit=2**15 - 1 if numbers.saturate_recurrent else 2**62,
        cell_low=numbers.cell_limits[0],
        cell_high=numbers.cell_limits[1],
        state_zero_point=int(hidden.type.params.zero_point),
        zero_point=numbers.zero_point,
        is_wide=hidden.type.dtype == np.int16,
    )
    fields = asdict(numbers.recurrent_rescale).values()
    rescales = np.stack([np.resize(field, bias.type.size) for field in fields])
    tables = [rescales, numbers.sigmoid, numbers.tanh, numbers.cell_tanh]
    _recur(builder, node, kernel, terms, tables)
    return True


def _fits_kernel(node: Node, numbers: IntegerLstm) -> bool:
    """Fixed-point rescales, and recurrent sums that stay within 32 bits."""
    hidden, r = node.inputs[1].type, node.inputs[4]
    if any(isinstance(field, FloatRescale) for field in vars(numbers).values()):
        return False
    if r.data is None or r.type.params.zero_point.any():
        return False
    if hidden.dtype == np.int8:
        return hidden.dims[1] < 2**16
    largest = 2**15 * np.abs(r.data.astype(np.int64)).sum(1).max()
    return hidden.dtype == np.int16 and hidden.params.zero_point == 0 and largest < 2**31


def _fields(rescale: Any) -> dict[str, int]:
    return {name: int(value) for name, value in asdict(rescale).items()}


def _shape(builder: Builder, node: Any) -> dict[str, int]:
    batch, units = node.inputs[2].type.dims
    steps = node.output.type.size // (batch * units)
    return {
        "steps": steps,
        "units": units,
        "padded": units + -units % builder.isa.lanes,
        "step_stride": batch if node.op.time_major else 1,
        "batch_stride": 1 if node.op.time_major else steps,
        "is_coupled": node.inputs[4].type.dims[0] < _GATES * units,
    }


def _recur(builder: Builder, node: Any, kernel: Any, terms: Value, tables: list[Any]) -> None:
    _, hidden, cell, _, r, _ = node.inputs
    lanes, shape = builder.isa.lanes, _shape(builder, node)
    packed = builder.weights.get(r.data, Lstm, lambda: _packed(r.data, shape["padded"], lanes))
    builder.call(
        kernel,
        [terms, hidden, cell, packed, *tables],
        node.outputs,
        tasks=hidden.type.dims[0],
        cycles=node.output.type.size * (20 + _GATES * shape["units"] / lanes),
        scratch=_SCRATCH_ROWS * shape["padded"] * 4,
    )


def _packed(r: np.ndarray, padded: int, lanes: int) -> np.ndarray:
    """[vector of units][depth][gate][lane], in cells of one float32 or two int16."""
    units = r.shape[1]
    dtype, per_cell = (np.float32, 1) if r.dtype == np.float32 else (np.int16, 2)
    gates = np.zeros((_GATES, padded, units + -units % per_cell), dtype)
    gates[_GATES - len(r) // units :, :units, :units] = r.reshape(-1, units, units)
    cells = gates.reshape(_GATES, padded // lanes, lanes, -1, per_cell)
    return np.ascontiguousarray(cells.transpose(1, 3, 0, 2, 4))
