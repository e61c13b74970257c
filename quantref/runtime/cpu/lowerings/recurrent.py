"""LSTMs, as one dense layer over all time steps and then the recurrence; and hybrid inputs."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from quantref.arithmetic import FloatRescale, QuantParams, dequantize
from quantref.graph import Node, Value, apply
from quantref.ops.activation import LINEAR
from quantref.ops.codes import QuantizeRows
from quantref.ops.formulas import OutputStage, Real
from quantref.ops.formulas.hybrid import HybridLstm
from quantref.ops.formulas.lstm import IntegerLstm
from quantref.ops.products import Dense
from quantref.ops.recurrent import Lstm
from quantref.ops.step import Step
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.lowering.layer import ceil_div

_GATES = 4
# Of 32-bit cells, in either kernel's scratch.
_SCRATCH_ROWS = 6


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
@lowers(HybridLstm, Lstm)
def lower_float_lstm(builder: Builder, step: Step) -> bool:
    node: Any = step.node
    op, is_hybrid = node.op, isinstance(step.numbers, HybridLstm)
    x, hidden, _, w, r, *others = node.inputs
    floats = [v for v in (*node.inputs, *node.outputs) if not (is_hybrid and v.type.quant)]
    if any(value.type.dtype != np.float32 for value in floats):
        return False
    if any(value.data is None for value in (r, *others)) or any(y.type.quant for y in node.outputs):
        return False
    lanes, shape = builder.isa.lanes, _shape(builder, node)
    features, width = x.type.dims[2], hidden.type.dims[1]
    if is_hybrid and max(features, width, shape["units"]) >= 2**16:
        return False  # sums could pass 32 bits
    projected = ceil_div(width, _GATES * lanes) * lanes if op.projection else 0
    row_length = max(_GATES * max(shape["padded"], projected), features + 1)
    kernel = builder.isa.sequence.float_lstm(
        shape=shape,
        features=features,
        width=width,
        row_length=row_length,
        projected=projected,
        cell_limit=op.cell_clip if op.cell_clip > 0 else math.inf,
        projection_limit=op.projection_clip if op.projection_clip > 0 else math.inf,
        uses_tanh=op.cell_activation is None,
        activation=asdict(op.cell_activation or LINEAR),
        has_peepholes=op.peephole,
        has_gains=op.layer_norm,
        is_hybrid=is_hybrid,
        asymmetric=op.asymmetric_inputs,
    )
    absent = np.zeros(1)
    matrices = [
        _packed(builder, others[-2], projected, projected, is_one_run=True)
        if projected
        else absent,
        _packed(builder, w, shape["units"], shape["padded"]) if is_hybrid else absent,
    ]
    terms = x if is_hybrid else builder.compute(Dense(), x, w)
    tables = [_vectors(node, shape["padded"], row_length), *matrices]
    _recur(builder, node, kernel, terms, tables, row_length)
    return True


def _by_gate(rows: np.ndarray, units: int, padded: int) -> np.ndarray:
    """Stacked rows as [gate][padded], where the first gate may be absent."""
    gates = np.zeros((_GATES, padded, *rows.shape[1:]), rows.dtype)
    gates[_GATES - len(rows) // units :, :units] = rows.reshape(-1, units, *rows.shape[1:])
    return gates


def _vectors(node: Any, padded: int, row_length: int) -> np.ndarray:
    """The VECTORS of float_lstm.pxi."""
    op, (_, _, cell, w, r, bias, *extras) = node.op, node.inputs
    units = cell.type.dims[1]

    def real(value: Value) -> Any:
        assert value.data is not None
        return dequantize(value.data, value.type.quant) if value.type.quant else value.data

    def scales(value: Value) -> np.ndarray:
        return np.resize(value.type.quant.scale if value.type.quant else 1, value.type.dims[0])

    peepholes = real(extras.pop(0)) if op.peephole else np.zeros(units)
    # The candidate has none.
    peepholes = np.insert(peepholes, len(peepholes) - units, np.zeros(units))
    gains = real(extras.pop(0)) if op.layer_norm else np.zeros(units)
    stacked = real(bias), peepholes, gains, scales(r), scales(w)
    rows = [_by_gate(each, units, padded).ravel() for each in stacked]
    rows += [real(extras[1]), scales(extras[0])] if op.projection else []
    return np.array([np.pad(row, (0, row_length - len(row))) for row in rows], np.float32)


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
    _recur(builder, node, kernel, terms, tables, _shape(builder, node)["padded"])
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
    steps = node.inputs[0].type.dims[not node.op.time_major]
    return {
        "steps": steps,
        "units": units,
        "padded": units + -units % builder.isa.lanes,
        "step_stride": batch if node.op.time_major else 1,
        "batch_stride": 1 if node.op.time_major else steps,
        "is_coupled": node.inputs[4].type.dims[0] < _GATES * units,
    }


def _recur(
    builder: Builder, node: Any, kernel: Any, terms: Value, tables: list[Any], row_length: int
) -> None:
    _, hidden, cell, _, r, *_ = node.inputs
    shape = _shape(builder, node)
    builder.call(
        kernel,
        [terms, hidden, cell, _packed(builder, r, shape["units"], shape["padded"]), *tables],
        node.outputs,
        tasks=hidden.type.dims[0],
        cycles=node.output.type.size * (20 + _GATES * shape["units"] / builder.isa.lanes),
        scratch=_SCRATCH_ROWS * row_length * 4,
    )


def _packed(
    builder: Builder, matrix: Value, units: int, padded: int, is_one_run: bool = False
) -> np.ndarray:
    """[vector of units][depth][gate][lane], in cells of one float32 or two int16.

    A projection's rows are one run, and so count as four gates without padding between them.
    """
    weights, lanes = matrix.data, builder.isa.lanes
    assert weights is not None

    def pack() -> np.ndarray:
        dtype, per_cell = (np.float32, 1) if weights.dtype == np.float32 else (np.int16, 2)
        rows, depth = weights.shape
        missing = _GATES * units - rows if is_one_run else 0
        whole = np.pad(weights.astype(dtype), ((0, missing), (0, -depth % per_cell)))
        cells = _by_gate(whole, units, padded).reshape(_GATES, padded // lanes, lanes, -1, per_cell)
        return np.ascontiguousarray(cells.transpose(1, 3, 0, 2, 4))

    return builder.weights.get(weights, (Lstm, units, is_one_run), pack)
