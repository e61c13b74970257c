"""A classifier's accuracy on labelled samples."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from quantref.analysis.text import counted
from quantref.errors import QuantrefError, require
from quantref.formats.samples import SampleSource, load_labels, replayable
from quantref.formats.samples.labels import LabelSource
from quantref.graph import Graph, Value
from quantref.runtime import Interpreter

# The smallest models run in microseconds, so their outputs are scored many at a time.
_WAITING_SCORES = 1 << 16


@dataclass(frozen=True)
class Accuracy:
    """The shares of `count` examples whose label has the highest score, or one of the top five."""

    count: int
    top1: float
    top5: float
    note: str = ""

    def __str__(self) -> str:
        text = f"top-1 {self.top1:.2%}, top-5 {self.top5:.2%} on {counted(self.count, 'example')}"
        return f"{text} ({self.note})" if self.note else text


def scored_output(graph: Graph, name: str | None = None) -> Value:
    """The output that holds class scores."""
    names = [value.name for value in graph.outputs]
    require(
        name in names or (name is None and len(names) == 1),
        f"name the output that holds the class scores (--scores): one of {names}",
    )
    return graph.values[name or names[0]]


def class_count(output: Value) -> int | None:
    lengths = [dim for dim in output.type.shape[1:] or output.type.shape if dim != 1]
    return lengths[0] if len(lengths) == 1 and isinstance(lengths[0], int) else None


class Scorer:
    """Counts right answers as outputs arrive. Of equal scores the first wins, as in argmax."""

    def __init__(self, output: Value, labels: np.ndarray) -> None:
        classes = class_count(output)
        if classes is None:
            raise QuantrefError(f"labels need an output with a score for each class, not {output}")
        highest = labels.max(initial=0)
        require(highest < classes, f"a label is {highest}, but the model has {classes} classes")
        self._name = output.name
        self._classes = classes
        self._labels = labels
        self._waiting: list[np.ndarray] = []
        self._count = self._scored = self._top1 = self._top5 = self._one_above = 0

    def add(self, outputs: Mapping[str, np.ndarray]) -> None:
        scores = outputs[self._name]
        self._waiting.append(scores)
        self._count += scores.size // self._classes
        if self._count > len(self._labels):
            raise QuantrefError(f"there are more examples than the {len(self._labels)} labels")
        if (self._count - self._scored) * self._classes > _WAITING_SCORES:
            self._score()

    def _score(self) -> None:
        scores = np.concatenate(self._waiting, axis=None).reshape(-1, self._classes)
        labels = self._labels[self._scored : self._count, None]
        self._waiting, self._scored = [], self._count
        # NaN scores are never right.
        is_sound = np.all(scores == scores, axis=1)
        scores, labels = scores[is_sound], labels[is_sound]
        own = np.take_along_axis(scores, labels, 1)
        is_ahead = (scores > own) | ((scores == own) & (np.arange(self._classes) < labels))
        places = is_ahead.sum(axis=1)
        self._top1 += int(np.count_nonzero(places == 0))
        self._top5 += int(np.count_nonzero(places < 5))
        self._one_above += int(np.count_nonzero(scores.argmax(1, keepdims=True) == labels + 1))

    def result(self) -> Accuracy:
        if self._waiting:
            self._score()
        count = self._count
        require(count, "there are no samples")
        require(count == len(self._labels), f"{len(self._labels)} labels for {count} examples")
        note = ""
        if self._one_above > max(2 * self._top1, count / 4):
            note = (
                f"{self._one_above / count:.2%} with 1 added to each label: "
                "if class 0 is a background class, use --label-offset 1"
            )
        return Accuracy(count, self._top1 / count, self._top5 / count, note)


def evaluate(
    model: Graph | Interpreter,
    samples: SampleSource,
    labels: LabelSource,
    *,
    scores: str | None = None,
) -> Accuracy:
    """A classifier's accuracy. `scores` names the output to judge, if there are several."""
    interpreter = model if isinstance(model, Interpreter) else Interpreter(model)
    output = scored_output(interpreter.graph, scores)
    stored = replayable(samples, interpreter.graph)
    scorer = Scorer(output, load_labels(labels, stored.files, class_count(output)))
    for outputs in interpreter.run_many(stored):
        scorer.add(outputs)
    return scorer.result()
