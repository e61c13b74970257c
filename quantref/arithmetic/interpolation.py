"""TFLite's 16-bit functions: short tables, read with linear interpolation."""

from collections.abc import Callable
from functools import cache

import numpy as np

from quantref.arithmetic.dtypes import saturate
from quantref.arithmetic.rescale import round_away

_INTERVALS = 512


def sample_function(
    function: Callable[[np.ndarray], np.ndarray],
    x_scale: np.floating,
    x_zero_point: int,
    y_scale: np.floating,
) -> np.ndarray:
    """513 int16 samples that span the int16 codes, computed in the precision of the scales."""
    first, last = (x_scale * (code - x_zero_point) for code in (-32768, 32767))
    step = (last - first) / _INTERVALS
    to_codes = 65536 / (y_scale * 32767 + y_scale * 32768)
    points = first + np.arange(_INTERVALS + 1, dtype=x_scale.dtype) * step
    values = function(points) * to_codes
    starts = round_away(values[:-1])
    # Each sample moves by half of the error that interpolation would make at the next midpoint.
    midpoints = round_away(function(points[:-1] + step / 2) * to_codes)
    errors = round_away((values[1:] + starts) / 2) - midpoints
    end = round_away(function(np.array([last])) * to_codes)
    moved = starts - round_away(np.nan_to_num(errors) / 2)
    return saturate(np.append(moved, end), np.dtype(np.int16))


def interpolate(samples: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The value at each int16 code, between the two samples around it."""
    index = 256 + (codes >> 7)
    # The slope and the result wrap at 16 bits, as in the runtimes.
    slope = samples[index + 1] - samples[index]
    return (samples[index] + ((slope * (codes & 127) + 64) >> 7)).astype(np.int16).astype(np.int64)


@cache
def _sigmoid_samples() -> np.ndarray:
    """`sigmoid(i / 24)` in 16 bits, each moved by half the error at the next midpoint."""
    dense = 65536 / (1 + np.exp(-np.arange(511) / 48))
    starts, middles, ends = dense[:-2:2], dense[1::2], dense[2::2]
    return np.append(np.rint(starts + (middles - (starts + ends) / 2) / 2), 65535).astype(np.int64)


def _sigmoid_of_magnitude(values: np.ndarray, fraction_bits: int, limit: int) -> np.ndarray:
    samples = _sigmoid_samples()
    whole, fraction = np.divmod(np.abs(values), 1 << fraction_bits)
    index = np.minimum(whole, 254)
    between = (samples[index] << fraction_bits) + fraction * (samples[index + 1] - samples[index])
    return np.where(whole > 254, limit, between)


def sigmoid_q15(values: np.ndarray) -> np.ndarray:
    """The sigmoid of `values / (3 * 4096)`, in Q0.15."""
    upper = _sigmoid_of_magnitude(values, 9, 0x7FFF << 10)
    return (np.where(values >= 0, upper, 2**25 - 1 - upper) + 2**9) >> 10


def tanh_q15(values: np.ndarray) -> np.ndarray:
    """The tanh of `values / (3 * 4096)` in Q0.15, as `2 * sigmoid(2 * x) - 1`."""
    magnitude = _sigmoid_of_magnitude(values, 8, 0xFFFF << 8) - 2**23
    return (np.where(values >= 0, magnitude, -1 - magnitude) + 2**7) >> 8
