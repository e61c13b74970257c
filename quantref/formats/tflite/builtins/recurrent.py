"""The unidirectional LSTM. A file has a tensor for each gate, where the operator stacks them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tflite import ActivationFunctionType

from quantref.arithmetic import QuantParams
from quantref.errors import QuantrefError, require
from quantref.formats.tflite.fields import FUSED_ACTIVATIONS, choice, option
from quantref.formats.tflite.mapping import (
    Call,
    Results,
    Written,
    computed,
    expressible,
    read_fields,
    reads,
    reinterpreted,
    write_fields,
    writes,
)
from quantref.formats.tflite.tensors import read_quant
from quantref.graph import Node, Value, constant, make_node, variable
from quantref.ops.recurrent import Lstm
from quantref.ops.unary import Dequantize

_NAME = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_FIELDS = {
    "time_major": option("TimeMajor"),
    "cell_clip": option("CellClip"),
    "projection_clip": option("ProjClip"),
    "asymmetric_inputs": option("AsymmetricQuantizeInputs"),
    "cell_activation": choice(
        "FusedActivationFunction", {**FUSED_ACTIVATIONS, ActivationFunctionType.TANH: None}
    ),
}

# Positions among the builtin's inputs. Each range starts with the input gate, which may be absent.
_INPUT_COUNT = 24
_W, _R, _PEEPHOLES, _BIASES = range(1, 5), range(5, 9), range(9, 12), range(12, 16)
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL = 16, 17, 18, 19
_GAINS = range(20, 24)
# An integer LSTM has five intermediates, of which the last quantizes the hidden state.
_INTERMEDIATES = 5


def _stacked(parts: Sequence[Value | None]) -> Value:
    """Constants joined along their first axis, each row with its own part's scale."""
    values = []
    for part in parts:
        require(part is not None, "a tensor that it needs is absent")
        assert part is not None
        # Files with float16 weights widen them in an operator of their own.
        if part.producer is not None and isinstance(part.producer.op, Dequantize):
            part = computed(part.producer.op, *part.producer.inputs)
        require(part.data is not None and part.type.rank > 0, "its weights must be constants")
        require(not part.type.quant or not part.type.quant.axis, "scales lie along a wrong axis")
        values.append(part)
    first = values[0].type
    forms = {(v.type.shape, v.type.dtype, v.type.quant is None) for v in values}
    require(len(forms) == 1, "its gates differ in shape or type")
    data = np.concatenate([value.data for value in values])
    if first.quant is None:
        return constant(data)
    scales, zero_points = (
        np.concatenate([np.resize(getattr(v.type.quant, name), first.dims[0]) for v in values])
        for name in ("scale", "zero_point")
    )
    return constant(data, QuantParams(scales, zero_points, first.dtype, axis=0))


@reads(_NAME, "UnidirectionalSequenceLSTMOptions", optional=range(1, _INPUT_COUNT))
def _read_lstm(call: Call, x: Value, *others: Value | None) -> Results:
    require(len(others) + 1 in (_GAINS.start, _INPUT_COUNT), "it needs 20 or 24 inputs")
    require(not call.options["DiagonalRecurrentTensors"], "diagonal weights are not supported")
    inputs = dict(enumerate(others, start=1))
    hidden, cell = inputs[_HIDDEN], inputs[_CELL]
    if hidden is None or cell is None:
        raise QuantrefError("its state is absent")
    first = int(inputs[_W[0]] is None)
    op = Lstm(
        peephole=inputs[_PEEPHOLES[-1]] is not None,
        layer_norm=inputs.get(_GAINS[-1]) is not None,
        projection=inputs[_PROJECTION] is not None,
        hidden_quantization=_hidden_quantization(call, hidden),
        **read_fields(_FIELDS, call.options),
    )
    require(
        x.type.quant is None or op.is_plain,
        "in integers it needs tanh, and no peepholes, projection or layer normalization",
    )
    operands = [_stacked([inputs[i] for i in group[first:]]) for group in _gate_groups(op)]
    if op.projection:
        weights = _stacked([inputs[_PROJECTION]])
        zeros = constant(np.zeros(weights.type.dims[0], np.float32))
        operands += [weights, _stacked([inputs[_PROJECTION_BIAS] or zeros])]
    sequence, *states = make_node(op, [x, hidden, cell, *operands]).outputs
    call.updates.update(zip((_HIDDEN, _CELL), states, strict=True))
    return reinterpreted(sequence, read_quant(call.outputs[0]))


def _gate_groups(op: Lstm) -> list[range]:
    return [_W, _R, _BIASES] + [_PEEPHOLES] * op.peephole + [_GAINS] * op.layer_norm


def _hidden_quantization(call: Call, hidden: Value) -> tuple[float, int] | None:
    if hidden.type.quant is None or len(call.intermediates) != _INTERMEDIATES:
        return None
    quant = read_quant(call.intermediates[-1])
    if quant is None or quant.axis is not None or quant == hidden.type.quant:
        return None
    return float(quant.scale), int(quant.zero_point)


def _unstacked(value: Value, count: int) -> list[Value]:
    expressible(value.data is not None, "LSTM whose weights are not constants")
    assert value.data is not None
    parts, quant = np.split(value.data, count), value.type.quant
    if quant is None:
        return list(map(constant, parts))
    scales = np.resize(quant.scale, len(value.data)).reshape(count, -1)
    is_plain = not quant.axis and not quant.zero_point.any() and (scales[:, 0] == scales.T).all()
    expressible(is_plain, "LSTM with zero points, or several scales a gate")
    return [
        constant(part, QuantParams(scale, 0, quant.dtype))
        for part, scale in zip(parts, scales[:, 0], strict=True)
    ]


@writes(Lstm)
def _write_lstm(node: Node) -> Written:
    op: Any = node.op
    x, hidden, cell, *operands = node.inputs
    expressible(x.type.quant is None or op.is_plain, f"integer LSTM with {op.attributes()}")
    first = int(operands[0].type.dims[0] == 3 * cell.type.dims[1])
    inputs = {0: x, _HIDDEN: hidden, _CELL: cell}
    groups: list[Sequence[int]] = [group[first:] for group in _gate_groups(op)]
    groups += [[_PROJECTION], [_PROJECTION_BIAS]] * op.projection
    for group, value in zip(groups, operands, strict=True):
        inputs.update(zip(group, _unstacked(value, len(group)), strict=True))
    intermediates = []
    if (quant := hidden.type.quant) is not None:
        if op.hidden_quantization is not None:
            scale, zero_point = op.hidden_quantization
            quant = QuantParams(scale, zero_point, quant.dtype)
        intermediates = [variable("", [0]) for _ in range(_INTERMEDIATES - 1)]
        intermediates.append(variable("", [0], quant=quant))
    return Written(
        _NAME,
        [inputs.get(position) for position in range(_INPUT_COUNT)],
        write_fields(_FIELDS, op),
        node.outputs[:1],
        intermediates,
        updates={hidden: node.outputs[1], cell: node.outputs[2]},
    )
