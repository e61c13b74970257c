"""Hands independent runs to their plans in batches, so that each core takes whole runs."""

from collections.abc import Generator, Iterable, Iterator
from time import perf_counter
from typing import TypeVar

import numpy as np

from quantref.errors import QuantrefError
from quantref.formats.samples import Samples
from quantref.runtime.backend import Arrays, Plan

# A batch grows until it takes this long or holds this much: enough to hide the cost of starting
# it, and little enough for progress bars, Ctrl-C and flat memory.
_BATCH_SECONDS = 0.1
_BATCH_BYTES = 32 << 20
_MAX_BATCH = 1024

_Label = TypeVar("_Label")


def _next_size(seconds: float, arrays: Arrays, threads: int) -> int:
    """The size of a batch, from the time and the arrays of one run."""
    nbytes = sum(array.nbytes for array in arrays)
    fitting = min(_BATCH_SECONDS / (seconds + 1e-9), _BATCH_BYTES / (nbytes + 1), _MAX_BATCH)
    return max(1, int(fitting) // threads) * threads


def run_while_ready(
    plan: Plan, inputs: Arrays, samples: Samples, threads: int
) -> Generator[list[dict[str, np.ndarray]], None, int]:
    """Batches of outputs, while the samples are just like `inputs`. Returns their count.

    The smallest models run in less time than Python takes to look at a sample.
    """
    done, size = 0, threads
    while len(batch := samples[done : done + size].read_all()):
        start = perf_counter()
        try:
            results = plan.try_run_each(batch)
        except QuantrefError:
            break  # The general way gives the results before the fault.
        if results is None:
            break
        seconds = (perf_counter() - start) / len(batch)
        size = _next_size(seconds, [*inputs, *results[0].values()], threads)
        done += len(batch)
        yield results
    return done


def run_in_batches(
    jobs: Iterable[tuple[_Label, Plan, Arrays]], threads: int
) -> Iterator[tuple[_Label, Arrays]]:
    """Each job's label and outputs, in order. A fault comes after all the results before it."""
    size = threads
    labels: list[_Label] = []
    batch: list[Arrays] = []
    current: Plan | None = None

    def flush() -> Iterator[tuple[_Label, Arrays]]:
        nonlocal size, labels, batch
        if current is None or not batch:
            return
        done, taken, labels, batch = labels, batch, [], []
        start = perf_counter()
        try:
            results = current.run_each(taken)
        except QuantrefError:
            yield from zip(done, map(current.run, taken), strict=True)
            return
        size = _next_size((perf_counter() - start) / len(taken), [*taken[0], *results[0]], threads)
        yield from zip(done, results, strict=True)

    try:
        for label, plan, inputs in jobs:
            if plan is not current:
                yield from flush()
                current = plan
            labels.append(label)
            batch.append(inputs)
            if len(batch) >= size:
                yield from flush()
    except QuantrefError:
        yield from flush()
        raise
    yield from flush()
