"""The integer LSTM: 8-bit weights, Q3.12 sums, Q0.15 gates and a 16-bit cell."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from quantref.arithmetic import Rescale, Rounding, Rule, fixed_point
from quantref.arithmetic.dtypes import integer_range
from quantref.arithmetic.interpolation import sigmoid_q15, tanh_q15
from quantref.arithmetic.rescale import real_multiplier, rescale_by, shifted_by
from quantref.graph import Node
from quantref.ops.formulas.base import Numbers, formula, scale_and_zero
from quantref.ops.formulas.product import centered
from quantref.ops.formulas.table import every_code
from quantref.ops.recurrent import Lstm

_INT16 = np.dtype(np.int16)
_SUM_POWER = -12
_GATE_BITS = 15
_ONE = 2**_GATE_BITS - 1
# The scale of the cell is 2 to one of these powers.
_CELL_POWERS = range(-15, -8)


@dataclass(frozen=True, eq=False)
class IntegerLstm(Numbers):
    """Each time step computes, with every sum of two terms saturated to 16 bits:

        sums   = saturate(input_rescale(x @ w + bias)) + recurrent_rescale(hidden @ r)
        cell   = clip(forget_rescale(forget * cell) + update_rescale(input * candidate))
        hidden = output_rescale(output * cell_tanh[cell]) + zero_point

    The candidate is `tanh[sums]` and the other gates are `sigmoid[sums]`. These int16 tables are
    indexed by 16 bits read as unsigned. With `saturate_recurrent`, that term saturates alone too.
    """

    input_rescale: Rescale
    recurrent_rescale: Rescale
    forget_rescale: Rescale
    update_rescale: Rescale
    output_rescale: Rescale
    zero_point: int
    cell_limits: tuple[int, int]
    sigmoid: np.ndarray
    tanh: np.ndarray
    cell_tanh: np.ndarray
    saturate_recurrent: bool

    def apply(self, node: Node, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        assert isinstance(node.op, Lstm)
        x, first_hidden, first_cell, w, r, bias = arrays
        kinds = [value.type for value in node.inputs]
        inputs = (centered(x, kinds[0]) @ centered(w, kinds[3]).T).astype(np.int64) + bias
        inputs = inputs.astype(bias.dtype)  # the accumulator is as wide as the bias, and wraps
        recurrent = centered(r, kinds[4]).T
        gates = len(bias) // first_cell.shape[1]

        def recur(term: np.ndarray, hidden: np.ndarray, cell: np.ndarray) -> Any:
            fed_back = self.recurrent_rescale.apply(centered(hidden, kinds[1]) @ recurrent)
            sums = _narrow(term + (_narrow(fed_back) if self.saturate_recurrent else fed_back))
            *admit, forget, candidate, output = np.split(sums, gates, axis=1)
            forget = _read(self.sigmoid, forget)
            update = _read(self.sigmoid, admit[0]) if admit else _ONE - forget
            update = _narrow(self.update_rescale.apply(update * _read(self.tanh, candidate)))
            kept = _narrow(self.forget_rescale.apply(forget * cell))
            cell = np.clip(kept + update, *self.cell_limits)
            product = _read(self.sigmoid, output) * _read(self.cell_tanh, cell)
            codes = self.output_rescale.apply(product) + self.zero_point
            return np.clip(codes, *integer_range(hidden.dtype)).astype(hidden.dtype), cell

        terms = _narrow(self.input_rescale.apply(inputs))
        return node.op.unroll(recur, terms, first_hidden, first_cell)


def _narrow(values: np.ndarray) -> np.ndarray:
    return np.clip(values, *integer_range(_INT16))


def _read(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    # A negative index counts from the end, which is where its unsigned reading points.
    return table[codes].astype(np.int64)


def _cell_power(node: Node) -> int | None:
    """The exponent of the cell's scale, if integer kernels cover the node."""
    assert isinstance(node.op, Lstm)
    if not node.op.is_plain or scale_and_zero([*node.inputs[:3], *node.outputs]) is None:
        return None
    x, hidden, cell, w, r, bias = (value.type for value in node.inputs)
    if any(k.dtype != np.int8 or not k.quant or k.quant.axis not in (None, 0) for k in (w, r)):
        return None
    if x.dtype != hidden.dtype or bias.dtype.kind != "i" or cell.dtype != _INT16:
        return None
    exponent = math.log2(cell.params.scale)
    is_power = abs(exponent - round(exponent)) < 1e-3 and cell.params.zero_point == 0
    return round(exponent) if is_power and round(exponent) in _CELL_POWERS else None


def _sum_rescales(node: Node, rule: Rule) -> tuple[Rescale, Rescale]:
    x, hidden, _, w, r = (value.type.params.scale for value in node.inputs[:5])
    return (
        rescale_by(real_multiplier(x, w, 2.0**_SUM_POWER, rule.derivation), rule),
        rescale_by(real_multiplier(hidden, r, 2.0**_SUM_POWER, rule.derivation), rule),
    )


def _cell_limits(node: Node) -> tuple[int, int]:
    op: Any = node.op
    limit = int(np.clip(op.cell_clip / float(node.inputs[2].type.params.scale), 0, _ONE))
    return (-limit, limit) if limit else integer_range(_INT16)


@cache
def _fixed_table(power: int | None) -> np.ndarray:
    """gemmlowp's 16-bit tanh of codes with the scale `2**power`; for None, its sigmoid of sums."""
    function = fixed_point.logistic if power is None else fixed_point.tanh
    integer_bits = _GATE_BITS + (_SUM_POWER if power is None else power)
    return function(every_code(_INT16), integer_bits, point=_GATE_BITS).astype(_INT16)


@formula("fixed-lstm", Lstm)
def _fixed_lstm(node: Node, rule: Rule) -> IntegerLstm | None:
    """Gates by fixed-point series, and a cell that is rescaled by shifts."""
    op: Any = node.op
    if (power := _cell_power(node)) is None:
        return None
    hidden = node.inputs[1].type.params
    scale, zero_point = op.hidden_quantization or (hidden.scale, hidden.zero_point)
    shift = replace(rule, rounding=Rounding.SINGLE_AWAY)
    return IntegerLstm(
        *_sum_rescales(node, rule),
        forget_rescale=shifted_by(_GATE_BITS, shift),
        update_rescale=shifted_by(2 * _GATE_BITS + power, shift),
        output_rescale=rescale_by(np.float32(2.0 ** (-2 * _GATE_BITS) / float(scale)), rule),
        zero_point=int(zero_point),
        cell_limits=_cell_limits(node),
        sigmoid=_fixed_table(None),
        tanh=_fixed_table(_SUM_POWER),
        cell_tanh=_fixed_table(power),
        saturate_recurrent=False,
    )


@cache
def _interpolated_table(power: int | None) -> np.ndarray:
    """As `_fixed_table`, from TFLite's table of the sigmoid."""
    tripled = 3 * every_code(_INT16)
    if power is None:
        return sigmoid_q15(tripled).astype(_INT16)
    finer = max(_SUM_POWER - power, 0)
    scaled = ((tripled << max(power - _SUM_POWER, 0)) + ((1 << finer) >> 1)) >> finer
    return tanh_q15(scaled).astype(_INT16)


@formula("table-lstm", Lstm)
def _table_lstm(node: Node, rule: Rule) -> IntegerLstm | None:
    """The steps of separate 16-bit operators: dense layers, interpolated gates and products."""
    if (power := _cell_power(node)) is None:
        return None
    hidden, cell = (value.type.params for value in node.inputs[1:3])
    # 64-bit sums take a 16-bit multiplier, as in a dense layer.
    is_wide = node.inputs[5].type.dtype == np.int64
    sum_rule = replace(rule, rounding=Rounding.SINGLE, multiplier_bits=16) if is_wide else rule
    two_gates = 2.0 ** (-2 * _GATE_BITS)
    return IntegerLstm(
        *_sum_rescales(node, sum_rule),
        forget_rescale=rescale_by(2.0**-_GATE_BITS, rule),
        update_rescale=rescale_by(two_gates / float(cell.scale), rule),
        output_rescale=rescale_by(two_gates / float(hidden.scale), rule),
        zero_point=int(hidden.zero_point),
        cell_limits=_cell_limits(node),
        sigmoid=_interpolated_table(None),
        tanh=_interpolated_table(_SUM_POWER),
        cell_tanh=_interpolated_table(power),
        saturate_recurrent=True,
    )
