"""Choosing the factors of every group, and keeping those that pay."""

from dataclasses import dataclass, field

import numpy as np

from quantref.graph import Graph, Node, Value
from quantref.quantization.equalization.groups import Group, channels_of, find_groups
from quantref.quantization.equalization.noise import MAX_FACTOR, NoiseModel, Tensors, minimize
from quantref.quantization.layers import activation_of, is_layer
from quantref.quantization.options import Options
from quantref.quantization.placement import Placement

# Factors that fold into weights are free. Others cost a multiplication, so they must do more.
_FREE_GAIN = 1.1
_PAID_GAIN = 1.5


@dataclass(frozen=True)
class Factors:
    """The factors that tensors carry, and those that a layer's own copy of its input does."""

    tensors: dict[Value, np.ndarray] = field(default_factory=dict)
    borders: dict[Node, np.ndarray] = field(default_factory=dict)


def choose_factors(
    graph: Graph, tensors: Tensors, placement: Placement, options: Options
) -> Factors:
    model = NoiseModel(graph, tensors)
    chosen = Factors()
    for group in reversed(find_groups(graph, placement)):
        coded = [value for value in group.tensors if placement.is_coded(graph, value)]
        if not coded or not all(map(model.knows, group.tensors)):
            continue
        terms = [model.activation_term(value, group, options.symmetric) for value in coded]
        if options.activations == "int16":
            terms = [term.with_steps(1 / 128) for term in terms]
        weight_terms = [
            model.sink_term(sink, _output_factors(chosen, sink), options.per_channel)
            for sink in group.sinks
            if sink in placement.stored
        ]
        if not options.per_channel and not group.is_border:
            sources = (value.producer for value in group.tensors)
            weight_terms += [model.source_term(n) for n in sources if n and is_layer(n)]
        coarseness = 127 / 7 if options.weights == "int4" else 1
        terms += [term.with_steps(coarseness) for term in weight_terms if term is not None]
        factors = minimize(terms, _ceiling(group, tensors))
        if group.has_gate:
            factors = _with_exact_inverses(factors, 127 if options.symmetric else 255)
        before, after = (sum(term.noise(f) for term in terms) for f in (factors**0, factors))
        if before > after * (_PAID_GAIN if group.has_gate or group.is_border else _FREE_GAIN):
            if group.is_border:
                chosen.borders.update(dict.fromkeys(group.sinks, factors))
            else:
                chosen.tensors.update(dict.fromkeys(group.tensors, factors))
    return chosen


def _output_factors(chosen: Factors, layer: Node) -> np.ndarray:
    return chosen.tensors.get(layer.output, np.ones(channels_of(layer.output)))


def _ceiling(group: Group, tensors: Tensors) -> np.ndarray:
    """No channel may be pushed past the top of a clamp, such as ReLU6."""
    ceiling = np.full(channels_of(group.tensors[0]), MAX_FACTOR)
    for value in () if group.is_border else group.tensors:
        assert value.producer is not None
        top = activation_of(value.producer).high
        if np.isfinite(top):
            ceiling = np.minimum(
                ceiling, top / np.maximum(tensors[value.name].high, top / MAX_FACTOR)
            )
    return np.maximum(ceiling, 1)


def _with_exact_inverses(factors: np.ndarray, steps: int) -> np.ndarray:
    """A gate multiplies by the inverses as 8-bit codes, which must not round."""
    return steps / np.ceil(steps / factors - 1e-9)
