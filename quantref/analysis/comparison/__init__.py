"""Finding the layer that went wrong: float against quantized, or a model against its target."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from quantref.analysis.comparison.errors import compare_errors
from quantref.analysis.comparison.errors_report import ErrorReport
from quantref.analysis.comparison.mismatch import compare_device, compare_runs
from quantref.analysis.comparison.mismatch_report import MismatchReport
from quantref.analysis.progress import Progress
from quantref.analysis.segments import is_quantized
from quantref.errors import QuantrefError, require
from quantref.formats.files import PathLike
from quantref.formats.samples import SampleSource, replayable
from quantref.formats.samples.labels import LabelSource
from quantref.graph import Graph, Value
from quantref.runtime import Interpreter

__all__ = ["ErrorReport", "MismatchReport", "compare", "is_same_model"]

Model = Graph | Interpreter


def compare(
    reference: Model,
    other: Model | Mapping[str, Any] | PathLike,
    samples: SampleSource | None = None,
    *,
    labels: LabelSource | None = None,
    scores: str | None = None,
    layer_samples: int = 16,
    progress: Progress | None = None,
) -> ErrorReport | MismatchReport:
    """Compare two models layer by layer. Pass an Interpreter to choose arithmetic or backend.

    Two different graphs give an ErrorReport: its outputs are measured on all samples, and its
    layers on `layer_samples` of them. One graph under two interpreters gives a MismatchReport.
    So do a device's tensors as `other`: a dict, a .npz file or a folder. If they include the
    model's inputs, no samples are needed.
    """
    first = _interpreter(reference)
    if isinstance(other, Mapping | str | os.PathLike):
        require(labels is None, "labels go with two different models, not with a device's tensors")
        stored = None if samples is None else replayable(samples, first.graph)
        return compare_device(first, other, stored, progress)
    second = _interpreter(other)
    if samples is None:
        raise QuantrefError("comparing two models needs samples")
    stored = replayable(samples, first.graph)
    require(len(stored), "there are no samples")
    if is_same_model(first.graph, second.graph):
        require(labels is None, "labels go with two different models; qr.evaluate scores one")
        return compare_runs(first, second, stored, progress)
    require(
        is_quantized(second.graph) or not is_quantized(first.graph),
        "the first model is quantized and the second is not: give the float model first",
    )
    require(layer_samples >= 1, f"layer_samples must be at least 1, not {layer_samples}")
    return compare_errors(first, second, stored, labels, scores, layer_samples, progress)


def is_same_model(first: Graph, second: Graph) -> bool:
    """Whether two graphs have the same operators, names, types and constants."""

    def outline(graph: Graph) -> tuple[object, ...]:
        nodes = [(node.op, [value.name for value in node.inputs]) for node in graph.nodes]
        return nodes, [(name, value.type) for name, value in graph.values.items()]

    def content(value: Value) -> bytes | None:
        return None if value.data is None else value.data.tobytes()

    return first is second or (
        outline(first) == outline(second)
        and all(content(v) == content(second.values[name]) for name, v in first.values.items())
    )


def _interpreter(model: Model) -> Interpreter:
    return model if isinstance(model, Interpreter) else Interpreter(model)
