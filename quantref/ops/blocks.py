"""Moving blocks of pixels between the spatial axes and the channels or the batch."""

import math
from typing import Any, Literal

import numpy as np

from quantref.errors import require
from quantref.graph import Dim, TensorType
from quantref.ops.declaration import operator
from quantref.ops.movement import Movement, moved
from quantref.ops.padding import Pad, check_fill
from quantref.ops.window import Pair


def _divided(dim: Dim, parts: int) -> Any:
    require(not isinstance(dim, int) or dim % parts == 0, f"{dim} is not a multiple of {parts}")
    return dim // parts


@operator
class DepthToSpace(Movement):
    """Channels become blocks of pixels.

    A channel's index counts (row, column, depth) in order "dcr", (depth, row, column) in "crd".
    """

    block: int
    order: Literal["dcr", "crd"] = "dcr"

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank == 4 and self.block > 0, "the input needs rank 4, and a positive block")
        batch, height, width, channels = x.shape
        depth = _divided(channels, self.block**2)
        return moved(x, (batch, height * self.block, width * self.block, depth))

    def compute(self, x: np.ndarray) -> np.ndarray:
        batch, height, width, channels = x.shape
        block, depth = self.block, channels // self.block**2
        if self.order == "dcr":
            blocks = x.reshape(batch, height, width, block, block, depth)
        else:
            blocks = np.moveaxis(x.reshape(batch, height, width, depth, block, block), 3, 5)
        return blocks.swapaxes(2, 3).reshape(batch, height * block, width * block, depth)


@operator
class SpaceToDepth(Movement):
    """Blocks of pixels become channels, counted as (row, column, depth)."""

    block: int

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank == 4 and self.block > 0, "the input needs rank 4, and a positive block")
        size = (_divided(dim, self.block) for dim in x.shape[1:3])
        return moved(x, (x.shape[0], *size, x.shape[3] * self.block**2))

    def compute(self, x: np.ndarray) -> np.ndarray:
        batch, height, width, depth = x.shape
        block = self.block
        blocks = x.reshape(batch, height // block, block, width // block, block, depth)
        return blocks.swapaxes(2, 3).reshape(
            batch, height // block, width // block, depth * block**2
        )


def _check_blocks(x: TensorType, block: tuple[int, ...], edges: tuple[Pair, ...]) -> None:
    require(0 < len(block) < x.rank, "the block needs one size for each spatial axis")
    require(len(edges) == len(block), "give one pair of amounts for each size of the block")
    require(min(block) > 0 and min(map(min, edges)) >= 0, "sizes and amounts cannot be negative")


@operator
class SpaceToBatch(Movement):
    """Pad the axes after the batch, then make a batch of each position within a block."""

    block: tuple[int, ...]
    pads: tuple[Pair, ...]

    def _pad(self, rank: int) -> Pad:
        return Pad(((0, 0), *self.pads, *[(0, 0)] * (rank - 1 - len(self.pads))))

    def infer(self, x: TensorType, fill: TensorType | None = None) -> TensorType:
        _check_blocks(x, self.block, self.pads)
        check_fill(x, fill)
        batch, *dims = self._pad(x.rank).infer(x, fill).shape
        size = map(_divided, dims, self.block)
        return moved(x, (batch * math.prod(self.block), *size, *dims[len(self.block) :]))

    def compute(self, x: np.ndarray, fill: np.ndarray | None = None) -> np.ndarray:
        padded = self._pad(x.ndim).compute(x, fill)
        starts = np.ndindex(*self.block)
        return np.concatenate([padded[_every_block(start, self.block)] for start in starts])


@operator
class BatchToSpace(Movement):
    """The inverse of SpaceToBatch: interleave batches, then crop."""

    block: tuple[int, ...]
    crops: tuple[Pair, ...]

    def _crop(self, rank: int) -> Pad:
        crops = [(-before, -after) for before, after in self.crops]
        return Pad(((0, 0), *crops, *[(0, 0)] * (rank - 1 - len(crops))), "edge")

    def _interleaved(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        size = (dim * block for dim, block in zip(shape[1:], self.block, strict=False))
        return _divided(shape[0], math.prod(self.block)), *size, *shape[1 + len(self.block) :]

    def infer(self, x: TensorType) -> TensorType:
        _check_blocks(x, self.block, self.crops)
        return self._crop(x.rank).infer(moved(x, self._interleaved(x.shape)))

    def compute(self, x: np.ndarray) -> np.ndarray:
        whole = np.empty(self._interleaved(x.shape), x.dtype)
        parts = np.split(x, math.prod(self.block))
        for start, part in zip(np.ndindex(*self.block), parts, strict=True):
            whole[_every_block(start, self.block)] = part
        return self._crop(x.ndim).compute(whole)


def _every_block(start: tuple[int, ...], block: tuple[int, ...]) -> tuple[slice, ...]:
    """The index of one position in every block."""
    return slice(None), *(
        slice(first, None, step) for first, step in zip(start, block, strict=True)
    )
