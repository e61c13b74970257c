"""Headroom: room in a range for the samples that calibration did not see.

Equalization takes every channel to the top of the range, so with many channels and few samples
most new samples would be clipped somewhere. How far they overshoot depends on the tail. For a
power law, the mean logarithm of the ratio of the two largest samples is its inverse exponent.
"""

import numpy as np

from quantref.analysis.statistics import TensorStatistics

# The best range grows about as exp(_GROWTH * tail**2), up to where rounding costs as much.
_GROWTH = 10.0
_MOST = 3.0
# Channels under this share of the range cannot reach its end.
_RELEVANT = 0.1


def with_headroom(tensor: TensorStatistics, low: float, high: float) -> tuple[float, float]:
    return low * _headroom(-tensor.lows), high * _headroom(tensor.highs)


def _headroom(peaks: np.ndarray) -> float:
    first, second = peaks[:, peaks[1] > _RELEVANT * max(peaks.max(), 0)]
    if not len(first):
        return 1.0
    tail = np.log(first / second).mean()
    return min(float(np.exp(_GROWTH * tail**2)), _MOST)
