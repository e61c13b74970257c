"""Ranking layers by the harm that each does to the outputs on its own."""

import math
import time
from dataclasses import dataclass, replace

from quantref.analysis.workers import Workers
from quantref.formats.samples import Samples
from quantref.graph import Graph, Node
from quantref.passes.layout import SUFFIX
from quantref.quantization.builder import build
from quantref.quantization.check import check_outputs
from quantref.quantization.layers import is_embedding, is_layer
from quantref.quantization.options import FLOAT
from quantref.quantization.recipe import Recipe

STAGE = "ranking layers"
_SAMPLES = 6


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
    quiet = replace(workers, executor=None, progress=None)
    harm = dict.fromkeys(units, -math.inf)
    for done, unit in enumerate(units, 1):
        if time.monotonic() > deadline:
            break
        others = dict.fromkeys(names - set(unit.members), FLOAT)
        blueprint = recipe.blueprint(others)
        alone = build(replace(blueprint, options=replace(blueprint.options, io=FLOAT))).finish()
        checks = check_outputs(recipe.graph, alone, feeds[:_SAMPLES], quiet)
        ratio = sum(check.noise / (check.signal or 1) for check in checks)
        harm[unit] = math.inf if math.isnan(ratio) else ratio
        workers.report(STAGE, done, len(units))
    return sorted(units, key=harm.__getitem__, reverse=True)
