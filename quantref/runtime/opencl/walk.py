"""The `Walk` of walk.cl: strides of up to three operands over one index space."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from quantref.runtime.lowering.strides import Axis, broadcast_strides, merged

MAX_RANK = 6
_OPERANDS = 3


@dataclass(frozen=True)
class Walk:
    """The innermost axis comes first. `strides` is [axes, operands], in elements."""

    lengths: tuple[int, ...]
    strides: np.ndarray
    firsts: np.ndarray

    @property
    def size(self) -> int:
        return math.prod(self.lengths)

    @property
    def fits(self) -> bool:
        return len(self.lengths) <= MAX_RANK

    def widened(self, factor: int, sizes: Sequence[int]) -> "Walk | None":
        """The walk over aligned units of `factor` elements, in operands of these sizes."""
        steps = (self.lengths[0], *sizes, *self.firsts, *self.strides[1:].flat)
        if (self.strides[0] != 1).any() or any(step % factor for step in steps):
            return None
        strides = np.concatenate([self.strides[:1], self.strides[1:] // factor])
        return Walk((self.lengths[0] // factor, *self.lengths[1:]), strides, self.firsts // factor)

    @property
    def struct(self) -> tuple[int, ...]:
        rank, operands = self.strides.shape
        table = np.zeros((1 + MAX_RANK, 1 + _OPERANDS), np.int64)
        table[0, : 1 + operands] = rank, *self.firsts
        table[1 : 1 + rank, : 1 + operands] = np.column_stack([self.lengths, self.strides])
        return self.size, *table.ravel().tolist()


def walk(axes: Iterable[Axis], firsts: Sequence[int] = (0, 0)) -> Walk:
    """`axes` go from the outermost, with a stride for each of the operands that `firsts` has."""
    table = np.array(merged(axes)[::-1] or [(1,) * (1 + len(firsts))], np.int64)
    return Walk(tuple(table[:, 0].tolist()), table[:, 1:], np.array(firsts))


def broadcasting(shape: Sequence[int], *operands: Sequence[int]) -> Walk:
    strides = (broadcast_strides(dims, shape) for dims in operands)
    return walk(zip(shape, *strides, strict=True), [0] * len(operands))
