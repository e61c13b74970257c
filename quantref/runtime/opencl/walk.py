"""The `Walk` of walk.cl: strides of up to three operands over one index space."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from quantref.graph import TensorType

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


def walk(
    dims: Sequence[int], strides: Sequence[Sequence[int]], firsts: Sequence[int] | None = None
) -> Walk:
    """`strides` has each operand's, for every axis. Axes merge where all operands allow it."""
    lengths: list[int] = []
    merged: list[np.ndarray] = []
    for length, steps in zip(reversed(dims), np.array(strides, np.int64).T[::-1], strict=True):
        if merged and (steps == merged[-1] * lengths[-1]).all():
            lengths[-1] *= length
        elif length > 1:
            lengths.append(length)
            merged.append(steps)
    starts = np.array(firsts or [0] * len(strides))
    return Walk(tuple(lengths or [1]), np.array(merged or [np.ones_like(starts)]), starts)


def dense_strides(dims: Sequence[int]) -> list[int]:
    return [math.prod(dims[axis + 1 :]) for axis in range(len(dims))]


def broadcast_strides(dims: Sequence[int], rank: int) -> list[int]:
    padded = (1,) * (rank - len(dims)) + tuple(dims)
    return [step * (length > 1) for length, step in zip(padded, dense_strides(padded), strict=True)]


def broadcasting(y: TensorType, *operands: TensorType) -> Walk:
    return walk(y.dims, [broadcast_strides(kind.dims, y.rank) for kind in operands])
