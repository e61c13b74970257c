"""Finding the sets of tensors whose channels can take one set of factors."""

import math
from dataclasses import dataclass, field

import numpy as np

from quantref.graph import Graph, Node, Value
from quantref.ops.activation import Activation
from quantref.ops.binary import Add, Multiply, Subtract
from quantref.ops.indexing import Gather, Slice
from quantref.ops.movement import Concatenate, Transpose, View
from quantref.ops.normalization import LayerNorm
from quantref.ops.padding import Pad
from quantref.ops.pooling import Pool2D
from quantref.ops.reductions import Mean, ReduceMax, Sum
from quantref.ops.resize import Resize2D
from quantref.ops.unary import Activate, HardSwish, Sigmoid, Silu
from quantref.quantization.layers import activation_of, is_layer, is_real, owns_weights
from quantref.quantization.placement import Placement


@dataclass
class Group:
    """Tensors that carry the same factors, and the layers that divide them out again.

    With `is_border`, the one tensor stays as it is, and the layers read a scaled copy of it.
    """

    tensors: list[Value] = field(default_factory=list)
    sinks: list[Node] = field(default_factory=list)
    is_border: bool = False

    @property
    def has_gate(self) -> bool:
        return any(v.producer and isinstance(v.producer.op, HardSwish | Silu) for v in self.tensors)


def find_groups(graph: Graph, placement: Placement) -> list[Group]:
    """The groups in running order. No tensor of theirs is visible outside the graph."""
    sources = [*graph.inputs, *(state.variable for state in graph.states)]
    values = [*sources, *(value for node in graph.nodes for value in node.outputs)]
    links: list[tuple[Value, Value]] = []
    pinned = [*sources, *graph.outputs, *(state.update for state in graph.states)]
    sinks: dict[Value, list[Node]] = {}
    for node in graph.nodes:
        carried = carried_operands(node) if _commutes(activation_of(node)) else []
        is_adaptable = is_layer(node) and owns_weights(graph, node)
        if is_adaptable:
            sinks.setdefault(node.inputs[0], []).append(node)
        else:
            pinned += [v for v in node.inputs if v.data is None and v not in carried]
        is_source = is_adaptable or _has_channel_scale(node)
        if not carried and not (is_source and _commutes(activation_of(node))):
            pinned += node.outputs
        links += [(value, node.output) for value in carried]

    sets = _components(values, links)
    fixed = {sets[value] for value in pinned}
    groups: dict[Value, Group] = {}
    for value in values:
        if channels_of(value) < 2:
            continue
        if sets[value] not in fixed:
            group = groups.setdefault(sets[value], Group())
            group.tensors.append(value)
            group.sinks += sinks.get(value, [])
        elif value.producer is not None and value.producer not in placement.writes:
            readers = [node for node in sinks.get(value, []) if node in placement.reads]
            groups[value] = Group([value], readers, is_border=True)
    return [group for group in groups.values() if group.sinks]


def _components(values: list[Value], links: list[tuple[Value, Value]]) -> dict[Value, Value]:
    """For each value, the first that it is linked with, however indirectly."""
    neighbours: dict[Value, list[Value]] = {value: [] for value in values}
    for one, other in links:
        neighbours[one].append(other)
        neighbours[other].append(one)
    firsts: dict[Value, Value] = {}
    for first in values:
        pending = [first]
        while pending:
            if (value := pending.pop()) not in firsts:
                firsts[value] = first
                pending += neighbours[value]
    return firsts


def channels_of(value: Value) -> int:
    """The length of a real tensor's last axis, or 0 if it has no fixed one."""
    last = value.type.shape[-1] if value.type.rank and is_real(value) else 0
    return last if isinstance(last, int) else 0


def _commutes(activation: Activation) -> bool:
    """A ceiling such as ReLU6's stays where it is, and limits the factors instead."""
    return activation.low in (0, -math.inf) and activation.high > 0


def _has_channel_scale(node: Node) -> bool:
    constants = node.inputs[1:]
    is_affine = bool(constants) and all(value.data is not None for value in constants)
    return isinstance(node.op, LayerNorm) and is_affine


def carried_operands(node: Node) -> list[Value]:
    """The operands whose channel factors reach the output unchanged."""
    op, channels = node.op, channels_of(node.output)
    operands = [value for value in node.inputs if value.data is None]
    if not channels or not operands:
        return []
    if isinstance(op, Multiply):
        return _multiplicand(node, operands)
    if isinstance(op, Add | Subtract):
        return operands if all(channels_of(value) == channels for value in operands) else []
    first = node.inputs[0]
    if first.data is not None or channels_of(first) != channels:
        return []
    rank = first.type.rank
    match op:
        case Concatenate(axis=axis) if axis % rank != rank - 1:
            return operands
        case Mean() | Sum() | ReduceMax():
            keeps_channels = rank - 1 not in op.distinct_axes(rank)
        case Transpose(perm=perm):
            keeps_channels = perm[-1] == rank - 1
        case Gather(axis=axis):
            keeps_channels = axis % rank != rank - 1
        case Slice():
            keeps_channels = (op.slices(rank)[-1].step or 1) == 1
        case Pad(pads=pads):
            is_zero = all(v.data is not None and not np.any(v.data) for v in node.inputs[1:])
            keeps_channels = is_zero and pads[-1] == (0, 0)
        case _:
            keeps_channels = isinstance(op, View | Pool2D | Resize2D | Activate | HardSwish | Silu)
    return [first] if keeps_channels else []


def _multiplicand(node: Node, operands: list[Value]) -> list[Value]:
    """One operand of a product carries the factors: the one that is not a gate."""

    def is_gate(value: Value) -> bool:
        source = value.producer
        while source is not None and isinstance(source.op, View):
            source = source.inputs[0].producer
        return bool(source and (isinstance(source.op, Sigmoid) or activation_of(source).high == 1))

    whole = [value for value in operands if value.type.shape == node.output.type.shape]
    return sorted(whole, key=is_gate)[:1] if len(set(operands)) == len(operands) else []
