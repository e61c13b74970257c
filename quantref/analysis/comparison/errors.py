"""Measuring a quantized model against its reference: its outputs, and then each layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from quantref.analysis.comparison.diagnosis import (
    Diagnosis,
    Symptoms,
    bad_input,
    diagnose,
    is_victim,
)
from quantref.analysis.comparison.errors_report import ErrorReport, LayerError
from quantref.analysis.comparison.matching import Match, channel_axis, match_tensors
from quantref.analysis.comparison.outputs import compare_outputs
from quantref.analysis.comparison.probe import Bench, Part, Probe
from quantref.analysis.comparison.saturation import exposed_layers, saturates
from quantref.analysis.comparison.spread import Spread
from quantref.analysis.comparison.values import Likeness, clip, energy, real_limits, to_real
from quantref.analysis.metrics import decibels
from quantref.analysis.progress import Progress, reporting
from quantref.analysis.segments import (
    Segment,
    Tensors,
    holds_codes,
    host_backend,
    operator_name,
    trace_from_rest,
)
from quantref.errors import require
from quantref.formats.samples import Samples, feeds_together, spread_indices
from quantref.formats.samples.labels import LabelSource
from quantref.graph import Graph, Value
from quantref.ops.products import Product
from quantref.ops.unary import Quantize
from quantref.runtime import Interpreter

# Measuring one layer's harm reruns the rest of the model, so these bound a quadratic cost.
_HARM_ELEMENTS = 6e9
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


class _Tally:
    """What is known of one layer so far."""

    def __init__(self, match: Match, segment: Segment | None, axis: int, depth: int) -> None:
        self.match = match
        self.segment = segment
        self.depth = depth
        self.total = Likeness()
        self.spread = Spread(axis)
        self.energies = dict.fromkeys(Part, 0.0)
        self.harms: dict[Part, float] = {}
        # None until it is measured, for a layer that errs.
        self.harm: float | None = 0.0
        self.limits: tuple[float, float] | None = None
        self._outside = self._count = 0

    def add(self, probe: Probe, stored: np.ndarray) -> None:
        match, kind = self.match, self.match.tensor.type
        expected = probe.expected(match)
        self.total.add(match.unscaled(expected), match.unscaled(to_real(kind, stored)))
        self.spread.add(expected)
        for part, error in probe.errors(match).items():
            self.energies[part] += energy(match.unscaled(error))
        if self.energies[Part.OWN]:
            self.harm = None
        self._count += expected.size
        if kind.quant is not None:
            low, high = real_limits(kind, expected.shape)
            self._outside += int(np.count_nonzero(clip(kind, expected) != expected))
            self.limits = float(low.min()), float(high.max())

    @property
    def name(self) -> str:
        """The result of a QuantizeLinear is known to users by the name of what it quantizes."""
        tensor, source = self.match.tensor, self.match.source
        node = tensor.producer
        is_pair = node and isinstance(node.op, Quantize) and node.inputs[0].type.quant is None
        return source.name if is_pair and not source.synthetic else tensor.name

    @property
    def own_snr(self) -> float:
        return decibels(self.total.signal, self.energies[Part.OWN])

    def symptoms(self) -> Symptoms:
        clipped = self._outside / max(self._count, 1)
        parts = self.harms if self.harms.get(Part.OWN) else self.energies
        weights = None if self.segment is None else _weights(self.segment)
        values = () if self.segment is None else self.segment.graph.values.values()
        return Symptoms(
            source=self.match.source.name,
            parts=parts,
            own_snr=self.own_snr,
            spread=self.spread,
            limits=self.limits,
            clipped=clipped,
            weights=weights,
            has_codes=any(value.data is not None and holds_codes(value) for value in values),
        )

    def row(self, diagnosis: Diagnosis) -> LayerError:
        tensor, source, symptoms = self.match.tensor, self.match.source, self.symptoms()
        return LayerError(
            name=self.name,
            tensor=tensor.name,
            source=source.name,
            operator=operator_name(self.segment),
            depth=self.depth,
            output_snr=None if self.harm is None else decibels(1, self.harm),
            own_snr=self.own_snr,
            snr=self.total.snr,
            cosine=self.total.cosine,
            clipped=symptoms.clipped,
            excess_width=symptoms.excess_width,
            limits=self.limits,
            spread=self.spread,
            **diagnosis._asdict(),
        )


def _weights(segment: Segment) -> Value | None:
    """The constant that the segment's last product takes its weights from."""
    for node in reversed(segment.graph.nodes):
        if isinstance(node.op, Product):
            value = node.inputs[1]
            while value.producer is not None and value.producer.inputs:
                value = value.producer.inputs[0]
            if value.data is not None:
                return value
    return None


class _Study:
    def __init__(
        self, bench: Bench, reference: Graph, other: Interpreter, progress: Progress | None
    ) -> None:
        self._bench = bench
        self._other = other
        self._progress = progress
        self._tallies = {
            name: _Tally(
                match, bench.other.by_name.get(name), channel_axis(reference, match), depth
            )
            for depth, (name, match) in enumerate(bench.matches.items())
        }

    def run(self, feeds: Sequence[Sequence[Tensors]]) -> list[LayerError]:
        """The layers, worst first."""
        for pair in reporting(feeds, "measuring layers", len(feeds), self._progress):
            probe, actual = self._probe(pair)
            for name, tally in self._tallies.items():
                tally.add(probe, actual[name])
        erring = [tally for tally in self._tallies.values() if tally.energies[Part.OWN]]
        suspects = sorted(erring, key=lambda tally: tally.own_snr)[:_MAX_HARM_LAYERS]
        cost = 1 + len(suspects) * sum(array.size + _SEGMENT_OVERHEAD for array in actual.values())
        count = int(np.clip(_HARM_ELEMENTS // cost, min(2, len(feeds)), len(feeds)))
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

    def _probe(self, pair: Sequence[Tensors]) -> tuple[Probe, Tensors]:
        actual = trace_from_rest(self._other, pair[1], self._tallies)
        return Probe(self._bench, pair, actual), actual

    def _harms(
        self,
        stage: str,
        feeds: Sequence[Sequence[Tensors]],
        tallies: Sequence[_Tally],
        parts: Sequence[Part],
    ) -> dict[_Tally, dict[Part, float]]:
        """The outputs' noise over their signal, if a layer made only that part of its error."""
        signals: Counter[str] = Counter()
        noises = {tally: {part: Counter[str]() for part in parts} for tally in tallies}

        def work() -> Iterator[tuple[Probe, _Tally]]:
            for pair in feeds:
                probe = self._probe(pair)[0]
                signals.update(probe.signals())
                yield from ((probe, tally) for tally in tallies)

        def ratio(noise: Counter[str]) -> float:
            shares = (size / (signals[name] or 1) for name, size in noise.items())
            return sum(shares) / max(len(self._bench.judged), 1)

        for probe, tally in reporting(work(), stage, len(feeds) * len(tallies), self._progress):
            errors = probe.errors(tally.match)
            for part in parts:
                noises[tally][part].update(probe.noises(tally.match, errors[part]))
        return {tally: {part: ratio(noises[tally][part]) for part in parts} for tally in tallies}

    def _ranked(self) -> list[_Tally]:
        """Of equal harms the earlier comes first, so a cause precedes its effect."""
        return sorted(self._tallies.values(), key=lambda t: (t.harm == 0, -(t.harm or 0)))

    def _diagnoses(self) -> dict[_Tally, Diagnosis]:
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
