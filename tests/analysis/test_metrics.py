"""The metrics of two arrays, on values worked out by hand."""

import math

import numpy as np
import pytest

import quantref as qr
from quantref import metrics


def test_cosine_similarity_is_blind_to_scale():
    assert metrics.cosine_similarity([1, 0], [5, 5]) == pytest.approx(math.sqrt(0.5))
    assert metrics.cosine_similarity([0, 0], [0, 0]) == 1
    assert metrics.cosine_similarity([0, 0], [0, 1]) == 0


def test_signal_to_noise_does_not_wrap_codes():
    assert metrics.signal_to_noise(np.uint8([100]), np.uint8([101])) == pytest.approx(40)
    assert metrics.signal_to_noise([1], [1]) == math.inf


def test_kl_divergence_is_the_mean_over_rows_of_logits():
    expected, actual = [[0, -math.inf], [1, 2]], [[0, 0], [11, 12]]
    assert metrics.kl_divergence(expected, actual) == pytest.approx(math.log(2) / 2)


def test_shapes_never_broadcast():
    with pytest.raises(qr.QuantrefError, match="cannot compare shapes"):
        metrics.signal_to_noise(np.ones((2, 1)), np.ones(2))
