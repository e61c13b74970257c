"""Samples, split by their content, so that their order and batching decide nothing."""

import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from quantref.analysis.workers import Workers
from quantref.errors import QuantrefError, require
from quantref.formats.samples import Feeds, Samples, replayable
from quantref.graph import Graph

_HELD_OUT_SHARE = 10
_MOST_HELD_OUT = 32


@dataclass(frozen=True)
class Dataset:
    """`fitting` is in the given order. `shuffled` is the same samples, for taking a fair subset."""

    everything: Samples
    fitting: Samples
    shuffled: Samples
    held_out: Samples


def as_examples(graph: Graph, batches: Iterable[Feeds], workers: Workers) -> Iterator[Feeds]:
    """One feed for each row of a free batch axis, so that batching decides nothing either."""
    leading = {value.type.shape[:1] for value in graph.inputs}
    may_split = all(dims and not isinstance(dims[0], int) for dims in leading)
    is_proven = False
    for batch in batches:
        counts = {len(array) for array in batch.values()} if may_split else set()
        if len(counts) == 1 and (count := counts.pop()) > 1:
            may_split = is_proven = is_proven or _rows_are_independent(graph, batch, workers)
            if is_proven:
                yield from (_rows(batch, slice(row, row + 1)) for row in range(count))
                continue
        yield batch


def _rows(batch: Feeds, rows: slice) -> Feeds:
    return {name: array[rows] for name, array in batch.items()}


def _rows_are_independent(graph: Graph, batch: Feeds, workers: Workers) -> bool:
    """The leading axis may be time, or the nodes of a mesh: only running it tells."""
    run = workers.interpreter(graph).run
    try:
        both, first, second = (run(_rows(batch, slice(*ends))) for ends in ((2,), (1,), (1, 2)))
        apart = {name: np.concatenate([first[name], second[name]]) for name in both}
    except (QuantrefError, ValueError):
        return False
    return all(
        array.shape == apart[name].shape and np.allclose(array, apart[name], 1e-3, 1e-4)
        for name, array in both.items()
    )


def split_samples(feeds: Iterable[Feeds], hold_out: bool, workers: Workers) -> Dataset:
    """Store the feeds, and keep a tenth of them for the final check, if there are enough."""
    digests: list[int] = []

    def digested() -> Iterator[Feeds]:
        for each in feeds:
            digest = 0
            for array in each.values():
                digest = zlib.crc32(array.ravel().view(np.uint8).data, digest)
            digests.append(digest)
            workers.report("reading samples", len(digests), None)
            yield each

    if isinstance(feeds, Samples):
        stored = feeds
        deque(digested(), maxlen=0)
    else:
        stored = replayable(digested())
    require(len(stored), "there are no samples: calibration needs at least one")
    # Copies of one sample stay together, or the check would see what was fitted.
    distinct = sorted(set(digests))
    count = min(max(len(distinct) // _HELD_OUT_SHARE, len(distinct) >= 5), _MOST_HELD_OUT)
    held = set(distinct[: count if hold_out else 0])
    fitting = [index for index, digest in enumerate(digests) if digest not in held]
    first_of = {digest: index for index, digest in enumerate(digests)}
    return Dataset(
        stored,
        stored.take(fitting),
        stored.take(sorted(fitting, key=digests.__getitem__)),
        stored.take(first_of[digest] for digest in sorted(held)),
    )
