"""Rewriting a float graph so that its tensors carry channel factors, with the same outputs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from quantref.analysis.statistics import TensorStatistics
from quantref.graph import Graph, Node, Value, apply, constant, make_node
from quantref.ops.activation import Activation
from quantref.ops.binary import Add, Multiply, Subtract
from quantref.ops.movement import Concatenate
from quantref.ops.normalization import LayerNorm
from quantref.ops.unary import HardSwish, Sigmoid, Silu
from quantref.passes.engine import transform
from quantref.quantization.equalization.factors import Factors
from quantref.quantization.layers import data_of, grouped_weights, is_layer, weights_of
from quantref.quantization.placement import Placement
from quantref.quantization.targets import Target

UNIT = Activation(0.0, 1.0)


@dataclass(frozen=True)
class Equalized:
    """`parents` names the tensor that each added one serves, and `factors` is by name too.

    The tensors in `exact` belong to gates, whose ranges follow from their function.
    """

    graph: Graph
    tensors: Mapping[str, TensorStatistics]
    factors: Mapping[str, np.ndarray]
    parents: Mapping[str, str]
    exact: frozenset[str]


def rewrite(
    graph: Graph,
    tensors: Mapping[str, TensorStatistics],
    factors: Factors,
    placement: Placement,
    target: Target,
) -> Equalized:
    """Apply the factors. SiLU and hard-swish become products with a gate where they must."""
    rewriter = _Rewriter(graph, tensors, factors, placement, target)
    rewritten = transform(graph, rewriter.visit)
    by_name = {value.name: each for value, each in factors.tensors.items()} | rewriter.copy_factors
    exact = frozenset(rewriter.parents.keys() - {copy.name for copy in rewriter.copies.values()})
    return Equalized(rewritten, rewriter.tensors, by_name, rewriter.parents, exact)


class _Rewriter:
    def __init__(
        self,
        graph: Graph,
        tensors: Mapping[str, TensorStatistics],
        factors: Factors,
        placement: Placement,
        target: Target,
    ) -> None:
        self._graph = graph
        self._original = tensors
        self._factors = factors
        self._placement = placement
        self._target = target
        self.copies: dict[Value, Value] = {}
        self.copy_factors: dict[str, np.ndarray] = {}
        self.parents: dict[str, str] = {}
        self.tensors = dict(tensors)
        self.tensors |= {v.name: tensors[v.name].scaled(f) for v, f in factors.tensors.items()}

    def visit(self, old: Node, new: Node) -> Value | None:
        factors = self._factors.tensors.get(old.output)
        if isinstance(old.op, HardSwish | Silu):
            precision = self._placement.reads.get(old)
            if factors is None and (not precision or self._target.has_kernel(old, precision)):
                return None
            return self._gated(old, new.inputs[0], factors)
        if is_layer(old):
            return self._layer(old, new, factors)
        if factors is None or not isinstance(old.op, Add | Subtract | Concatenate | LayerNorm):
            return None
        return new.with_inputs(
            [value if value.data is None else _scaled(value, factors) for value in new.inputs]
        ).output

    def _layer(self, old: Node, new: Node, rows: np.ndarray | None) -> Value | None:
        x, weights, *bias = new.inputs
        columns = self._factors.borders.get(old, self._factors.tensors.get(old.inputs[0]))
        if rows is None and columns is None:
            return None
        grouped = grouped_weights(old)
        if columns is not None:
            grouped = grouped / columns.astype(np.float32).reshape(len(grouped), 1, 1, -1)
            x = self._scaled_copy(old, x, columns) if old in self._factors.borders else x
        if rows is not None:
            grouped = grouped * rows.astype(np.float32).reshape(len(grouped), -1, 1, 1)
            bias = [_scaled(value, rows) for value in bias]
        weights = constant(grouped.reshape(weights_of(old).shape), name=weights.name)
        return new.with_inputs([x, weights, *bias]).output

    def _scaled_copy(self, layer: Node, x: Value, factors: np.ndarray) -> Value:
        source = layer.inputs[0]
        if source not in self.copies:
            name = self._added(source, "scaled", self._original[source.name].scaled(factors))
            self.copies[source] = apply(Multiply(), x, _constant(factors), name=name)
            self.copy_factors[name] = factors
        return self.copies[source]

    def _gated(self, old: Node, x: Value, factors: np.ndarray | None) -> Value:
        """`x * gate(x / factors)`: the product keeps the factors, and the gate never sees them."""
        seen = self._original[old.inputs[0].name]
        seen = seen.scaled(1)
        inverses = np.ones(()) if factors is None else 1 / factors
        whole_gate = TensorStatistics(np.zeros((2, 1)), np.ones((2, 1)), np.ones(1), 1)
        gate_name = self._added(old.output, "gate", whole_gate)
        if isinstance(old.op, HardSwish):
            # Slightly over a half, so that 127 steps still reach it.
            name = self._added(old.output, "plain", seen.scaled(1 / 6).clipped(-0.502, 0.502))
            plain = apply(Multiply(), x, _constant(inverses / 6), name=name)
            gate = apply(Add(UNIT), plain, _constant(np.array(0.5)), name=gate_name)
        else:
            plain = x
            if factors is not None:
                name = self._added(old.output, "plain", seen)
                plain = apply(Multiply(), x, _constant(inverses), name=name)
            gate = apply(Sigmoid(), plain, name=gate_name)
        return make_node(Multiply(), [x, gate], name=old.name).output

    def _added(self, parent: Value, role: str, tensor: TensorStatistics) -> str:
        name = f"{parent.name}/{role}"
        while name in self._graph.values:
            name += "_"
        self.parents[name] = parent.name
        self.tensors[name] = tensor
        return name


def _constant(values: np.ndarray) -> Value:
    return constant(values.astype(np.float32))


def _scaled(value: Value, factors: np.ndarray) -> Value:
    return constant((data_of(value) * factors).astype(np.float32), name=value.name)
