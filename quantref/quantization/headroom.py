"""Headroom: room in a range for the samples that calibration did not see.

Equalization takes every channel to the top of the range, so with many channels and few samples
most new samples would be clipped somewhere. How far they overshoot depends on the tail. For a
power law, the mean logarithm of the ratio of the two largest samples is its inverse exponent.
"""

import math

import numpy as np

from quantref.analysis.statistics import TensorStatistics

# Fitted to the ranges with the least error on unseen samples; see docs/quantization.md.
_GROWTH = 50.0
_MOST = 3.0
_TAIL_OF_EQUAL_DOUBT = 0.2
_LEAST_DOUBT = 0.1
# Channels under this share of the range cannot reach its end.
_RELEVANT = 0.1


def with_headroom(tensor: TensorStatistics, low: float, high: float) -> tuple[float, float]:
    """A wider range: more so for a heavy tail, and for few values of each channel."""
    growth = _GROWTH / math.log(tensor.rows + math.e)
    below, above = (min(growth * _tail(each) ** 2, math.log(_MOST)) for each in _peaks(tensor))
    return low * math.exp(below), high * math.exp(above)


def likely_peaks(tensor: TensorStatistics) -> np.ndarray:
    """The magnitudes to expect of each sign and channel, as [2, channels].

    The heavier the tail, the less a channel's own peak says, and the more the median one counts.
    """
    peaks = _peaks(tensor)
    doubts = [[_LEAST_DOUBT + (_tail(each) / _TAIL_OF_EQUAL_DOUBT) ** 2] for each in peaks]
    return peaks[:, 0] + doubts * np.median(peaks[:, 0], axis=1, keepdims=True)


def _peaks(tensor: TensorStatistics) -> np.ndarray:
    return np.maximum([-tensor.lows, tensor.highs], 0)


def _tail(peaks: np.ndarray) -> float:
    first, second = peaks[:, peaks[1] > _RELEVANT * peaks.max()]
    return float(np.log(first / second).mean()) if len(first) else 0.0
