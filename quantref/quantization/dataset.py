"""Samples, split by their content, so that their order decides nothing."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from quantref.analysis.workers import Workers
from quantref.errors import require
from quantref.formats.samples import Feeds, Samples, replayable

_HELD_OUT_SHARE = 10
_MOST_HELD_OUT = 32


@dataclass(frozen=True)
class Dataset:
    """`fitting` is in the given order. `shuffled` is the same samples, for taking a fair subset."""

    everything: Samples
    fitting: Samples
    shuffled: Samples
    held_out: Samples


def split_samples(feeds: Iterable[Feeds], hold_out: bool, workers: Workers) -> Dataset:
    """Spool the feeds, and keep a tenth of them for the final check, if there are enough."""
    digests: list[int] = []

    def digested() -> Iterator[Feeds]:
        for each in feeds:
            digest = 0
            for array in each.values():
                digest = zlib.crc32(array.ravel().view(np.uint8).data, digest)
            digests.append(digest)
            workers.report("reading samples", len(digests), None)
            yield each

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
