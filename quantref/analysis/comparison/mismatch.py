"""One model in two places: which layer differs first, and which arithmetic explains it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from quantref.analysis.comparison.mismatch_report import LayerMismatch, MismatchReport
from quantref.analysis.progress import Progress, reporting
from quantref.analysis.segments import (
    Segments,
    Tensors,
    host_backend,
    operator_name,
    varying_values,
)
from quantref.arithmetic import PRESETS, Arithmetic, Derivation, Quantizing, Rounding
from quantref.arithmetic.dtypes import is_float
from quantref.errors import QuantrefError, require
from quantref.formats.dumps import DeviceDump
from quantref.formats.files import PathLike
from quantref.formats.samples import Samples, feeds_for
from quantref.graph import Graph
from quantref.runtime import Interpreter

# Floats depend on the order of their sums, so they count as equal within this share of their range.
FLOAT_TOLERANCE = 1e-4

# Each call starts a pass over the samples, and yields the feeds with the other side's tensors.
Observations = Callable[[], Iterator[tuple[Tensors, Tensors]]]


def compare_runs(
    reference: Interpreter, other: Interpreter, samples: Samples, progress: Progress | None
) -> MismatchReport:
    names = _visible_tensors(reference.graph)

    def observations() -> Iterator[tuple[Tensors, Tensors]]:
        for feeds in feeds_for(other.graph, samples):
            other.reset()
            yield feeds, other.trace(feeds, names)

    search = _Search(reference, names, observations, len(samples), progress)
    return search.report(_describe(other), [])


def compare_device(
    reference: Interpreter,
    tensors: Mapping[str, Any] | PathLike,
    samples: Samples | None,
    progress: Progress | None,
) -> MismatchReport:
    graph = reference.graph
    dump = DeviceDump(tensors, graph)

    def observations() -> Iterator[tuple[Tensors, Tensors]]:
        reader = dump.reader()
        for feeds in reader.inputs() if samples is None else feeds_for(graph, samples):
            yield feeds, reader.next(_trace(reference, feeds, dump.names))
        reader.finish()

    search = _Search(reference, dump.names, observations, len(samples or ()), progress)
    return search.report("the device", dump.unmatched)


def _visible_tensors(graph: Graph) -> list[str]:
    """A float tensor between a pair's two halves may not exist when the graph runs."""
    varying = varying_values(graph)
    values = [value for value in graph.activations if value in varying]
    if graph.format is not None:
        values = [value for value in values if not value.synthetic]
    if any(value.type.quant for value in values):
        values = [value for value in values if value.type.quant or value in graph.outputs]
    return [value.name for value in values]


def _trace(model: Interpreter, feeds: Tensors, names: Sequence[str]) -> Tensors:
    model.reset()
    return model.trace(feeds, names)


def _describe(model: Interpreter) -> str:
    backend = type(model.backend).__name__.removesuffix("Backend").lower()
    return f"{model.arithmetic.name} ({model.arithmetic.version}) on {backend}"


def _difference(expected: np.ndarray, actual: np.ndarray) -> tuple[int, float]:
    """How many values differ, and by how much at most."""
    if expected.shape != actual.shape:
        return max(expected.size, actual.size), np.inf
    if np.array_equal(expected, actual):
        return 0, 0.0
    first, second = expected.astype(np.float64), actual.astype(np.float64)
    tolerance = 0.0
    if is_float(expected.dtype):
        tolerance = FLOAT_TOLERANCE * np.abs(first[np.isfinite(first)]).max(initial=0)
    differs = ~np.isclose(second, first, rtol=0, atol=tolerance, equal_nan=True)
    gaps = np.nan_to_num(np.abs(second[differs] - first[differs]), nan=np.inf, posinf=np.inf)
    return len(gaps), float(gaps.max(initial=0))


class _Count:
    def __init__(self) -> None:
        self.values = self.differing = 0
        self.largest = 0.0

    def add(self, expected: np.ndarray, actual: np.ndarray) -> None:
        differing, largest = _difference(expected, actual)
        self.values += actual.size
        self.differing += differing
        self.largest = max(self.largest, largest)


def _rule_variants(base: Arithmetic) -> list[Arithmetic]:
    """`base` with one rule changed for every operator, named as `derive` takes it."""
    choices: dict[str, Sequence[Any]] = {
        "rounding": list(Rounding),
        "derivation": list(Derivation),
        "quantizing": list(Quantizing),
        "multiplier_bits": [16],
    }
    return [
        base.derive(f"{field}={choice}", **{field: choice})
        for field, values in choices.items()
        for choice in values
    ]


class _Search:
    def __init__(
        self,
        model: Interpreter,
        names: Sequence[str],
        observations: Observations,
        total: int,
        progress: Progress | None,
    ) -> None:
        self._model = model
        self._names = names
        self._backend = host_backend(model)
        self._segments = Segments(model, names, self._backend)
        self._observe = lambda stage: reporting(observations(), stage, total, progress)

    def report(self, other: str, unmatched: list[str]) -> MismatchReport:
        totals = {name: _Count() for name in self._names}
        owns = {name: _Count() for name in self._names}
        samples = 0
        for feeds, theirs in self._observe("comparing"):
            ours = _trace(self._model, feeds, self._names)
            alone = self._segments.run(feeds, theirs)
            for name in self._names:
                totals[name].add(ours[name], theirs[name])
                owns[name].add(alone[name], theirs[name])
            samples += 1
        require(samples, "there are no samples")
        blamed = [name for name in self._names if owns[name].differing]
        explanations, common = self._explain(blamed)
        layers = [
            LayerMismatch(
                name,
                operator_name(self._segments.by_name.get(name)),
                depth,
                totals[name].values,
                totals[name].differing,
                totals[name].largest,
                owns[name].differing,
                owns[name].largest,
                [arithmetic.name for arithmetic in explanations.get(name, ())],
            )
            for depth, name in enumerate(self._names)
        ]
        layers.sort(key=lambda layer: (not layer.own_differing, not layer.differing))
        first = None
        if layers[0].differing or layers[0].own_differing:
            first = self._first_inside(layers[0].name, explanations.get(layers[0].name, []))
        names = [arithmetic.name for arithmetic in common]
        return MismatchReport(
            layers, first, names, _describe(self._model), other, samples, unmatched
        )

    def _explain(self, blamed: list[str]) -> tuple[dict[str, list[Arithmetic]], list[Arithmetic]]:
        """What reproduces each blamed layer, and what reproduces the whole model."""
        layers = [name for name in blamed if name in self._segments.by_name]
        base = self._model.arithmetic
        found: dict[str, list[Arithmetic]] = {name: [] for name in blamed}
        presets = [preset for preset in PRESETS.values() if preset is not base]
        for candidates in (presets, _rule_variants(base)) if layers else ():
            fitting = self._fitting(layers, candidates)
            everywhere = [c for c in candidates if all(c in fitting.get(n, ()) for n in blamed)]
            common = [arithmetic for arithmetic in everywhere if self._reproduces(arithmetic)]
            for name in layers:
                found[name] = common or found[name] or fitting[name]
            if common:
                return found, common
        return found, []

    def _fitting(
        self, layers: list[str], candidates: Sequence[Arithmetic]
    ) -> dict[str, list[Arithmetic]]:
        """The candidates under which each layer, alone, gives the other side's values."""
        fitting: dict[str, list[Arithmetic]] = {name: [] for name in layers}
        for arithmetic in candidates:
            # A runtime that refuses the model explains nothing.
            with suppress(QuantrefError):
                model = Interpreter(self._model.graph, self._backend, arithmetic)
                for name in self._reproduced(
                    Segments(model, self._names, self._backend), layers, arithmetic
                ):
                    fitting[name].append(arithmetic)
        return fitting

    def _reproduced(
        self, segments: Segments, layers: list[str], arithmetic: Arithmetic
    ) -> list[str]:
        for feeds, theirs in self._observe(f"trying {arithmetic.name}"):
            tensors = feeds | segments.state | theirs
            layers = [
                n for n in layers if not _difference(segments.alone(n, tensors), theirs[n])[0]
            ]
            if not layers:
                break
        return layers

    def _reproduces(self, arithmetic: Arithmetic) -> bool:
        try:
            model = Interpreter(self._model.graph, self._backend, arithmetic)
            return not any(
                _difference(array, theirs[name])[0]
                for feeds, theirs in self._observe(f"checking {arithmetic.name}")
                for name, array in _trace(model, feeds, self._names).items()
            )
        except QuantrefError:
            return False

    def _first_inside(self, name: str, explanations: list[Arithmetic]) -> str:
        """The other side may hide the tensors above `name`. Its arithmetic shows them."""
        visible = _visible_tensors(self._model.graph)
        earlier = visible[: visible.index(name)] if name in visible else []
        if not explanations or set(earlier) <= set(self._names):
            return name
        twin = Interpreter(self._model.graph, self._backend, explanations[0])
        hidden = [each for each in earlier if each not in self._names]
        differing = set()
        for feeds, _ in self._observe("finding the first layer"):
            ours, theirs = _trace(self._model, feeds, hidden), _trace(twin, feeds, hidden)
            differing |= {each for each in hidden if _difference(ours[each], theirs[each])[0]}
        return next((each for each in hidden if each in differing), name)
