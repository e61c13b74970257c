"""One model in two places: which layer differs first, and which layers are to blame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from quantref.analysis.comparison.differences import Differences, are_equal
from quantref.analysis.comparison.explanation import Explainer, Observe, rule_change
from quantref.analysis.comparison.mismatch_report import LayerMismatch, MismatchReport
from quantref.analysis.progress import Progress, reporting
from quantref.analysis.segments import (
    Segments,
    Tensors,
    host_backend,
    main_node,
    operator_name,
    trace_from_rest,
    visible_tensors,
)
from quantref.errors import require
from quantref.formats.dumps import DeviceDump
from quantref.formats.files import PathLike
from quantref.formats.samples import Samples, feeds_for
from quantref.graph import Graph
from quantref.runtime import Interpreter


def compare_runs(
    reference: Interpreter, other: Interpreter, samples: Samples, progress: Progress | None
) -> MismatchReport:
    names = visible_tensors(reference.graph)

    def observe(stage: str) -> Iterator[tuple[Tensors, Tensors]]:
        for feeds in reporting(feeds_for(other.graph, samples), stage, len(samples), progress):
            yield feeds, trace_from_rest(other, feeds, names)

    return _report(reference, names, observe, _describe(other), [])


def compare_device(
    reference: Interpreter,
    tensors: Mapping[str, Any] | PathLike,
    samples: Samples | None,
    progress: Progress | None,
) -> MismatchReport:
    graph = reference.graph
    dump = DeviceDump(tensors, graph)

    def observe(stage: str) -> Iterator[tuple[Tensors, Tensors]]:
        reader = dump.reader()
        source = reader.inputs() if samples is None else feeds_for(graph, samples)
        for feeds in reporting(source, stage, len(samples or ()), progress):
            yield feeds, reader.next(trace_from_rest(reference, feeds, dump.names))
        reader.finish()

    return _report(reference, dump.names, observe, "the device", dump.unmatched)


def _describe(model: Interpreter) -> str:
    backend = type(model.backend).__name__.removesuffix("Backend").lower()
    return f"{model.arithmetic.name} on {backend}"


def _report(
    model: Interpreter, names: Sequence[str], observe: Observe, other: str, unmatched: list[str]
) -> MismatchReport:
    segments = Segments(model, names, host_backend(model))
    totals = {name: Differences() for name in names}
    owns = {name: Differences() for name in names}
    samples = 0
    for feeds, theirs in observe("comparing"):
        ours = trace_from_rest(model, feeds, names)
        # A layer with the right values is not to blame, whatever is shown of its inputs.
        wrong = [name for name in names if not are_equal(ours[name], theirs[name])]
        alone = segments.run(feeds, theirs) if wrong else {}
        for name in names:
            totals[name].add(samples, ours[name], theirs[name])
        for name in wrong:
            owns[name].add(samples, alone[name], theirs[name])
        samples += 1
    require(samples, "there are no samples")
    explainer = Explainer(model, names, observe)
    explanations, common = explainer.explain([name for name in names if owns[name].count])
    layers = [
        LayerMismatch(
            name=name,
            operator=operator_name(segments.by_name.get(name)),
            depth=depth,
            count=totals[name].values,
            differing=totals[name].count,
            largest=totals[name].largest,
            own_differing=owns[name].count,
            own_largest=owns[name].largest,
            example=owns[name].example or totals[name].example,
            explained_by=[arithmetic.name for arithmetic in explanations.get(name, ())],
        )
        for depth, name in enumerate(names)
    ]
    layers.sort(key=lambda layer: (not layer.own_differing, not layer.differing))
    first = layers[0].name if layers[0].differing else None
    rule = ""
    if first is not None and explanations.get(first):
        fitting = explanations[first]
        if hidden := _hidden_before(model.graph, first, names):
            first = explainer.first_difference(fitting[0], hidden) or first
        node = main_node(Segments(model, [*names, *hidden], "numpy").by_name[first])
        rule = rule_change(node, model.arithmetic, fitting)
    return MismatchReport(
        layers=layers,
        first=first,
        rule=rule,
        explained_by=[arithmetic.name for arithmetic in common],
        reference=_describe(model),
        other=other,
        samples=samples,
        unmatched=unmatched,
    )


def _hidden_before(graph: Graph, name: str, shown: Sequence[str]) -> list[str]:
    """The tensors computed before `name` that the other side does not show."""
    visible = visible_tensors(graph)
    earlier = visible[: visible.index(name)] if name in visible else []
    known = {*shown, *(value.name for value in graph.inputs)}
    return [each for each in earlier if each not in known]
