"""Running a graph over many samples: in this process, or in chunks on an executor."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from quantref.analysis.progress import Progress
from quantref.arithmetic import get_arithmetic, quantize
from quantref.formats.samples import Feeds
from quantref.graph import Graph
from quantref.runtime import Interpreter
from quantref.runtime.backend import Backend, open_backend
from quantref.runtime.resources import checked_threads

Outputs = dict[str, np.ndarray]
Result = TypeVar("Result")

# Chunks are the same with and without an executor, so that float sums are too.
CHUNK_SAMPLES = 32
MAX_PENDING_CHUNKS = 16


def suited(feeds: Feeds, graph: Graph) -> Feeds:
    """A float model's feeds, quantized where this version of it takes integers."""
    rounding = get_arithmetic(None, graph.format).default.quantizing
    return {
        value.name: feeds[value.name]
        if value.type.quant is None
        else quantize(feeds[value.name], value.type.quant, rounding)
        for value in graph.inputs
    }


@dataclass(frozen=True)
class Workers:
    """Where graphs run, and who hears of it: `progress(stage, done, total)`."""

    backend: str = "cpu"
    device: int | str | None = None
    threads: int | None = None
    executor: Executor | None = None
    progress: Progress | None = None
    shared: Backend | None = None

    def sharing_weights(self) -> "Workers":
        """Workers that pack each constant once, and keep that for as long as they live."""
        threads = checked_threads(self.threads)
        return replace(self, shared=open_backend(self.backend, threads, self.device))

    def report(self, stage: str, done: int, total: int | None) -> None:
        if self.progress is not None:
            self.progress(stage, done, total)

    def interpreter(self, graph: Graph) -> Interpreter:
        backend = self.shared or self.backend
        return Interpreter(graph, backend, threads=self.threads, device=self.device)

    def reduce_chunks(
        self,
        stage: str,
        graphs: list[Graph],
        feeds: Iterable[Feeds],
        reduce: Callable[[Iterator[tuple[Outputs, ...]]], Result],
    ) -> Iterator[Result]:
        """`reduce` of the graphs' outputs for each chunk of samples, in order."""
        total = len(feeds) if isinstance(feeds, Sized) else None
        self.report(stage, 0, total)
        if self.executor is not None:
            yield from self._submit(self.executor, stage, total, graphs, iter(feeds), reduce)
            return
        interpreters = [self.interpreter(graph) for graph in graphs]

        def results() -> Iterator[tuple[Outputs, ...]]:
            for done, each in enumerate(feeds, 1):
                yield tuple(one.run(suited(each, one.graph)) for one in interpreters)
                self.report(stage, done, total)

        remaining = results()
        for first in remaining:
            yield reduce(chain([first], islice(remaining, CHUNK_SAMPLES - 1)))

    def _submit(
        self,
        executor: Executor,
        stage: str,
        total: int | None,
        graphs: list[Graph],
        feeds: Iterator[Feeds],
        reduce: Callable[[Iterator[tuple[Outputs, ...]]], Result],
    ) -> Iterator[Result]:
        # The executor supplies the parallelism, so each task takes one thread unless told.
        remote = Workers(self.backend, self.device, self.threads or 1)
        pending: deque[tuple[int, Future[Result]]] = deque()
        done = 0
        try:
            while (chunk := list(islice(feeds, CHUNK_SAMPLES))) or pending:
                if chunk:
                    task = _Task(remote, graphs, chunk)
                    pending.append((len(chunk), executor.submit(_Task.run, task, reduce)))
                if not chunk or len(pending) == MAX_PENDING_CHUNKS:
                    count, future = pending.popleft()
                    yield future.result()
                    done += count
                    self.report(stage, done, total)
        finally:
            for _, future in pending:
                future.cancel()


@dataclass(frozen=True)
class _Task:
    workers: Workers
    graphs: list[Graph]
    chunk: list[Feeds]

    def run(self, reduce: Callable[[Iterator[tuple[Outputs, ...]]], Result]) -> Result:
        [result] = self.workers.reduce_chunks("", self.graphs, self.chunk, reduce)
        return result
