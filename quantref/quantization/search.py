"""Raising the fewest layers to a higher precision, until the model scores well enough."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from quantref.analysis.accuracy import Scorer, scored_output
from quantref.analysis.workers import Outputs, Workers
from quantref.errors import require
from quantref.formats.samples import Samples
from quantref.graph import Graph
from quantref.quantization.check import as_written
from quantref.quantization.options import Options
from quantref.quantization.recipe import Recipe
from quantref.quantization.sensitivity import Unit, rank_units

Metric = Callable[[Graph], float]

STAGE = "trying precisions"


@dataclass(frozen=True)
class Trial:
    graph: Graph
    raised: tuple[Unit, ...]
    score: float


@dataclass(frozen=True)
class Search:
    best: Trial
    float_score: float
    is_met: bool
    is_out_of_time: bool


def top1_metric(feeds: Samples, labels: np.ndarray, workers: Workers) -> Metric:
    def metric(graph: Graph) -> float:
        output = scored_output(graph)
        scorer = Scorer(output, labels)
        for chunk in workers.reduce_chunks("scoring", [graph], feeds, _gathered):
            for outputs in chunk:
                scorer.add(outputs)
        return scorer.result().top1

    return metric


def _gathered(runs: Iterator[tuple[Outputs, ...]]) -> list[Outputs]:
    return [outputs for (outputs,) in runs]


def search_precisions(
    recipe: Recipe,
    reference: Graph,
    metric: Metric,
    feeds: Samples,
    options: Options,
    workers: Workers,
) -> Search:
    """Raise ever more of the most harmful layers until the score holds, then take some back."""
    float_score = float(metric(reference))
    require(math.isfinite(float_score), f"the metric gives {float_score} for the float model")
    trials = _Trials(recipe, metric, float_score, options, workers)
    if not trials.passes(()) and options.max_drop is not None:
        halfway = (time.monotonic() + trials.deadline) / 2
        ranked = rank_units(recipe, feeds, workers, halfway)
        try:
            _narrow_down(ranked, trials)
        except TimeoutError:
            return Search(trials.best, float_score, trials.is_met(trials.best), True)
    return Search(trials.best, float_score, trials.is_met(trials.best), False)


def _narrow_down(ranked: Sequence[Unit], trials: "_Trials") -> None:
    failing, passing = 0, 1
    while not trials.passes(ranked[:passing]):
        if passing >= len(ranked):
            return
        failing, passing = passing, min(2 * passing, len(ranked))
    while passing - failing > 1:
        middle = (failing + passing) // 2
        failing, passing = (
            (failing, middle) if trials.passes(ranked[:middle]) else (middle, passing)
        )
    # The last of them is needed, or the shorter list would have passed.
    kept = list(ranked[:passing])
    for unit in reversed(kept[:-1]):
        fewer = [each for each in kept if each != unit]
        kept = fewer if trials.passes(fewer) else kept


class _Trials:
    """Each trial is fitted afresh and scored as written, so any of them can be the result."""

    best: Trial

    def __init__(
        self, recipe: Recipe, metric: Metric, float_score: float, options: Options, workers: Workers
    ) -> None:
        self._recipe = recipe
        self._metric = metric
        self._precision = options.raise_to
        self._workers = workers
        # The margin keeps 0.98 from missing 0.99 - 0.01.
        self._goal = (
            float_score - (math.inf if options.max_drop is None else options.max_drop) - 1e-12
        )
        self._count = 0
        self._seconds_each = 0.0
        self.deadline = time.monotonic() + options.time_budget

    def is_met(self, trial: Trial) -> bool:
        return trial.score >= self._goal

    def passes(self, raised: Sequence[Unit]) -> bool:
        start = time.monotonic()
        if self._count and start + self._seconds_each > self.deadline:
            raise TimeoutError
        names = {name for unit in raised for name in unit.members} - self._recipe.overrides.keys()
        graph = self._recipe.quantize(self._recipe.blueprint(dict.fromkeys(names, self._precision)))
        score = float(self._metric(as_written(graph)))
        trial = Trial(graph, tuple(raised), -math.inf if math.isnan(score) else score)
        self.best = max(self.best, trial, key=self._merit) if self._count else trial
        self._count += 1
        self._seconds_each = time.monotonic() - start
        self._workers.report(STAGE, self._count, None)
        return self.is_met(trial)

    def _merit(self, trial: Trial) -> tuple[float, ...]:
        return (1, -len(trial.raised), trial.score) if self.is_met(trial) else (0, trial.score)
