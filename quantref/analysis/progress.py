"""How long work reports its progress."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

# Called with the name of a stage, the work done, and its total if that is known.
Progress = Callable[[str, int, int | None], None]


def reporting(items: Iterable[T], stage: str, total: int, progress: Progress | None) -> Iterator[T]:
    """`items`, with a call to `progress` as each is finished with."""
    for done, item in enumerate(items, 1):
        yield item
        if progress is not None:
            progress(stage, done, max(done, total))
