"""Observers: each chooses a tensor's range from its statistics."""

from collections.abc import Callable

import numpy as np

from quantref.analysis.statistics import TensorStatistics
from quantref.ops.statistics import BINS_PER_SIGN, bin_edges

Range = tuple[float, float]

# No observer keeps less than this share of a side's extent.
_NARROWEST = 2.0**-8
_CANDIDATES = 129
# Clipping errors share a sign and a place, so they add up where rounding errors average out.
_CLIPPING_WEIGHT = 8.0


def choose_range(
    tensor: TensorStatistics, observer: str, levels: int = 256, percentile: float = 99.99
) -> Range:
    """A range that includes zero, and lies within the extremes otherwise."""
    low, high = min(tensor.range[0], 0.0), max(tensor.range[1], 0.0)
    if tensor.counts is None and observer in NEED_HISTOGRAMS:
        return low, high
    chosen_low, chosen_high = OBSERVERS[observer](tensor, levels, percentile)
    chosen = min(max(chosen_low, low), 0.0), max(min(chosen_high, high), 0.0)
    return chosen if chosen[0] < chosen[1] else (low, high)


class _Side:
    """The histogram of the magnitudes of one sign, with those past `extent` counted at it."""

    def __init__(self, counts: np.ndarray, extent: float) -> None:
        self.extent = max(extent, 0.0)
        self.edges = np.minimum(bin_edges(), self.extent)
        self.edges[-1] = self.extent
        self.counts = counts.astype(np.float64)
        self.centers = (self.edges[:-1] + self.edges[1:]) / 2
        # The first bin holds the zeros, which every range represents exactly.
        self.nonzero = np.concatenate([[0], self.counts[1:]])

    def candidates(self) -> np.ndarray:
        return self.extent * np.geomspace(1, _NARROWEST, _CANDIDATES if self.extent else 1)

    def clipping(self, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each limit: the squared error of clipping there, and how many values lie inside."""
        first = np.searchsorted(self.centers, limits, side="right")
        count, total, squares = (
            np.append(np.cumsum((self.nonzero * self.centers**power)[::-1])[::-1], 0)[first]
            for power in range(3)
        )
        return squares - 2 * limits * total + limits**2 * count, self.nonzero.sum() - count

    def limit_leaving(self, outside: float) -> float:
        """The smallest edge with at most `outside` values beyond it."""
        beyond = np.append(np.cumsum(self.counts[::-1])[::-1], 0)
        return float(self.edges[np.argmax(beyond <= outside)])

    def rebinned(self, edges: np.ndarray) -> np.ndarray:
        below = np.append(0, np.cumsum(self.nonzero))
        return np.diff(np.interp(edges, self.edges, below))


def _sides(tensor: TensorStatistics) -> tuple[_Side, _Side]:
    assert tensor.counts is not None
    low, high = tensor.range
    return _Side(tensor.counts[BINS_PER_SIGN:], -low), _Side(tensor.counts[:BINS_PER_SIGN], high)


def _min_max(tensor: TensorStatistics, levels: int, percentile: float) -> Range:
    return tensor.range


def _moving_average(tensor: TensorStatistics, levels: int, percentile: float) -> Range:
    if tensor.recent is None or not tensor.recent[2]:
        return tensor.range
    low, high, weight = tensor.recent
    return float(low / weight), float(high / weight)


def _percentile(tensor: TensorStatistics, levels: int, percentile: float) -> Range:
    negative, positive = _sides(tensor)
    outside = (negative.counts.sum() + positive.counts.sum()) * (1 - percentile / 100)
    return -negative.limit_leaving(outside), positive.limit_leaving(outside)


def _squared_error(tensor: TensorStatistics, levels: int, percentile: float) -> Range:
    negative, positive = _sides(tensor)
    lows, highs = negative.candidates(), positive.candidates()
    low_error, low_inside = negative.clipping(lows)
    high_error, high_inside = positive.clipping(highs)
    steps = np.add.outer(lows, highs) / (levels - 1)
    rounding = np.add.outer(low_inside, high_inside) * steps**2 / 12
    errors = rounding + _CLIPPING_WEIGHT * np.add.outer(low_error, high_error)
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return -float(lows[low]), float(highs[high])


def _entropy(tensor: TensorStatistics, levels: int, percentile: float) -> Range:
    """The limit on magnitudes whose quantized histogram diverges least from the clipped one."""
    from scipy.special import rel_entr

    sides = _sides(tensor)
    extent = max(side.extent for side in sides)
    if levels > 256 or not any(side.nonzero.any() for side in sides):
        return tensor.range
    cells = levels // sum(side.extent > 0 for side in sides)
    total = sum(side.nonzero.sum() for side in sides)

    def divergence(limit: float) -> float:
        edges = np.linspace(0, limit, cells * 16 + 1)
        inside = np.add(*(side.rebinned(edges) for side in sides)).reshape(cells, 16)
        filled = inside > 0
        spread = filled * inside.sum(1, keepdims=True) / np.maximum(filled.sum(1, keepdims=True), 1)
        inside[-1, -1] += max(total - inside.sum(), 0)
        spread += total * 1e-12
        return float(rel_entr(inside / inside.sum(), spread / spread.sum()).sum())

    limit = min(extent * np.geomspace(1, 1 / 16, 65), key=divergence)
    return -float(limit), float(limit)


OBSERVERS: dict[str, Callable[[TensorStatistics, int, float], Range]] = {
    "minmax": _min_max,
    "average": _moving_average,
    "percentile": _percentile,
    "entropy": _entropy,
    "mse": _squared_error,
}
NEED_HISTOGRAMS = ("percentile", "entropy", "mse")
