"""Statistics of a graph's tensors. They stream, and partial results add up."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from quantref.analysis.workers import Outputs, Workers
from quantref.errors import require
from quantref.formats.arrays import read_arrays
from quantref.formats.files import PathLike, atomic_writer, reading
from quantref.formats.samples import Feeds
from quantref.graph import Graph, Value, make_node
from quantref.ops.statistics import BINS, Summarize

FILE_VERSION = 1
AVERAGE_DECAY = 0.95
MAX_CHANNELS = 16384


@dataclass(frozen=True, eq=False)
class TensorStatistics:
    """What the runs showed of one tensor. Its channels lie along the last axis, or it has just one.

    `lows` and `highs` are [2, channels]: the extreme of all runs, and then the most extreme run
    that differs from it, if any does. `counts` is the histogram that `Summarize` defines.
    `recent` holds the sums of each run's minimum, maximum and weight, with older runs decayed.
    """

    lows: np.ndarray
    highs: np.ndarray
    squares: np.ndarray
    rows: int
    counts: np.ndarray | None = None
    recent: np.ndarray | None = None
    # No range needs to reach past these. They come from `clipped`, and are not stored.
    bounds: tuple[float, float] = (-np.inf, np.inf)

    @property
    def low(self) -> np.ndarray:
        return self.lows[0]

    @property
    def high(self) -> np.ndarray:
        return self.highs[0]

    @property
    def range(self) -> tuple[float, float]:
        if not self.rows:
            return 0.0, 0.0
        return float(self.low.min()), float(self.high.max())

    @property
    def power(self) -> np.ndarray:
        """The mean square of each channel."""
        return self.squares / max(self.rows, 1)

    def merge(self, later: TensorStatistics, later_runs: int) -> TensorStatistics:
        require(self.low.shape == later.low.shape, "the statistics differ in their channels")
        counts = recent = None
        if self.counts is not None and later.counts is not None:
            counts = self.counts + later.counts
        if self.recent is not None and later.recent is not None:
            recent = self.recent * AVERAGE_DECAY**later_runs + later.recent
        lows = -_two_highest(-np.concatenate([self.lows, later.lows]))
        highs = _two_highest(np.concatenate([self.highs, later.highs]))
        squares = self.squares + later.squares
        return TensorStatistics(lows, highs, squares, self.rows + later.rows, counts, recent)

    def clipped(self, low: float, high: float) -> TensorStatistics:
        """With the extremes held to these bounds."""
        lows, highs = np.clip([self.lows, self.highs], low, high)
        least, most = np.clip(self.bounds, low, high).tolist()
        return replace(self, lows=lows, highs=highs, bounds=(least, most))

    def scaled(self, factors: np.ndarray | float) -> TensorStatistics:
        """For the tensor times positive factors. The histogram does not carry over."""
        squares = self.squares * np.square(factors)
        return TensorStatistics(self.lows * factors, self.highs * factors, squares, self.rows)


def _two_highest(rows: np.ndarray) -> np.ndarray:
    first = rows.max(0)
    second = np.where(rows < first, rows, -np.inf).max(0)
    return np.array([first, np.where(second > -np.inf, second, first)])


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """What `count` runs showed of each float tensor. `model` is a digest of the graph that ran."""

    model: str
    count: int
    tensors: Mapping[str, TensorStatistics]

    def merge(self, later: Statistics) -> Statistics:
        """The statistics of both sets of samples. Only the moving average minds their order."""
        is_same = self.model == later.model and self.tensors.keys() == later.tensors.keys()
        require(is_same, "statistics of different models cannot be merged")
        merged = {
            name: tensor.merge(later.tensors[name], later.count)
            for name, tensor in self.tensors.items()
        }
        return Statistics(self.model, self.count + later.count, merged)

    def save(self, path: PathLike) -> None:
        """Write a .npz file: a JSON header, and each field's arrays end to end."""
        tensors = self.tensors.values()
        header = {
            "version": FILE_VERSION,
            "model": self.model,
            "count": self.count,
            "tensors": [[name, len(t.low), t.rows] for name, t in self.tensors.items()],
        }
        arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
        for field in ("lows", "highs", "squares", "counts", "recent"):
            arrays[field] = np.hstack([getattr(tensor, field) for tensor in tensors])
        with atomic_writer(path) as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: PathLike) -> Statistics:
        stored = read_arrays(path)
        with reading(path, "statistics"):
            require(isinstance(stored, dict) and "header" in stored, "calibrate did not write it")
            assert isinstance(stored, dict)
            header = json.loads(np.asarray(stored["header"]).tobytes())
            require(header["version"] == FILE_VERSION, f"it is not of version {FILE_VERSION}")
            tensors = dict(_stored_tensors(header["tensors"], stored))
            require(0 < header["count"] < 2**63, "its count of samples is out of range")
            return cls(str(header["model"]), int(header["count"]), tensors)

    def __repr__(self) -> str:
        return f"<Statistics of {len(self.tensors)} tensors over {self.count} samples>"


def _stored_tensors(
    entries: list[Any], stored: Mapping[str, Any]
) -> Iterator[tuple[str, TensorStatistics]]:
    channels = np.array([entry[1] for entry in entries], np.int64)
    require(np.all((channels > 0) & (channels <= MAX_CHANNELS)), "a count of channels is wrong")
    fields = np.vstack([stored[field] for field in ("lows", "highs", "squares")], dtype=np.float64)
    moments = np.hsplit(fields.reshape(5, channels.sum()), channels.cumsum())
    counts = np.asarray(stored["counts"], np.int64).reshape(len(entries), BINS)
    recent = np.asarray(stored["recent"], np.float64).reshape(len(entries), 3)
    require(counts.min() >= 0, "a histogram has a negative count")
    for i, (name, _, rows) in enumerate(entries):
        lows, highs, [squares] = np.split(moments[i], [2, 4])
        require(0 <= rows < 2**63 and not np.any(squares < 0), f"'{name}' has a negative sum")
        yield str(name), TensorStatistics(lows, highs, squares, rows, counts[i], recent[i])


def fingerprint(graph: Graph) -> str:
    digest = hashlib.sha256(str(graph).encode(errors="surrogatepass"))
    for value in graph.values.values():
        if value.data is not None:
            digest.update(value.data.tobytes())
    return digest.hexdigest()


def collect(
    graph: Graph,
    feeds: Iterable[Feeds],
    workers: Workers,
    *,
    names: Iterable[str] | None = None,
    histograms: bool = True,
    stage: str = "calibrating",
    model: str = "",
) -> Statistics:
    """Run the graph on every feed, and summarize its float32 activations, or only those named.

    Statistics that will be kept need the graph's `fingerprint` as their `model`.
    """
    wanted = graph.values if names is None else set(names)
    values = [v for v in graph.activations if v.type.dtype == np.float32 and v.name in wanted]
    require(values, "the model has no float32 tensors to calibrate")
    summaries = [make_node(Summarize(_channels(v), histograms), [v]) for v in values]
    probed = graph.replace(outputs=[output for node in summaries for output in node.outputs])
    reduce = partial(_reduce_chunk, model, [value.name for value in values])
    total = None
    with np.errstate(invalid="ignore"):
        for part in workers.reduce_chunks(stage, [probed], feeds, reduce):
            total = part if total is None else total.merge(part)
    require(total is not None, "there are no samples: calibration needs at least one")
    assert total is not None
    return total


def _channels(value: Value) -> int:
    last = value.type.shape[-1] if value.type.rank else 1
    return last if isinstance(last, int) and 0 < last <= MAX_CHANNELS else 1


def _reduce_chunk(model: str, names: list[str], runs: Iterator[tuple[Outputs, ...]]) -> Statistics:
    """The channels of all tensors lie end to end, so that each NumPy call serves them all."""
    moments = []
    counts: Any = None
    for (outputs,) in runs:
        arrays = list(outputs.values())
        moments.append(np.concatenate(arrays[::2], axis=1))
        if counts is None:
            counts = np.zeros((len(names), len(arrays[1])), np.int64)
        counts += np.concatenate(arrays[1::2]).reshape(counts.shape)
    edges = np.cumsum([0, *(array.shape[1] for array in arrays[::2])])
    lows, highs, squares = np.array(moments).swapaxes(0, 1)
    recent = _recent_ranges(
        np.minimum.reduceat(lows, edges[:-1], 1), np.maximum.reduceat(highs, edges[:-1], 1)
    )
    fields = np.vstack([-_two_highest(-lows), _two_highest(highs), squares.sum(0, np.float64)])
    tensors = {}
    for i, name in enumerate(names):
        own = fields[:, edges[i] : edges[i + 1]]
        rows = int(counts[i].sum()) // own.shape[1]
        histogram = counts[i] if counts.shape[1] == BINS else None
        tensors[name] = TensorStatistics(own[:2], own[2:4], own[4], rows, histogram, recent[i])
    return Statistics(model, len(moments), tensors)


def _recent_ranges(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """From [runs, tensors] to each tensor's `recent`. A run that left it empty does not count."""
    weights = AVERAGE_DECAY ** np.arange(len(lows))[::-1, None]
    terms = np.stack([lows, highs, np.ones(lows.shape)]) * weights
    return terms.sum(1, where=lows <= highs).T
