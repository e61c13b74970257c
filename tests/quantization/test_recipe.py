"""Each step of the recipe, on a network with the trouble that it cures."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref import ops
from quantref.analysis.sources import read_sources
from quantref.analysis.workers import Workers
from quantref.quantization import Options
from quantref.quantization.dataset import split_samples
from quantref.quantization.preparation import prepare
from quantref.quantization.recipe import Recipe
from quantref.quantization.rounding import round_with_compensation
from quantref.quantization.weights import PAIR_LIMIT, WeightFormat, round_to_nearest
from tests.support import digits
from tests.support.digits import PLAIN
from tests.support.float_models import (
    decibels,
    each_target,
    graph_of,
    images,
    mobile_block,
    normal,
    quantized,
    run_file,
    run_float,
    weights,
)

each_activation = pytest.mark.parametrize("activation", ["relu", "hard_swish", "silu"])
FITTED, UNSEEN = images(60), images(12, seed=1)


def gain(graph, samples, unseen, step, target="onnx", **options):
    """The decibels that switching one step on adds."""
    off, on = (
        decibels(graph, quantized(graph, samples, target, **options | {step: state}), unseen)
        for state in (False, True)
    )
    return on - off


@each_target
@each_activation
def test_equalization_rescues_narrow_channels(activation, target):
    assert gain(mobile_block(activation), FITTED, UNSEEN, "equalize", target) > 6


@each_target
@each_activation
def test_equalization_keeps_the_float_function(activation, target):
    graph, workers = mobile_block(activation), Workers(threads=1)
    prepared = prepare(graph, target)
    data = split_samples(prepared.feeds(FITTED, workers), False, workers)
    equalized = Recipe(prepared, Options(), data, None, workers).graph
    assert str(equalized) != str(prepared.graph) or activation == "relu"
    np.testing.assert_allclose(run_float(equalized, UNSEEN), run_float(graph, UNSEEN), atol=2e-5)


def test_equalization_crosses_a_layer_norm():
    x = ops.variable("x", (1, 4, 16))
    scale = np.float32([60, *[1] * 15])
    y = ops.dense(ops.layer_norm(x, scale, normal(16)), weights(8, 16) / scale)
    graph = graph_of([x], y)
    assert gain(graph, normal(40, 4, 16), normal(8, 4, 16), "equalize") > 10


@each_target
def test_the_metadata_undoes_the_factors(target):
    graph = mobile_block("hard_swish")
    small = quantized(graph, FITTED, target)
    factors = read_sources(small)["expand"].factors
    codes = qr.Interpreter(small).trace(FITTED[:1])["expand"]
    restored = qr.dequantize(codes, small.values["expand"].type.quant) / factors
    expected = qr.Interpreter(graph).trace(FITTED[:1])["expand"]
    assert factors.max() > 10
    assert np.abs(restored - expected)[..., 0][expected[..., 0] > -3].max() < 0.2


def test_a_range_ends_where_its_consumer_stops_responding():
    x = ops.variable("x", (1, 16))
    graph = graph_of([x], ops.hard_swish(ops.dense(x, weights(8, 16) * 20, name="wide")))
    params = quantized(graph, normal(40, 16), "tflite", **PLAIN).values["wide"].type.quant
    assert qr.dequantize(np.int8(-128), params) == pytest.approx(-3, abs=float(params.scale))
    assert gain(graph, normal(40, 16), normal(40, 16), "consumer_ranges", "tflite", **PLAIN) > 1


def test_headroom_spares_unseen_samples_of_a_heavy_tail():
    x = ops.variable("x", (1, 64))
    graph = graph_of([x], ops.dense(ops.exp(ops.divide(x, np.float32(1.5))), weights(8, 64)))
    assert gain(graph, normal(30, 64), normal(300, 64), "headroom") > 2


def test_compensated_rounding_beats_rounding_to_nearest():
    graph = mobile_block(spread=1)
    assert gain(graph, FITTED, UNSEEN, "compensate_rounding", weights="int4") > 2


def test_bias_correction_removes_the_mean_error():
    x = ops.variable("x", (1, 32))
    graph = graph_of([x], ops.dense(x, weights(8, 32)))
    samples = normal(60, 32) + 10
    options = {"weights": "int4", "compensate_rounding": False}
    assert gain(graph, samples[:50], samples[50:], "correct_bias", **options) > 10


def test_bias_correction_ignores_errors_that_the_activation_discards():
    """A fifth of the samples drive the layer far below zero, where rounding errors are large."""
    x = ops.variable("x", (1, 32))
    graph = graph_of([x], ops.relu(ops.dense(x, np.abs(weights(8, 32)))))
    samples = normal(200, 32) + np.float32([[1], [1], [1], [1], [-100]] * 40)
    options = {"weights": "int4", "activations": "float32", "compensate_rounding": False}
    assert gain(graph, samples[:150], samples[150:], "correct_bias", **options) > 0


@settings(max_examples=30)
@given(st.integers(1, 200), st.integers(1, 3), st.booleans(), st.integers(0, 1000))
def test_neighbouring_weights_never_saturate_16_bits(features, groups, per_channel, seed):
    w, bias = (
        weights(groups * 2, features, seed=seed) + np.float32(seed % 3 - 1),
        normal(groups * 2),
    )
    form = WeightFormat("int8", per_channel, True, qr.QuantParams(0.1, 0, "uint8"), None)
    exact = normal(groups, 50, features, seed=seed) + normal(groups, 50, 1)
    fitted = round_with_compensation(w, bias, form, exact, np.round(exact, 1), True)
    for rounded in (fitted, round_to_nearest(w, bias, form)):
        codes = rounded.codes.astype(int)
        assert np.abs(codes[:, :-1:2] + codes[:, 1::2]).max(initial=0) <= PAIR_LIMIT
        assert codes.min() >= -127


def test_the_default_recipe_beats_the_plain_one_on_a_trained_model():
    unseen = np.load(digits.TEST)[:100]
    expected = run_float(digits.float_graph(), unseen)
    plain, default = (
        np.square(
            run_file(quantized(digits.float_graph(), digits.images(100), **options), unseen)
            - expected
        ).mean()
        for options in (PLAIN, {})
    )
    assert default < plain * 0.7
