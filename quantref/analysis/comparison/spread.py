"""How a tensor's values are spread, in constant memory."""

import math

import numpy as np

_BINS = 1024
_BINNED_VALUES = 1 << 15


class Spread:
    """Each channel's range, and a histogram from `-limit` to `limit` that widens as it must."""

    def __init__(self, axis: int) -> None:
        self._axis = axis
        self.lows = self.highs = np.zeros(0, np.float32)
        self.counts = np.zeros(_BINS, np.int64)
        self.limit = 0.0

    def add(self, values: np.ndarray) -> None:
        values = np.atleast_2d(np.where(np.isfinite(values), values, 0))
        others = tuple(np.delete(np.arange(values.ndim), self._axis))
        lows, highs = values.min(others, initial=0), values.max(others, initial=0)
        if self.lows.size and self.lows.size != lows.size:
            # An axis whose length varies holds no channels.
            lows, highs = lows.min(keepdims=True, initial=0), highs.max(keepdims=True, initial=0)
            self.lows, self.highs = np.array([self.low]), np.array([self.high])
        if self.lows.size:
            lows, highs = np.minimum(lows, self.lows), np.maximum(highs, self.highs)
        self.lows, self.highs = lows, highs
        self._widen(max(-self.low, self.high, 1e-30))
        flat = values.ravel()
        if flat.size > _BINNED_VALUES:
            flat = flat[np.random.default_rng(0).integers(flat.size, size=_BINNED_VALUES)]
        self.counts += np.histogram(flat.astype(np.float64), _BINS, (-self.limit, self.limit))[0]

    def _widen(self, peak: float) -> None:
        self.limit = self.limit or 2.0 ** math.ceil(math.log2(peak))
        while self.limit < peak:
            self.counts = np.pad(self.counts.reshape(-1, 2).sum(axis=1), _BINS // 4)
            self.limit *= 2

    @property
    def low(self) -> float:
        return float(self.lows.min(initial=0))

    @property
    def high(self) -> float:
        return float(self.highs.max(initial=0))

    @property
    def edges(self) -> np.ndarray:
        return np.linspace(-self.limit, self.limit, _BINS + 1)

    def bulk(self, share: float) -> float:
        """The width of the range that holds this share of the values, and zero."""
        cumulative = np.cumsum(self.counts) / max(self.counts.sum(), 1)
        first, last = np.searchsorted(cumulative, [(1 - share) / 2, (1 + share) / 2])
        return float(
            max(self.edges[min(last + 1, _BINS)], 0) - min(self.edges[min(first, _BINS)], 0)
        )

    @property
    def narrow_channel(self) -> float:
        """The lower quartile of the widths of the channels that ever leave zero."""
        widths = (self.highs - self.lows.astype(np.float64))[self.highs > self.lows]
        return float(np.quantile(widths, 0.25)) if widths.size else 0.0
