"""How far one tensor is from another. Each metric works in float64 and returns a float."""

import math

import numpy as np
from numpy.typing import ArrayLike

from quantref.errors import require
from quantref.ops.normalization import LogSoftmax


def _pair(expected: ArrayLike, actual: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    a, b = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    require(a.shape == b.shape, f"cannot compare shapes {list(a.shape)} and {list(b.shape)}")
    return a, b


def cosine_similarity(expected: ArrayLike, actual: ArrayLike) -> float:
    """The cosine of the angle between two tensors, which cannot see a wrong overall scale.

    It is 1 if both are all zero, and 0 if only one is.
    """
    a, b = _pair(expected, actual)
    norms = math.sqrt(np.vdot(a, a)) * math.sqrt(np.vdot(b, b))
    return float(np.clip(np.vdot(a, b) / norms, -1, 1)) if norms else float(np.array_equal(a, b))


def decibels(signal: float, noise: float) -> float:
    """The ratio of two energies. It is infinite without noise."""
    if noise == 0:
        return math.inf
    with np.errstate(all="ignore"):
        return float(10 * np.log10(np.float64(signal) / noise))


def signal_to_noise(expected: ArrayLike, actual: ArrayLike) -> float:
    """The energy of `expected` over that of the error, in decibels."""
    a, b = _pair(expected, actual)
    error = a - b
    return decibels(float(np.vdot(a, a)), float(np.vdot(error, error)))


def kl_divergence(expected_logits: ArrayLike, actual_logits: ArrayLike, axis: int = -1) -> float:
    """KL(expected || actual) in nats, between softmaxes along `axis`; the mean of all rows."""
    a, b = _pair(expected_logits, actual_logits)
    require(a.ndim > 0 and a.size > 0, "there are no logits to compare")
    log_p, log_q = map(LogSoftmax(axis).compute, (a, b))
    with np.errstate(invalid="ignore"):
        terms = np.where(log_p == -np.inf, 0, np.exp(log_p) * (log_p - log_q))
    return float(terms.sum(axis).mean())
