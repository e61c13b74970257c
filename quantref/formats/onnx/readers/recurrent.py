"""RNN, GRU and LSTM, unrolled into dense layers once the sequence's length is known."""

from collections.abc import Sequence

import numpy as np
from onnx import AttributeProto

from quantref.errors import require
from quantref.formats.onnx.builder import Builder
from quantref.formats.onnx.node import NotYetKnown, OnnxNode, reads
from quantref.formats.onnx.readers.control import check_steps, stack
from quantref.formats.onnx.readers.quantized import MICROSOFT
from quantref.graph import Operator, TensorType, Value, constant
from quantref.ops.activation import RELU, Activation
from quantref.ops.binary import Add, Greater, Multiply, Subtract
from quantref.ops.codes import DynamicQuantize
from quantref.ops.indexing import Gather, Select
from quantref.ops.movement import ExpandDims, Split
from quantref.ops.products import Dense
from quantref.ops.unary import Activate, Sigmoid, Tanh

_ACTIVATIONS: dict[bytes, Operator] = {
    b"sigmoid": Sigmoid(),
    b"tanh": Tanh(),
    b"relu": Activate(RELU),
}
# Whether each direction runs backward.
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

# The positions of the inputs.
_WEIGHTS, _RECURRENCE, _BIAS, _LENGTHS, _FIRST_STATE, _PEEPHOLES = 1, 2, 3, 4, 5, 7
# DynamicQuantizeLSTM has a scale, and then a zero point, for each of its matrices.
_SCALES = {_WEIGHTS: 8, _RECURRENCE: 10}


class _Cell:
    """One direction of a plain RNN. A state is a list of tensors, with the hidden one first."""

    default_activations: tuple[bytes, ...] = (b"tanh",)
    states = 1

    def __init__(self, node: OnnxNode, direction: int) -> None:
        self.node, self.direction, self.apply = node, direction, node.build.apply
        count = len(self.default_activations)
        names = node.attribute("activations", AttributeProto.STRINGS, self.default_activations * 2)
        names = [name.lower() for name in names[direction * count :][:count]]
        is_known = len(names) == count and _ACTIVATIONS.keys() >= set(names)
        require(is_known, "its activations must be Sigmoid, Tanh or Relu")
        self.activations = [_ACTIVATIONS[name] for name in names]
        self.clip = node.number("clip", None)
        self.recurrence = self.operand(_RECURRENCE)
        biases = self.split(self.operand(_BIAS), 2) if node.has(_BIAS) else []
        self.input_bias, self.bias = biases[:1], biases[1:]

    def operand(self, index: int, axis: int = 0) -> Value:
        return self.apply(Gather(axis), self.node.input(index), constant(self.direction))

    def split(self, x: Value, count: int, axis: int = -1) -> Sequence[Value]:
        return self.node.build.apply_all(Split(count, axis), x)

    def gate(self, activation: int, total: Value, term: Value | None = None) -> Value:
        total = total if term is None else self.apply(Add(), total, term)
        if self.clip is not None:
            total = self.apply(Activate(Activation(-self.clip, self.clip)), total)
        return self.apply(self.activations[activation], total)

    def dense(self, x: Value, *weights_and_bias: Value) -> Value:
        return self.apply(Dense(), x, *weights_and_bias)

    def recurrent(self, hidden: Value) -> Value:
        return self.dense(hidden, self.recurrence, *self.bias)

    def step(self, projected: Value, state: list[Value]) -> list[Value]:
        return [self.gate(0, projected, self.recurrent(state[0]))]


class _GruCell(_Cell):
    default_activations = (b"sigmoid", b"tanh")

    def __init__(self, node: OnnxNode, direction: int) -> None:
        super().__init__(node, direction)
        self.resets_last = node.flag("linear_before_reset")
        self.layers = list(
            zip(*(self.split(each, 3, 0) for each in (self.recurrence, *self.bias)), strict=True)
        )

    def step(self, projected: Value, state: list[Value]) -> list[Value]:
        [hidden], apply, inputs = state, self.apply, self.split(projected, 3)
        update, reset = (
            self.gate(0, inputs[i], apply(Dense(), hidden, *self.layers[i])) for i in (0, 1)
        )
        if self.resets_last:
            memory = apply(Multiply(), reset, apply(Dense(), hidden, *self.layers[2]))
        else:
            memory = apply(Dense(), apply(Multiply(), reset, hidden), *self.layers[2])
        fresh = apply(Multiply(), apply(Subtract(), 1, update), self.gate(1, inputs[2], memory))
        return [apply(Add(), fresh, apply(Multiply(), update, hidden))]


class _LstmCell(_Cell):
    default_activations = (b"sigmoid", b"tanh", b"tanh")
    states = 2

    def __init__(self, node: OnnxNode, direction: int) -> None:
        super().__init__(node, direction)
        require(not node.flag("input_forget"), "input_forget is not supported")
        self.peepholes = self.split(self.operand(_PEEPHOLES), 3) if node.has(_PEEPHOLES) else None

    def step(self, projected: Value, state: list[Value]) -> list[Value]:
        (hidden, cell), apply = state, self.apply
        # The order is input, output, forget, cell.
        totals = self.split(apply(Add(), projected, self.recurrent(hidden)), 4)

        def gate(index: int, cell: Value) -> Value:
            peep = apply(Multiply(), cell, self.peepholes[index]) if self.peepholes else None
            return self.gate(0, totals[index], peep)

        fresh = apply(Multiply(), gate(0, cell), self.gate(1, totals[3]))
        cell = apply(Add(), apply(Multiply(), gate(2, cell), cell), fresh)
        return [apply(Multiply(), gate(1, cell), apply(self.activations[2], cell)), cell]


class _DynamicLstmCell(_LstmCell):
    """It rounds the input of each product to uint8 codes over that input's own range."""

    def dense(self, x: Value, *weights_and_bias: Value) -> Value:
        build = self.node.build
        rounded = _dequantized(build, *build.apply_all(DynamicQuantize(), x))
        return super().dense(rounded, *weights_and_bias)


def _dequantized(build: Builder, codes: Value, scale: Value, zero_point: Value) -> Value:
    steps = build.apply(Subtract(), build.cast(codes, "float32"), build.cast(zero_point, "float32"))
    return build.apply(Multiply(), steps, scale)


_CELLS = {"RNN": _Cell, "GRU": _GruCell, "LSTM": _LstmCell}


@reads(*_CELLS)
def _recurrent(node: OnnxNode) -> list[Value]:
    return _layer(node, _CELLS[node.kind])


@reads("DynamicQuantizeLSTM", domain=MICROSOFT)
def _dynamic_lstm(node: OnnxNode) -> list[Value]:
    """An LSTM with 8-bit matrices, which are stored transposed."""
    build, operands = node.build, list(node.operands)
    for index, scale in _SCALES.items():
        codes = node.input(index)
        require(codes.type.rank == 3, f"input {index} must have rank 3")
        shape = (codes.type.shape[0], 1, -1)
        params = (build.reshape(node.input(each), shape) for each in (scale, scale + 1))
        operands[index] = build.transpose(_dequantized(build, codes, *params), (0, 2, 1))
    node.operands = operands
    return _layer(node, _DynamicLstmCell)


def _layer(node: OnnxNode, kind: type[_Cell]) -> list[Value]:
    x = node.input()
    directions = node.choice("direction", _DIRECTIONS, "forward")
    time_axis = int(node.flag("layout"))
    for index in (0, _WEIGHTS, _RECURRENCE):
        require(node.operand(index).type.rank == 3, f"input {index} must have rank 3")
    require(node.operand(_RECURRENCE).type.is_static, "its weights need a fixed shape")
    count, _, units = node.operand(_RECURRENCE).type.dims
    require(count == len(directions), "it needs weights for each direction")
    require(node.integer("hidden_size", units) == units, "hidden_size is not the weights'")
    length, batch = x.type.shape[time_axis], x.type.shape[1 - time_axis]
    if not isinstance(length, int):
        last = (batch, count, units) if time_axis else (count, batch, units)
        every = (*last[:time_axis], length, *last[time_axis:])
        types = (TensorType(shape, x.type.dtype) for shape in (every, last, last))
        raise NotYetKnown([], *types, shape_of=0)
    require(length > 0, "the sequence is empty")
    check_steps(length)
    results = [
        _unrolled(kind(node, direction), time_axis, units, backward)
        for direction, backward in enumerate(directions)
    ]
    every_step, *states = zip(*results, strict=True)
    finals = (stack(node.build, state, time_axis) for state in states)
    return [stack(node.build, every_step, time_axis + 1), *finals]


def _unrolled(cell: _Cell, time_axis: int, units: int, backward: bool) -> list[Value]:
    """The hidden state after every step, then the final state."""
    node, apply, x = cell.node, cell.apply, cell.node.input()
    projected = cell.dense(x, cell.operand(_WEIGHTS), *cell.input_bias)
    zeros = constant(np.zeros((1, units), x.type.dtype))
    state = [
        cell.operand(index, time_axis) if node.has(index) else zeros
        for index in range(_FIRST_STATE, _FIRST_STATE + cell.states)
    ]
    lengths = apply(ExpandDims((1,)), node.input(_LENGTHS)) if node.has(_LENGTHS) else None
    order, outputs = -1 if backward else 1, []
    for time in range(x.type.dims[time_axis])[::order]:
        node.build.begin_node(None)
        before, state = state, cell.step(apply(Gather(time_axis), projected, constant(time)), state)
        outputs.append(state[0])
        if lengths is not None:
            # Past its own end, a sequence keeps its state and gives zeros.
            going = apply(Greater(), lengths, time)
            outputs[-1] = apply(Select(), going, state[0], zeros)
            state = [apply(Select(), going, *pair) for pair in zip(state, before, strict=True)]
    return [stack(node.build, outputs[::order], time_axis), *state]
