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
        self._count = self._top1 = self._top5 = self._one_above = 0

    def add(self, outputs: Mapping[str, np.ndarray]) -> None:
        for scores in outputs[self._name].reshape(-1, self._classes):
            if self._count >= len(self._labels):
                raise QuantrefError(f"there are more examples than the {self._count} labels")
            label = self._labels[self._count]
            best = scores.argmax()
            self._count += 1
            if scores[best] != scores[best]:
                continue  # NaN scores are never right.
            self._top1 += int(best == label)
            self._one_above += int(best == label + 1)
            ahead = np.count_nonzero(scores[:label] >= scores[label])
            self._top5 += int(ahead + np.count_nonzero(scores[label:] > scores[label]) < 5)

    def result(self) -> Accuracy:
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
