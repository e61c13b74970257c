"""Gathering the statistics that the quantizer needs, ahead of time."""

from concurrent.futures import Executor

from quantref.analysis.progress import Progress
from quantref.analysis.statistics import Statistics, collect, fingerprint
from quantref.analysis.workers import Workers
from quantref.formats.samples import SampleSource
from quantref.graph import Graph
from quantref.quantization.preparation import prepare


def calibrate(
    graph: Graph,
    samples: SampleSource,
    *,
    target: str | None = None,
    backend: str = "cpu",
    device: int | str | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Statistics:
    """Statistics of a float model's tensors, in one pass, for `quantize_model` to this target.

    The tensors are those left after fusion. `NAME:nhwc` is the file's NAME with channels last.
    """
    prepared = prepare(graph, target)
    workers = Workers(backend, device, threads, executor, progress)
    feeds = prepared.feeds(samples, workers)
    return collect(prepared.graph, feeds, workers, model=fingerprint(prepared.graph))
