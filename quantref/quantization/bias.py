"""Bias correction: each channel keeps the mean that it has in the float model."""

from dataclasses import replace

import numpy as np

from quantref.arithmetic import dequantize
from quantref.quantization.weights import Rounded


def with_corrected_bias(
    rounded: Rounded, weights: np.ndarray, exact_mean: np.ndarray, noisy_mean: np.ndarray
) -> Rounded:
    """The means are of the float model's patches and of the integer one's: [groups, 1, features].

    So the correction covers this layer's rounding, and the drift of all layers before it.
    """
    shape = (len(exact_mean), -1, weights.shape[1])
    expected = exact_mean @ weights.reshape(shape).mT
    actual = noisy_mean @ dequantize(rounded.codes, rounded.params).reshape(shape).mT
    return replace(rounded, bias=rounded.bias + (expected - actual).ravel())
