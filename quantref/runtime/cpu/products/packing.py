"""Weights in the order that the tile loop reads them: by panel, then tap, then channel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise

import numpy as np

from quantref.runtime.cpu.products.kind import Kind
from quantref.runtime.lowering.layer import Layer, ceil_div, round_up

# Twice the filter transform of Winograd's F(2x2, 3x3), so that it is whole.
_WINOGRAD = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.float32)
_WINOGRAD_2D = np.kron(_WINOGRAD, _WINOGRAD)
# As in winograd.pxi.tp.
_LARGE_POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])

_STRETCH_BYTES = 128 << 10

# From some of a layer's filters to their [outputs, taps, weights in a tap].
ToTaps = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Panels:
    """How the output channels divide into panels of two vectors, or one."""

    lanes: int
    vectors: np.ndarray
    groups: np.ndarray
    # [panels, 2 * lanes]: the channel in each lane. Spare lanes repeat the group's last one.
    channels: np.ndarray

    def __len__(self) -> int:
        return len(self.vectors)


@lru_cache(256)
def divide_channels(outputs: int, groups: int, lanes: int, all_wide: bool = False) -> Panels:
    """A last panel that would be ragged starts earlier instead, if the channels reach that far."""
    size = outputs // groups
    starts = [(start, 2) for start in range(0, size - 2 * lanes + 1, 2 * lanes)]
    rest = size % (2 * lanes)
    if rest > lanes or (rest and all_wide):
        starts.append((max(size - 2 * lanes, 0), 2))
    elif rest:
        starts.append((max(size - lanes, 0), 1))
    first, vectors = np.tile(np.array(starts).T, groups)
    group = np.repeat(np.arange(groups), len(starts))
    within = np.minimum(first[:, None] + np.arange(2 * lanes), size - 1)
    return Panels(lanes, vectors, group, within + size * group[:, None])


@dataclass(frozen=True)
class Packed:
    """`taps` lists the taps of each panel in turn, by their number; it is None if all have all."""

    weights: np.ndarray
    tap_counts: np.ndarray
    taps: np.ndarray | None = None


def as_taps(layer: Layer, filters: np.ndarray, kind: Kind) -> np.ndarray:
    """Filters as [outputs, taps, weights in a tap], with zeros where a tap overhangs."""
    group = 4 // kind.dtype.itemsize
    if kind.is_depthwise:
        return _depthwise_taps(filters, group)
    runs = filters.reshape(len(filters), layer.runs[0] * layer.runs[1], -1)
    return _padded(runs, group).reshape(len(filters), -1, group)


def _depthwise_taps(filters: np.ndarray, group: int) -> np.ndarray:
    """A tap's elements come from `group` successive rows."""
    outputs, rows, columns, _ = filters.shape
    runs = _padded(filters.reshape(outputs, rows, columns).swapaxes(1, 2), group)
    return runs.reshape(outputs, columns, -1, group).swapaxes(1, 2).reshape(outputs, -1, group)


def _padded(runs: np.ndarray, multiple: int) -> np.ndarray:
    length = runs.shape[-1]
    if length % multiple == 0:
        return runs
    padded = np.zeros((*runs.shape[:-1], round_up(length, multiple)), runs.dtype)
    padded[..., :length] = runs
    return padded


def sliding_taps(filters: np.ndarray, kind: Kind, stride: int) -> np.ndarray:
    """The taps of the upper output row, then of the lower one, whose filters start further down."""
    size, group = filters.shape[1], kind.rows_in_tap
    skipped = stride % group
    lower = np.zeros((len(filters), skipped + size, size, 1), filters.dtype)
    lower[:, skipped:] = filters
    return np.concatenate([_depthwise_taps(each, group) for each in (filters, lower)], axis=1)


@cache
def _large_winograd() -> np.ndarray:
    """The filter transform of F(4x4, 3x3): its value at each point, over Lagrange's divisor."""
    gaps = _LARGE_POINTS[:, None] - _LARGE_POINTS + np.eye(5)
    rows = np.vstack([_LARGE_POINTS[:, None] ** [0, 1, 2] / gaps.prod(1)[:, None], [0, 0, 1]])
    return np.kron(rows, rows).astype(np.float32)


def winograd_taps(filters: np.ndarray, side: int) -> np.ndarray:
    """Transformed filters, with the taps of all points in turn. Integers grow fourfold."""
    outputs, _, _, channels = filters.shape
    flat = filters.reshape(outputs, 9, channels).astype(np.float32, copy=False)
    if filters.dtype == np.float32:
        transform = _large_winograd() if side == 4 else _WINOGRAD_2D / 4
        return (transform @ flat).reshape(outputs, -1, 1)
    return _padded((_WINOGRAD_2D @ flat).astype(np.int16), 2).reshape(outputs, -1, 2)


def byte_parts(taps: np.ndarray, saturates: bool) -> np.ndarray:
    """Into how many parts each [output, tap] must split for a byte product to be exact.

    Each weight must fit int8. Where pairs of products clamp to int16, the two weights must also
    sum to at most 128 in size, as 255 * 128 fits.
    """
    size = np.abs(taps)
    size += taps > 0
    largest = np.maximum(size[..., ::2], size[..., 1::2])
    if saturates:
        np.maximum(largest, np.abs(taps[..., ::2] + taps[..., 1::2]), out=largest)
    largest = np.maximum(largest[..., 0], largest[..., 1])
    # Each part of a pair may round up by one for both its weights.
    return np.where(largest <= 128, np.int16(1), (largest + 125) // 126)


def pack(filters: np.ndarray, to_taps: ToTaps, panels: Panels, kind: Kind) -> Packed:
    """A few panels at a time, so that no copy of all the filters is ever made."""
    count = to_taps(filters[:1]).shape[1]
    weights = aligned_array(int(panels.vectors.sum()) * panels.lanes * count)
    start = 0
    for channels in _lanes_in_use(panels, count):
        words = _as_words(to_taps(filters[channels.ravel()]), kind)
        source = words.reshape(*channels.shape, count).swapaxes(1, 2)
        weights[start : start + source.size].reshape(source.shape)[...] = source
        start += source.size
    return Packed(weights, np.full(len(panels), count))


def pack_bytes(
    filters: np.ndarray, to_taps: ToTaps, panels: Panels, kind: Kind, saturates: bool
) -> Packed:
    """A tap that needs several parts in any channel of a panel is repeated, with a share each."""
    low, high = (-64, 63) if saturates else (-128, 127)
    if low <= filters.min() and filters.max() <= high:
        return pack(filters, to_taps, panels, kind)
    count = to_taps(filters[:1]).shape[1]
    blocks, numbers, counts = [], [], []
    for channels in _lanes_in_use(panels, count):
        # As [panel, lane, tap, weight].
        taps = to_taps(filters[channels.ravel()]).reshape(*channels.shape, count, -1)
        repeats = byte_parts(taps, saturates).max(axis=1)
        panel, tap = np.divmod(np.repeat(np.arange(repeats.size), repeats.ravel()), count)
        block = _as_words(taps, kind).swapaxes(1, 2)[panel, tap]
        [split] = np.nonzero(repeats[panel, tap] > 1)
        shares = repeats[panel[split], tap[split]][:, None, None]
        # floor((w + i) / n) sums to w over i = 0..n-1, and n rows in a row meet every i once.
        turn = (split[:, None, None] % shares).astype(np.int16)
        block[split] = _as_words((taps[panel[split], :, tap[split]] + turn) // shares, kind)
        blocks.append(block.ravel())
        numbers.append(tap.astype(np.int32))
        counts.append(repeats.sum(axis=1))
    weights = np.concatenate(blocks, out=aligned_array(sum(map(len, blocks))))
    tap_counts = np.concatenate(counts)
    return Packed(
        weights, tap_counts, np.concatenate(numbers) if tap_counts.max() > count else None
    )


def _as_words(taps: np.ndarray, kind: Kind) -> np.ndarray:
    return np.ascontiguousarray(taps, kind.dtype).view(np.int32)[..., 0]


def _lanes_in_use(panels: Panels, taps: int) -> list[np.ndarray]:
    """The channels of each stretch of equally wide panels, few enough to copy within the cache."""
    step = ceil_div(_STRETCH_BYTES, 8 * panels.lanes * taps)
    changes = (np.flatnonzero(np.diff(panels.vectors)) + 1).tolist()
    edges = sorted({*range(0, len(panels), step), *changes, len(panels)})
    return [
        panels.channels[first:last, : panels.vectors[first] * panels.lanes]
        for first, last in pairwise(edges)
    ]


def aligned_array(count: int) -> np.ndarray:
    """int32 elements that start on a cache line, so that no vector straddles two."""
    spacious = np.empty(count + 16, np.int32)
    start = -spacious.ctypes.data % 64 // 4
    return spacious[start : start + count]


def taps_per_run(layer: Layer, kind: Kind) -> int:
    rows, columns = layer.runs
    return ceil_div(layer.depth // (rows * columns) * kind.dtype.itemsize, 4)
