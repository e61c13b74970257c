"""Measuring a quantized model's outputs against the float model's."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from quantref.analysis.accuracy import class_count
from quantref.analysis.metrics import decibels
from quantref.analysis.text import printable
from quantref.analysis.workers import Outputs, Workers
from quantref.arithmetic import QuantParams, dequantize
from quantref.formats.models import codec
from quantref.formats.samples import Samples
from quantref.graph import Graph

# Below this, a tenth of the output's energy is error.
_COLLAPSED_DECIBELS = 10.0
# Probabilities swing widely on a close call, so a classifier that mostly agrees has not collapsed.
_SOUND_AGREEMENT = 0.85
_COLLAPSED_AGREEMENT = 0.5
_ENOUGH_ROWS = 8


@dataclass(frozen=True)
class OutputCheck:
    """`agreement` is the share of `rows` with the same top class, for an output of class scores."""

    name: str
    signal: float
    noise: float
    agreement: float | None
    rows: int

    @property
    def decibels(self) -> float:
        return decibels(self.signal, self.noise)

    @property
    def collapsed(self) -> bool:
        if self.agreement is not None and self.rows >= _ENOUGH_ROWS:
            if self.agreement >= _SOUND_AGREEMENT and self.decibels > 0:
                return False
            if self.agreement < _COLLAPSED_AGREEMENT:
                return True
        return not self.decibels >= _COLLAPSED_DECIBELS

    def __str__(self) -> str:
        text = f"{printable(self.name)}: signal-to-noise ratio {self.decibels:.1f} dB"
        return text if self.agreement is None else f"{text}, same top class {self.agreement:.0%}"


def as_written(graph: Graph) -> Graph:
    """The graph that saving and loading gives."""
    assert graph.format is not None
    file_format = codec(graph.format)
    origin = graph.metadata.get("tflite") if graph.format == "tflite" else None
    options = {} if origin is None else {"signature": origin.signature}
    return file_format.read(file_format.write(graph), Path(), **options)


def check_outputs(
    reference: Graph, candidate: Graph, feeds: Samples, workers: Workers, stage: str = "checking"
) -> list[OutputCheck]:
    """One result for each float output. `feeds` suit the reference."""
    outputs = {
        value.name: (twin.type.quant, class_count(value) if value.type.rank <= 2 else None)
        for value, twin in zip(reference.outputs, candidate.outputs, strict=True)
        if value.type.dtype.kind == "f"
    }
    chunks = workers.reduce_chunks(stage, [reference, candidate], feeds, partial(_sums, outputs))
    totals = np.sum(list(chunks), axis=0)
    return [
        OutputCheck(name, signal, noise, agreed / rows if rows else None, int(rows))
        for name, (signal, noise, agreed, rows) in zip(outputs, totals.tolist(), strict=True)
    ]


def _sums(
    outputs: dict[str, tuple[QuantParams | None, int | None]], runs: Iterator[tuple[Outputs, ...]]
) -> np.ndarray:
    totals = np.zeros((len(outputs), 4))
    for reference, candidate in runs:
        for total, (name, (params, classes)) in zip(totals, outputs.items(), strict=True):
            expected, actual = reference[name].astype(np.float64), candidate[name]
            actual = actual if params is None else dequantize(actual, params)
            # A detector may find a different number of objects, which leaves nothing to pair up.
            if actual.shape != expected.shape:
                continue
            total[:2] += noise_and_signal(expected, actual)[::-1]
            if classes is not None:
                same = np.equal(*(a.reshape(-1, classes).argmax(1) for a in (expected, actual)))
                total[2:] += same.sum(), len(same)
    return totals


def noise_and_signal(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """The sums of the squared errors and of the squared values, where `expected` is finite."""

    def sums(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
        return np.array([np.einsum("i,i", x, x) for x in (expected - actual, expected)], np.float64)

    with np.errstate(all="ignore"):
        quick = sums(expected.ravel(), actual.ravel())
        # Squares of float32 can overflow, or vanish.
        if np.isfinite(quick).all() and quick[1] > 1e-10:
            return quick
        is_finite = np.isfinite(expected)
        return sums(expected[is_finite].astype(np.float64), actual[is_finite])
