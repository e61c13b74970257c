"""Hands independent runs to their plans in batches, so that each core takes whole runs."""

from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import TypeVar

from quantref.runtime.backend import Arrays, Plan

# A batch grows until it takes this long or holds this much: enough to hide the cost of starting
# it, and little enough for progress bars, Ctrl-C and flat memory.
_BATCH_SECONDS = 0.1
_BATCH_BYTES = 32 << 20
_MAX_BATCH = 1024

_Label = TypeVar("_Label")


def run_in_batches(
    jobs: Iterable[tuple[_Label, Plan, Arrays]], threads: int
) -> Iterator[tuple[_Label, Arrays]]:
    """Each job's label and outputs, in order."""
    size = threads
    labels: list[_Label] = []
    batch: list[Arrays] = []
    current: Plan | None = None

    def flush() -> Iterator[tuple[_Label, Arrays]]:
        nonlocal size, labels, batch
        if current is None or not batch:
            return
        start = perf_counter()
        results = current.run_each(batch)
        seconds = (perf_counter() - start) / len(batch)
        nbytes = sum(array.nbytes for array in (*batch[0], *results[0]))
        fitting = min(_BATCH_SECONDS / (seconds + 1e-9), _BATCH_BYTES / (nbytes + 1), _MAX_BATCH)
        size = max(1, int(fitting) // threads) * threads
        done, labels, batch = labels, [], []
        yield from zip(done, results, strict=True)

    for label, plan, inputs in jobs:
        if plan is not current:
            yield from flush()
            current = plan
        labels.append(label)
        batch.append(inputs)
        if len(batch) >= size:
            yield from flush()
    yield from flush()
