"""Places tensors in one arena, reusing the space of those that are no longer needed."""

from bisect import bisect
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

ALIGNMENT = 64

_Tensor = TypeVar("_Tensor", bound=Hashable)


def plan_arena(
    uses: Sequence[Sequence[_Tensor]], sizes: Mapping[_Tensor, int]
) -> tuple[dict[_Tensor, int], int]:
    """Each tensor's offset, and the arena's size, given the tensors that each call touches."""
    last_use = {tensor: index for index, tensors in enumerate(uses) for tensor in tensors}
    offsets: dict[_Tensor, int] = {}
    arena = _Arena()
    for index, tensors in enumerate(uses):
        for tensor in tensors:
            if tensor not in offsets:
                offsets[tensor] = arena.take(_aligned(sizes[tensor]))
        for tensor in dict.fromkeys(tensors):
            if last_use[tensor] == index:
                arena.release(offsets[tensor], _aligned(sizes[tensor]))
    return offsets, arena.size


def _aligned(size: int) -> int:
    return max(1, -(-size // ALIGNMENT)) * ALIGNMENT


class _Arena:
    """First fit, which keeps small layers at the same low addresses, and so in the cache."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        for index, (start, end) in enumerate(self._gaps):
            if end - start >= size or end == self.size:
                self._gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
                self.size = max(self.size, start + size)
                return start
        self.size += size
        return self.size - size

    def release(self, start: int, size: int) -> None:
        end = start + size
        first = last = bisect(self._gaps, (start, end))
        if first > 0 and self._gaps[first - 1][1] == start:
            first -= 1
            start = self._gaps[first][0]
        if last < len(self._gaps) and self._gaps[last][0] == end:
            end = self._gaps[last][1]
            last += 1
        self._gaps[first:last] = [(start, end)]
