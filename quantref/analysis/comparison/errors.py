"""Measuring a quantized model against its reference: its outputs, and then each layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat

import numpy as np

from quantref.analysis.comparison.diagnosis import (
    Diagnosis,
    bad_input,
    diagnose,
    is_victim,
)
from quantref.analysis.comparison.errors_report import ErrorReport, LayerError
from quantref.analysis.comparison.matching import channel_axis, match_tensors
from quantref.analysis.comparison.outputs import compare_outputs
from quantref.analysis.comparison.probe import Bench, Part, Probe
from quantref.analysis.comparison.saturation import exposed_layers, saturates
from quantref.analysis.comparison.tally import Tally
from quantref.analysis.progress import Progress
from quantref.analysis.segments import (
    Tensors,
    host_backend,
    trace_from_rest,
)
from quantref.errors import require
from quantref.formats.samples import Samples, feeds_together, spread_indices
from quantref.formats.samples.labels import LabelSource
from quantref.graph import Graph
from quantref.runtime import Interpreter

# Measuring one layer's harm reruns the rest of the model, so these bound a quadratic cost.
# A model above this many elements computed a sample has its harms measured on fewer samples.
_HARM_ELEMENTS = 6e7
_LEAST_HARM_SHARE = 1 / 8
_SEGMENT_OVERHEAD = 20_000
_MAX_HARM_LAYERS = 400
_DISSECTED_LAYERS = 10


def compare_errors(
    reference: Interpreter,
    other: Interpreter,
    samples: Samples,
    labels: LabelSource | None,
    scores: str | None,
    layer_samples: int,
    progress: Progress | None,
) -> ErrorReport:
    outputs, accuracy = compare_outputs(reference, other, samples, labels, scores, progress)
    spread_out = samples.take(spread_indices(len(samples), layer_samples))
    # A batch may become many feeds.
    feeds = list(islice(feeds_together([reference.graph, other.graph], spread_out), layer_samples))
    backend = host_backend(other)
    with np.errstate(all="ignore"):
        matches, unmatched = match_tensors(reference, other, feeds[0], backend)
        require(matches, "no tensor of the second model matches one of the first")
        study = _Study(Bench(reference, other, matches, backend), reference.graph, other, progress)
        layers = study.run(feeds)
    is_hidden = other.graph.format == "onnx" and not saturates(other.arithmetic)
    return ErrorReport(
        layers=layers,
        outputs=outputs,
        accuracy=accuracy,
        arithmetic=other.arithmetic.name,
        samples=len(samples),
        layer_samples=len(feeds),
        unmatched=[value.name for value in unmatched],
        may_saturate=exposed_layers(other.graph, feeds[0][1]) if is_hidden else 0,
    )


class _Study:
    def __init__(
        self, bench: Bench, reference: Graph, other: Interpreter, progress: Progress | None
    ) -> None:
        self._bench = bench
        self._other = other
        self._progress = progress
        self._tallies = {
            name: Tally(match, bench.other.by_name.get(name), channel_axis(reference, match), depth)
            for depth, (name, match) in enumerate(bench.matches.items())
        }

    def run(self, feeds: Sequence[Sequence[Tensors]]) -> list[LayerError]:
        """The layers, worst first."""
        for probe in self._visit("measuring layers", feeds, self._tallies.values(), Tally.add):
            size = sum(array.size + _SEGMENT_OVERHEAD for array in probe.traced.values())
        erring = [tally for tally in self._tallies.values() if tally.energies[Part.OWN]]
        suspects = sorted(erring, key=lambda tally: tally.own_snr)[:_MAX_HARM_LAYERS]
        cost = 1 + len(suspects) * size
        share = max(_HARM_ELEMENTS / cost, _LEAST_HARM_SHARE)
        count = min(max(round(share * len(feeds)), 2), len(feeds))
        few = [feeds[index * len(feeds) // count] for index in range(count)]
        harms = self._harms("ranking layers", few, suspects, [Part.OWN])
        for tally, harm in harms.items():
            tally.harm = harm[Part.OWN]
        # An error's size does not tell its effect: a clipped value may not matter to any reader.
        worst = [tally for tally in self._ranked() if tally in harms][:_DISSECTED_LAYERS]
        parts = [part for part in Part if part is not Part.OWN]
        for tally, harm in self._harms("finding causes", few, worst, parts).items():
            tally.harms = harms[tally] | harm
        diagnoses = self._diagnoses()
        # Mixed models have many float tensors that are exact, and would only crowd the report.
        shown = [t for t in self._ranked() if t.limits or t.energies[Part.OWN]] or self._ranked()
        return [tally.row(diagnoses[tally]) for tally in shown]

    def _visit(
        self,
        stage: str,
        feeds: Sequence[Sequence[Tensors]],
        tallies: Collection[Tally],
        measure: Callable[[Tally, Probe], None],
    ) -> Iterator[Probe]:
        """Each sample's probe, once all layers are measured on it. Threads share out the layers."""

        def quietly(tally: Tally, probe: Probe) -> None:
            with np.errstate(all="ignore"):
                measure(tally, probe)

        with ThreadPoolExecutor(self._other.threads) as pool:
            for index, pair in enumerate(feeds):
                traced = trace_from_rest(self._other, pair[1], self._tallies)
                probe = Probe(self._bench, pair, traced)
                for done, _ in enumerate(pool.map(quietly, tallies, repeat(probe)), 1):
                    if self._progress is not None:
                        count = len(tallies)
                        self._progress(stage, index * count + done, len(feeds) * count)
                yield probe

    def _harms(
        self,
        stage: str,
        feeds: Sequence[Sequence[Tensors]],
        tallies: Sequence[Tally],
        parts: Sequence[Part],
    ) -> dict[Tally, dict[Part, float]]:
        """The outputs' noise over their signal, if a layer made only that part of its error."""
        signals: Counter[str] = Counter()
        noises = {tally: {part: Counter[str]() for part in parts} for tally in tallies}

        def measure(tally: Tally, probe: Probe) -> None:
            errors = probe.errors(tally.match)
            for part in parts:
                noises[tally][part].update(probe.noises(tally.match, errors[part]))

        def ratio(noise: Counter[str]) -> float:
            shares = (size / (signals[name] or 1) for name, size in noise.items())
            return sum(shares) / max(len(self._bench.judged), 1)

        for probe in self._visit(stage, feeds, tallies, measure):
            signals.update(probe.signals())
        return {tally: {part: ratio(noises[tally][part]) for part in parts} for tally in tallies}

    def _ranked(self) -> list[Tally]:
        """Of equal harms the earlier comes first, so a cause precedes its effect."""
        return sorted(self._tallies.values(), key=lambda t: (t.harm == 0, -(t.harm or 0)))

    def _diagnoses(self) -> dict[Tally, Diagnosis]:
        """A tensor whose scale corrupts its readers takes on their harm."""
        symptoms = {tally: tally.symptoms() for tally in self._tallies.values()}
        diagnoses = {tally: diagnose(each) for tally, each in symptoms.items()}
        for tally in symptoms:
            for match in self._bench.operands[tally.match]:
                operand = self._tallies[match.tensor.name]
                if is_victim(symptoms[tally], symptoms[operand]):
                    operand.harm = max(operand.harm or 0, tally.harm or 0)
                    diagnoses[tally] = bad_input(operand.name)
        return diagnoses
