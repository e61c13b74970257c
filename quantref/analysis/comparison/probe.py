"""Each layer's own error on one sample, split by cause, and what it does to the outputs.

Both models' layers run alone, on the same inputs: the reference's values, rounded to the other
model's types. So a layer's own error holds nothing that it would inherit.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from quantref.analysis.comparison.matching import Match
from quantref.analysis.comparison.saturation import saturates, without_saturation
from quantref.analysis.comparison.values import clip, energy, is_real, to_real, to_stored
from quantref.analysis.segments import Segments, Tensors
from quantref.graph import Graph, Value
from quantref.ops.normalization import Softmax
from quantref.runtime import Interpreter

# An error with less than this share of a tensor's energy is float32's own rounding.
_FLOAT_NOISE = 1e-12


class Part(Enum):
    """Parts of a layer's own error. INNER is its rounding and its weights' together."""

    OWN = auto()
    CLIPPING = auto()
    ROUNDING = auto()
    INNER = auto()
    SATURATION = auto()


class Bench:
    """Both models, cut at their matched tensors."""

    def __init__(
        self, reference: Interpreter, other: Interpreter, matches: Sequence[Match], backend: str
    ) -> None:
        self.matches = {match.tensor.name: match for match in matches}
        self.judged = _judged_tensors(reference.graph)
        self.outputs = [value for value in reference.graph.outputs if is_real(value.type)]
        sources = [*(match.source for match in matches), *self.judged]
        self.reference = Segments(reference, [value.name for value in sources], backend)
        self.other = Segments(other, self.matches, backend)
        # The matched tensors that each layer reads, and the layers that read each of those.
        self.operands: dict[Match, list[Match]] = {match: [] for match in matches}
        self.readers: dict[Match, list[Match]] = {match: [] for match in matches}
        for name in filter(self.matches.__contains__, self.other.by_name):
            _, known = self.other.above(name, self.matches.__contains__)
            for operand in filter(None, map(self.matches.get, known)):
                self.operands[self.matches[name]].append(operand)
                self.readers[operand].append(self.matches[name])
        self.copies = Counter(match.source for match in matches)
        self.unsaturated = None
        if saturates(other.arithmetic):
            model = Interpreter(other.graph, backend, without_saturation(other.arithmetic))
            self.unsaturated = Segments(model, self.matches, backend)


def _judged_tensors(graph: Graph) -> list[Value]:
    """The outputs; but the logits in place of a final softmax, which hides errors."""
    judged = []
    for value in graph.outputs:
        if value.producer is not None and isinstance(value.producer.op, Softmax):
            value = value.producer.inputs[0]
        if is_real(value.type):
            judged.append(value)
    return judged


class Probe:
    """A bench with one sample on it. `traced` is the other model's own trace of that sample."""

    def __init__(self, bench: Bench, feeds: Sequence[Tensors], traced: Tensors) -> None:
        self._bench = bench
        self.traced = traced
        self._shapes = {name: array.shape for name, array in traced.items()}
        self._truth = bench.reference.run(feeds[0])
        self._rounded = {
            name: to_stored(match.tensor.type, self.expected(match))
            for name, match in bench.matches.items()
        }
        self._actual = bench.other.run(feeds[1], self._rounded)
        self._unsaturated = self._actual
        if bench.unsaturated is not None:
            self._unsaturated = bench.unsaturated.run(feeds[1], self._rounded)

    def expected(self, match: Match) -> np.ndarray:
        """What the tensor would hold if nothing were rounded."""
        return match.from_source(self._real_truth(match.source), self._shapes[match.tensor.name])

    def errors(self, match: Match) -> dict[Part, np.ndarray]:
        """In real values, and in the other model's layout and scaling."""
        name, kind, source = match.tensor.name, match.tensor.type, match.source
        operands = {each.source.name: self._as_source(each) for each in self._bench.operands[match]}
        result = self._bench.reference.derive(source.name, self._truth, operands)
        ideal = match.from_source(to_real(source.type, result), self._shapes[name])
        actual = to_real(kind, self._actual[name])
        if energy(actual - ideal) <= _FLOAT_NOISE * energy(ideal) and not np.isnan(actual).any():
            return dict.fromkeys(Part, np.zeros_like(ideal))
        clipped, unsaturated = clip(kind, ideal), to_real(kind, self._unsaturated[name])
        return {
            Part.OWN: actual - ideal,
            Part.CLIPPING: clipped - ideal,
            Part.ROUNDING: to_real(kind, to_stored(kind, ideal)) - clipped,
            Part.INNER: unsaturated - clipped,
            Part.SATURATION: actual - unsaturated,
        }

    def signals(self) -> dict[str, float]:
        """The energy of each tensor that `noises` may name."""
        values = (*self._bench.judged, *self._bench.outputs)
        return {value.name: energy(self._real_truth(value)) for value in values}

    def noises(self, match: Match, error: np.ndarray) -> dict[str, float]:
        """The energy of the error at each output, when the reference makes this one error."""
        if not error.any():
            return {}
        source = match.source
        truth = self._real_truth(source)
        error = match.to_source(np.where(np.isfinite(error), error, 0), truth.shape)
        changed = {source.name: to_stored(source.type, truth + error)}
        reference, readers = self._bench.reference, self._bench.readers[match]
        if readers and self._bench.copies[source] > 1:
            # Only its readers see this copy's error: a residual connection may read another copy.
            names = [reader.source.name for reader in readers]
            changed = {name: reference.derive(name, self._truth, changed) for name in names}
        altered = reference.rerun(self._truth, changed)
        # A final softmax lies beyond the judged tensors.
        reached = [value for value in self._bench.judged if value.name in altered]
        reached = reached or [value for value in self._bench.outputs if value.name in altered]
        return {value.name: self._noise(value, altered[value.name]) for value in reached}

    def _noise(self, value: Value, altered: np.ndarray) -> float:
        expected, actual = self._real_truth(value), to_real(value.type, altered)
        if actual.shape != expected.shape:
            return energy(expected)
        if np.isnan(actual).sum() > np.isnan(expected).sum():
            return math.inf
        return energy(actual - expected)

    def _real_truth(self, value: Value) -> np.ndarray:
        return to_real(value.type, self._truth[value.name])

    def _as_source(self, match: Match) -> np.ndarray:
        """The rounded tensor, as the reference holds it."""
        real = to_real(match.tensor.type, self._rounded[match.tensor.name])
        shape = self._truth[match.source.name].shape
        return to_stored(match.source.type, match.to_source(real, shape))
