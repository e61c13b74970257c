"""Recurrent layers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from quantref.arithmetic.dtypes import is_float
from quantref.errors import require
from quantref.graph import Kind, Operator, Shape, TensorType
from quantref.graph.dims import unify
from quantref.ops.activation import Activation
from quantref.ops.declaration import operator
from quantref.ops.unary import Sigmoid

# From one time step's input, the hidden state and the cell to the next hidden state and cell.
Recurrence = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_NORM_EPSILON = 1e-8


def _multiply(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return rows @ weights.T


@operator
class Lstm(Operator):
    """A long short-term memory layer. It returns every hidden state, the last, and the last cell.

    x is [batch, time, features], or [time, batch, features] if `time_major`. The states are
    [batch, width] and [batch, units]. `w`, `r` and the bias stack the input, forget, candidate and
    output gates. With only the last three, the input gate is one minus the forget gate.

    The flags each add operands, in this order: `peephole` stacks weights for all gates but the
    candidate, `layer_norm` stacks gains, and `projection` has weights [width, units] and a bias.
    `cell_activation` replaces tanh, and a clip of 0 is none.

    The last attributes tell a runtime how to quantize: float inputs that meet 8-bit weights, and
    the hidden state where its scale and zero point are stated apart from its type.
    """

    accepts = Kind.REAL
    time_major: bool = False
    cell_activation: Activation | None = None
    cell_clip: float = 0.0
    peephole: bool = False
    layer_norm: bool = False
    projection: bool = False
    projection_clip: float = 0.0
    asymmetric_inputs: bool = False
    hidden_quantization: tuple[float, int] | None = None

    def infer(
        self,
        x: TensorType,
        hidden: TensorType,
        cell: TensorType,
        w: TensorType,
        r: TensorType,
        bias: TensorType,
        *extras: TensorType,
    ) -> tuple[TensorType, ...]:
        require((x.rank, hidden.rank, cell.rank) == (3, 2, 2), "x needs rank 3, and states rank 2")
        require(w.rank == r.rank == 2 and w.is_static and r.is_static, "weights must be matrices")
        for kind in (hidden, cell, w, r, bias, *extras):
            require(kind.quant or is_float(kind.dtype), "operands must be floats or quantized")
        batch = x.shape[self.time_major]
        rows, width, units = w.dims[0], r.dims[1], cell.shape[1]
        require(
            isinstance(units, int) and units > 0 and rows in (3 * units, 4 * units),
            "the weights must stack three or four gates",
        )
        shapes: list[Shape] = [(batch, width), (batch, units if self.projection else width)]
        shapes += [(rows, x.shape[2]), (rows, width), (rows,)]
        shapes += [(rows - units,)] * self.peephole + [(rows,)] * self.layer_norm
        shapes += [(width, units), (width,)] * self.projection
        operands = (hidden, cell, w, r, bias, *extras)
        require(len(operands) == len(shapes), f"its flags ask for {len(shapes) + 1} operands")
        for position, (kind, shape) in enumerate(zip(operands, shapes, strict=True), start=1):
            require(kind.rank == len(shape), f"operand {position} must have rank {len(shape)}")
            for given, needed in zip(kind.shape, shape, strict=True):
                unify(given, needed, f"a length of operand {position} and the length needed")
        return hidden.with_shape((*x.shape[:2], width)), hidden, cell

    @property
    def is_plain(self) -> bool:
        """Whether it has tanh for an activation, and no further operands."""
        return not (self.cell_activation or self.peephole or self.layer_norm or self.projection)

    def unroll(
        self, recur: Recurrence, x: np.ndarray, hidden: np.ndarray, cell: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        sequence = np.empty((*x.shape[:2], hidden.shape[1]), hidden.dtype)
        inputs, outputs = (
            each if self.time_major else each.swapaxes(0, 1) for each in (x, sequence)
        )
        for time, row in enumerate(inputs):
            hidden, cell = recur(row, hidden, cell)
            outputs[time] = hidden
        return sequence, hidden, cell

    def compute(
        self, *arrays: np.ndarray, multiply: Callable[[np.ndarray, Any], np.ndarray] = _multiply
    ) -> tuple[np.ndarray, ...]:
        """`multiply(rows, weights)` stands for each matrix product."""
        x, first_hidden, first_cell, w, r, bias, *extras = arrays
        units = first_cell.shape[1]
        biases = bias.reshape(-1, units)
        peepholes = extras.pop(0).reshape(-1, units) if self.peephole else None
        gains = extras.pop(0).reshape(-1, units) if self.layer_norm else None
        sigmoid, squash = Sigmoid().compute, self.cell_activation or np.tanh

        def gate(sums: np.ndarray, index: int, cell: np.ndarray | None = None) -> np.ndarray:
            """Gates count from the end, since the first may be absent."""
            total = sums[:, index]
            if peepholes is not None and cell is not None:
                total = total + cell * peepholes[min(index + 1, -1)]
            if gains is not None:
                deviation = np.sqrt(total.var(1, keepdims=True) + _NORM_EPSILON)
                total = (total - total.mean(1, keepdims=True)) / deviation * gains[index]
            return total + biases[index]

        def recur(row: np.ndarray, hidden: np.ndarray, cell: np.ndarray) -> Any:
            sums = (multiply(row, w) + multiply(hidden, r)).reshape(len(row), *biases.shape)
            forget = sigmoid(gate(sums, -3, cell))
            admit = sigmoid(gate(sums, -4, cell)) if len(biases) == 4 else 1 - forget
            cell = _clipped(forget * cell + admit * squash(gate(sums, -2)), self.cell_clip)
            hidden = sigmoid(gate(sums, -1, cell)) * squash(cell)
            if self.projection:
                hidden = _clipped(multiply(hidden, extras[0]) + extras[1], self.projection_clip)
            return hidden, cell

        return self.unroll(recur, x, first_hidden, first_cell)


def _clipped(values: np.ndarray, limit: float) -> np.ndarray:
    return np.clip(values, -limit, limit) if limit > 0 else values
