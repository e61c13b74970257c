"""Two models' outputs, side by side over a whole data set."""

import numpy as np

from quantref.analysis.accuracy import Accuracy, Scorer, class_count, scored_output
from quantref.analysis.comparison.errors_report import OutputError
from quantref.analysis.comparison.matching import Match, arrangements
from quantref.analysis.comparison.values import Likeness, to_real
from quantref.analysis.progress import Progress, reporting
from quantref.errors import QuantrefError, require
from quantref.formats.samples import Repeated, Samples, feeds_together, load_labels
from quantref.formats.samples.labels import LabelSource
from quantref.formats.samples.naming import paired
from quantref.graph import Value
from quantref.runtime import Interpreter


class _OutputTally:
    def __init__(self, tensor: Value, source: Value) -> None:
        self.tensor, self.source = tensor, source
        self._classes = class_count(source)
        self._likeness = Likeness()
        self._rows = self._agreeing = 0

    def add(self, expected: np.ndarray, actual: np.ndarray) -> None:
        expected, actual = to_real(self.source.type, expected), to_real(self.tensor.type, actual)
        layouts = arrangements(expected.shape, actual.shape)
        if not layouts:
            raise QuantrefError(
                f"output '{self.tensor.name}' has shape {list(actual.shape)}, "
                f"but the reference's '{self.source.name}' has {list(expected.shape)}"
            )
        expected = Match(self.tensor, self.source, layouts[0]).from_source(expected, actual.shape)
        self._likeness.add(expected, actual)
        if self._classes:
            first, second = (x.reshape(-1, self._classes).argmax(1) for x in (expected, actual))
            self._rows += len(first)
            self._agreeing += int(np.count_nonzero(first == second))

    def result(self) -> OutputError:
        agreement = self._agreeing / self._rows if self._rows else None
        return OutputError(self.tensor.name, self._likeness.snr, self._likeness.cosine, agreement)


def compare_outputs(
    reference: Interpreter,
    other: Interpreter,
    samples: Samples,
    labels: LabelSource | None,
    scores: str | None,
    progress: Progress | None,
) -> tuple[list[OutputError], tuple[Accuracy, Accuracy] | None]:
    """Each output's error, and both models' accuracy if there are labels."""
    graphs = reference.graph, other.graph
    for role in ("inputs", "outputs"):
        first, second = (len(getattr(graph, role)) for graph in graphs)
        require(first == second, f"the models are not alike: they have {first} and {second} {role}")
    tallies = [_OutputTally(*pair) for pair in paired(other.graph.outputs, reference.graph.outputs)]
    scorers = []
    if labels is not None:
        scored = scored_output(reference.graph, scores)
        indices = load_labels(labels, samples.files, class_count(scored))
        twin = next(tally.tensor for tally in tallies if tally.source is scored)
        scorers = [Scorer(scored, indices), Scorer(twin, indices)]
    pairs = feeds_together(graphs, samples, finite=True)
    for pair in reporting(pairs, "comparing outputs", len(samples), progress):
        results = []
        for model, feeds in zip((reference, other), pair, strict=True):
            model.reset()
            rows = slice(1) if isinstance(feeds, Repeated) else ...
            results.append({name: array[rows] for name, array in model.run(feeds).items()})
        with np.errstate(all="ignore"):
            for tally in tallies:
                tally.add(results[0][tally.source.name], results[1][tally.tensor.name])
        for scorer, outputs in zip(scorers, results, strict=False):
            scorer.add(outputs)
    accuracy = (scorers[0].result(), scorers[1].result()) if scorers else None
    return [tally.result() for tally in tallies], accuracy
