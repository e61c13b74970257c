"""`quantize_model`: from a user's arguments to the recipe, and from its result to a report."""

import warnings
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from quantref.analysis.accuracy import class_count, scored_output
from quantref.analysis.progress import Progress
from quantref.analysis.statistics import Statistics, fingerprint
from quantref.analysis.text import counted
from quantref.analysis.workers import Workers
from quantref.errors import require
from quantref.formats.files import PathLike
from quantref.formats.samples import Samples, SampleSource, load_labels, replayable
from quantref.formats.samples.labels import LabelSource
from quantref.graph import Graph
from quantref.ops.movement import Concatenate
from quantref.quantization.builder import Blueprint
from quantref.quantization.check import as_written, check_outputs
from quantref.quantization.dataset import split_samples
from quantref.quantization.layers import is_real
from quantref.quantization.options import FLOAT, Options
from quantref.quantization.preparation import Prepared, prepare
from quantref.quantization.recipe import Recipe
from quantref.quantization.report import QuantizationWarning, Report, listed
from quantref.quantization.search import Metric, Search, search_precisions, top1_metric
from quantref.quantization.sensitivity import rank_by_growth

_CULPRITS = 5


def quantize_model(graph: Graph, samples: SampleSource | None = None, **keywords: Any) -> Graph:
    """A quantized copy of a float model. It takes the keywords of `quantize_with_report`.

    A `QuantizationWarning` says if the result has collapsed, or misses `max_drop`.
    """
    report = quantize_with_report(graph, samples, **keywords)
    for problem in report.problems:
        warnings.warn(problem, QuantizationWarning, stacklevel=2)
    return report.graph


def quantize_with_report(
    graph: Graph,
    samples: SampleSource | None = None,
    *,
    statistics: Statistics | PathLike | None = None,
    validation: SampleSource | None = None,
    labels: LabelSource | None = None,
    metric: Metric | None = None,
    backend: str = "cpu",
    device: int | str | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    **choices: Any,
) -> Report:
    """Quantize a float model, and measure the result. `choices` are the fields of `Options`.

    The check runs on `validation`, or else on a tenth of `samples`, which nothing is fitted to.
    `labels` belong to `validation` if there is one, and otherwise to `samples`. `metric` scores a
    graph, higher being better; `max_drop` needs one or the other.
    """
    options = Options.from_keywords(choices)
    require(labels is None or metric is None, "give labels or a metric, not both")
    is_scored = labels is not None or metric is not None
    require(is_scored or options.max_drop is None, "max_drop needs labels, or a metric")
    require(
        samples is not None or statistics is not None or options.is_weight_only,
        "there are no samples: give samples, or statistics from calibrate",
    )
    has_samples = samples is not None or validation is not None
    require(has_samples or not is_scored, "labels and metrics need samples, or validation samples")
    workers = Workers(backend, device, threads, executor, progress)
    prepared = prepare(graph, options.target)
    statistics = _matching(statistics, prepared)

    data = None
    if samples is not None:
        data = split_samples(prepared.stored_feeds(samples, workers), validation is None, workers)
    if validation is not None:
        checked = scored = replayable(prepared.stored_feeds(validation, workers))
        require(len(checked), "there are no validation samples")
    elif data is not None:
        checked, scored = data.held_out or data.shuffled, data.everything
    else:
        checked = scored = replayable([])
    if labels is not None:
        source = samples if validation is None else validation
        metric = top1_metric(scored, _labels(labels, source, prepared.graph), workers)

    recipe = Recipe(prepared, options, data, statistics, workers)
    blueprint = recipe.blueprint({})
    notes = (
        *_skipped_steps(options, prepared.graph, samples),
        *_placement_notes(blueprint, recipe),
    )
    if prepared.is_batch_fixed:
        notes += ("The batch size is fixed at 1, because TFLite cannot leave this model's free.",)
    if metric is None:
        report = Report(recipe.quantize(blueprint), notes=notes)
    else:
        search = search_precisions(recipe, prepared.graph, metric, checked, options, workers)
        report = _searched(search, options, notes)
    held_out = validation is not None or bool(data and data.held_out)
    return _checked(replace(report, held_out=held_out), prepared.graph, recipe, checked)


def _matching(statistics: Statistics | PathLike | None, prepared: Prepared) -> Statistics | None:
    if statistics is None:
        return None
    loaded = statistics if isinstance(statistics, Statistics) else Statistics.load(statistics)
    names = {value.name for value in prepared.graph.activations if is_real(value)}
    require(
        loaded.model == fingerprint(prepared.graph) and loaded.tensors.keys() == names,
        "the statistics come from another model, or were gathered for another target: "
        f"calibrate this model with target '{prepared.target.name}'",
    )
    return loaded


def _labels(labels: LabelSource, source: SampleSource | None, graph: Graph) -> np.ndarray:
    files = source.files if isinstance(source, Samples) else []
    return load_labels(labels, files, class_count(scored_output(graph)))


def _skipped_steps(options: Options, graph: Graph, samples: SampleSource | None) -> list[str]:
    steps = {
        "weight rounding": options.compensate_rounding,
        "bias correction": options.correct_bias,
    }
    if samples is None:
        observes = options.equalize and options.observer != "minmax" and not options.is_weight_only
        steps[f"the {options.observer} observer on equalized tensors"] = observes
    skipped = ", ".join(step for step, is_chosen in steps.items() if is_chosen)
    if not skipped or (samples is not None and not graph.states):
        return []
    reason = "they need samples" if samples is None else "the model has recurrent state"
    return [f"Skipped, because {reason}: {skipped}."]


def _placement_notes(blueprint: Blueprint, recipe: Recipe) -> list[str]:
    placement = blueprint.placement
    notes = []
    joins = [
        n
        for n in blueprint.graph.nodes
        if n in placement.lopsided and isinstance(n.op, Concatenate)
    ]
    if joins and (blueprint.target.full_integer or blueprint.options.io != FLOAT):
        notes.append(
            f"{listed([node.output.name for node in joins])} and the outputs that follow stay "
            "float32: one 8-bit scale would wipe out the narrower of the joined parts."
        )
    kinds = {
        node.op.name
        for node in blueprint.graph.nodes
        if any(map(is_real, node.inputs))
        and node not in placement.reads
        and node not in placement.lopsided
        and recipe.overrides.get(node.output.name, recipe.default) != FLOAT
    }
    if kinds and blueprint.target.full_integer:
        notes.append(f"No integer kernel, so left in float32: {', '.join(sorted(kinds))}.")
    return notes


def _searched(search: Search, options: Options, notes: tuple[str, ...]) -> Report:
    raised = tuple(unit.name for unit in search.best.raised)
    if raised:
        notes += (
            f"Raised {counted(len(raised), 'layer')} to {options.raise_to}: {listed(raised)}.",
        )
    problems: tuple[str, ...] = ()
    if not search.is_met:
        drop = search.float_score - search.best.score
        cause = "the time budget ran out" if search.is_out_of_time else "no choice of layers met it"
        problems = (f"The score drops by {drop:.4g}, more than max_drop: {cause}.",)
    elif search.is_out_of_time:
        notes += ("The time budget ran out, so fewer layers might do.",)
    return Report(
        search.best.graph,
        raised=raised,
        float_score=search.float_score,
        score=search.best.score,
        notes=notes,
        problems=problems,
    )


def _checked(report: Report, reference: Graph, recipe: Recipe, feeds: Samples) -> Report:
    written, workers = as_written(report.graph), recipe.checkers
    if not feeds:
        note = "The result was not measured, because there are no samples to measure it on."
        return replace(report, notes=(*report.notes, note))
    outputs = tuple(check_outputs(reference, written, feeds, workers))
    report = replace(report, outputs=outputs, samples=len(feeds))
    if not report.collapsed:
        return report
    ranked = rank_by_growth(recipe.graph, report.graph, feeds, workers)
    culprits = tuple(unit.name for unit in ranked[:_CULPRITS])
    worst = "; ".join(str(output) for output in outputs if output.collapsed)
    problem = (
        f"The quantized model has COLLAPSED ({worst}). The error grows most in "
        f"{listed(culprits)}: raise those with overrides, or use max_drop."
    )
    return replace(report, culprits=culprits, problems=(*report.problems, problem))
