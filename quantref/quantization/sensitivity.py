"""Finding the layers that do the most harm."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from quantref.analysis.workers import Outputs, Workers, suited
from quantref.arithmetic import QuantParams, dequantize
from quantref.formats.samples import Samples
from quantref.graph import Graph, Node
from quantref.passes.layout import SUFFIX
from quantref.quantization.builder import build
from quantref.quantization.check import noise_and_signal
from quantref.quantization.layers import is_embedding, is_layer, is_real
from quantref.quantization.options import FLOAT
from quantref.quantization.recipe import Recipe

STAGE = "ranking layers"
_SAMPLES = 6
_TRACED_SAMPLES = 2
_USUAL_NOISE = 1e-3


@dataclass(frozen=True)
class Unit:
    """A layer and the nodes up to the next ones, by the names of their first outputs."""

    name: str
    members: tuple[str, ...]


def find_units(graph: Graph) -> list[Unit]:
    """A node belongs to the latest layer that it depends on, or else to the first layer."""
    layers = [node for node in graph.nodes if is_layer(node) or is_embedding(node)]
    layers = layers or list(graph.nodes)
    owners: dict[Node | None, int] = {layer: index for index, layer in enumerate(layers)}
    members: list[list[str]] = [[] for _ in layers]
    for node in graph.nodes:
        latest = max((owners.get(value.producer, 0) for value in node.inputs), default=0)
        members[owners.setdefault(node, latest)].append(node.output.name)
    return [
        Unit(layer.name or layer.output.name.removesuffix(SUFFIX), tuple(names))
        for layer, names in zip(layers, members, strict=True)
    ]


def rank_units(recipe: Recipe, feeds: Samples, workers: Workers, deadline: float) -> list[Unit]:
    """Quantize one unit at a time, and put the worst first. Those not reached in time are last."""
    units = [
        unit
        for unit in find_units(recipe.graph)
        if any(name not in recipe.overrides for name in unit.members)
    ]
    names = {node.output.name for node in recipe.graph.nodes}
    feeds = feeds[:_SAMPLES]
    expected = list(_real_outputs(recipe.graph, feeds, workers))
    harm = dict.fromkeys(units, -math.inf)
    for done, unit in enumerate(units, 1):
        if time.monotonic() > deadline:
            break
        others = dict.fromkeys(names - set(unit.members), FLOAT)
        blueprint = recipe.blueprint(others)
        alone = build(replace(blueprint, options=replace(blueprint.options, io=FLOAT))).finish()
        harm[unit] = sum(_noise_ratios(expected, _real_outputs(alone, feeds, workers)).values())
        workers.report(STAGE, done, len(units))
    return sorted(units, key=harm.__getitem__, reverse=True)


def rank_by_growth(
    reference: Graph, quantized: Graph, feeds: Samples, workers: Workers
) -> list[Unit]:
    """The units in which the error grows, the worst first. It takes one pass, not one for each."""
    names = [v.name for v in reference.activations if is_real(v) and v.name in quantized.values]
    traces = (
        _real_outputs(graph.with_outputs(names), feeds[:_TRACED_SAMPLES], workers)
        for graph in (reference, quantized)
    )
    # Growth counts from the noise that any 8-bit tensor has, until it is as large as the signal.
    levels = {
        name: math.log1p(min(ratio, 1) / _USUAL_NOISE)
        for name, ratio in _noise_ratios(*traces).items()
    }
    growth = {}
    for node in reference.nodes:
        before = max((levels.get(value.name, 0) for value in node.inputs), default=0)
        growth[node.output.name] = levels.setdefault(node.output.name, before) - before
    harm = {unit: sum(growth[name] for name in unit.members) for unit in find_units(reference)}
    return sorted(filter(lambda unit: harm[unit] > 0, harm), key=harm.__getitem__, reverse=True)


class _Run(NamedTuple):
    """A graph's outputs for one sample. Codes stay small until they are read."""

    outputs: Outputs
    quants: dict[str, QuantParams | None]

    def real(self, name: str) -> np.ndarray:
        quant = self.quants[name]
        return self.outputs[name] if quant is None else dequantize(self.outputs[name], quant)


def _real_outputs(graph: Graph, feeds: Samples, workers: Workers) -> Iterator[_Run]:
    interpreter = workers.interpreter(graph)
    quants = {v.name: v.type.quant for v in graph.outputs if v.type.quant or is_real(v)}
    return (_Run(interpreter.run(suited(each, graph)), quants) for each in feeds)


def _energies(wanted: _Run, found: _Run) -> dict[str, np.ndarray]:
    return {
        name: noise_and_signal(wanted.real(name), found.real(name))
        for name in wanted.quants
        if name in found.quants and found.outputs[name].shape == wanted.outputs[name].shape
    }


def _noise_ratios(expected: Iterable[_Run], actual: Iterable[_Run]) -> dict[str, float]:
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for energies in map(_energies, expected, actual):
        for name, pair in energies.items():
            sums[name] += pair
    ratios = {name: float(noise / (signal or 1)) for name, (noise, signal) in sums.items()}
    return {name: math.inf if math.isnan(ratio) else ratio for name, ratio in ratios.items()}
