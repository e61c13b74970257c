"""Models and samples that break quantizers. Each written file runs in its real runtime."""

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.formats.models import codec
from tests.support import digits
from tests.support.float_models import (
    decibels,
    each_target,
    graph_of,
    images,
    layers_of,
    mobile_block,
    normal,
    quantized,
    run_file,
    run_float,
    weights,
)
from tests.support.onnx_text import parse
from tests.support.ort_models import load

pytestmark = pytest.mark.filterwarnings("error")
X = ops.variable("x", (1, 16))
ROWS, UNSEEN = normal(60, 16), normal(10, 16, seed=1) * 0.8


@each_target
@pytest.mark.parametrize("per_channel", [True, False])
def test_tiny_weights_leave_room_for_an_ordinary_bias(target, per_channel):
    bias = normal(8) * 3
    graph = graph_of([X], ops.dense(X, weights(8, 16) * np.float32(1e-7), bias))
    small = quantized(graph, ROWS, target, per_channel=per_channel)
    step = np.ptp(bias) / 255
    np.testing.assert_allclose(run_file(small, UNSEEN), np.tile(bias, (10, 1)), atol=step)


@each_target
def test_an_all_zero_channel_stays_zero(target):
    first, second = weights(8, 16), weights(4, 8)
    first[3] = second[1] = 0
    graph = graph_of([X], ops.dense(ops.relu(ops.dense(X, first)), second))
    small = quantized(graph, ROWS, target)
    assert not run_file(small, UNSEEN)[:, 1].any()
    assert decibels(graph, small, UNSEEN) > 30


@each_target
@pytest.mark.parametrize("level", [0, 2.5, -1e-3])
def test_a_constant_tensor_keeps_its_value(target, level):
    flat = ops.dense(X, np.zeros((8, 16), np.float32), np.full(8, level, np.float32))
    graph = graph_of([X], ops.dense(flat, weights(4, 8), normal(4)))
    assert decibels(graph, quantized(graph, ROWS, target), UNSEEN) > 40


@each_target
def test_samples_that_are_all_alike_do(target):
    graph = mobile_block(spread=1)
    same = images(1).repeat(6, axis=0)
    assert decibels(graph, quantized(graph, same, target), same) > 30


@pytest.mark.parametrize("tool", [qr.calibrate, qr.quantize_model])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_sample_that_is_not_finite_is_named(tool, value, word):
    samples = images(10)
    samples[7, 2, 2, 1] = value
    with pytest.raises(qr.QuantrefError, match=f"sample 7: input 'x' holds {word}"):
        tool(mobile_block(), samples)


def test_a_model_that_computes_nan_names_the_tensor():
    graph = graph_of([X], ops.dense(ops.log(X, name="logarithm"), weights(4, 16)))
    with pytest.raises(qr.QuantrefError, match="NaN or infinity in 'logarithm'"):
        quantized(graph, ROWS)


@each_target
@pytest.mark.parametrize("masking", ["add", "select"])
def test_a_huge_attention_mask(target, masking):
    x, keep = ops.variable("x", (1, 6, 16)), ops.variable("keep", (1, 1, 6))
    query, key, value = (ops.dense(x, weights(16, 16, seed=seed) / 2) for seed in range(3))
    scores, huge = ops.matmul(query, key, transpose_b=True), np.float32(-3e38)
    if masking == "add":
        scores = ops.add(scores, ops.multiply(ops.subtract(np.float32(1), keep), huge))
    else:
        scores = ops.select(ops.greater(keep, np.float32(0.5)), scores, huge)
    graph = graph_of([x, keep], ops.dense(ops.matmul(ops.softmax(scores), value), weights(4, 16)))
    samples = [
        {"x": normal(1, 6, 16, seed=seed), "keep": np.float32(np.arange(6) <= seed % 6)}
        for seed in range(48)
    ]
    assert decibels(graph, quantized(graph, samples[:40], target), samples[40:]) > 24


@each_target
def test_a_causal_mask_of_minus_infinity(target):
    x = ops.variable("x", (1, 6, 16))
    mask = np.triu(np.full((6, 6), -np.inf, np.float32), 1)
    scores = ops.add(ops.matmul(ops.dense(x, weights(16, 16) / 4), x, transpose_b=True), mask)
    graph = graph_of([x], ops.dense(ops.matmul(ops.softmax(scores), x), weights(4, 16)))
    samples = normal(48, 6, 16)
    assert decibels(graph, quantized(graph, samples[:40], target), samples[40:]) > 24


@each_target
def test_two_layers_share_weights_and_bias(target):
    """Their inputs differ in scale, so the bias needs two sets of codes, and the weights one."""
    w, bias = ops.constant(weights(16, 16) * 4), ops.constant(normal(16) * 4)
    graph = graph_of([X], ops.dense(ops.relu(ops.dense(X, w, bias)), w, bias))
    small = quantized(graph, ROWS, target)
    first, second = layers_of(small)
    stored = [
        w if w.data is not None else w.producer.inputs[0]
        for w in (first.inputs[1], second.inputs[1])
    ]
    assert stored[0] is stored[1]
    assert decibels(graph, small, UNSEEN) > 30


def test_an_opset_11_model_gets_per_channel_weights():
    text = """main (float[1, 3, 8, 8] x) => (float[1, 4, 1, 1] y) {
        a = Conv(x, w, b)
        c = Clip(a, low, high)
        d = Softmax <axis = 1> (c)
        e = Add(c, d)
        y = ReduceMean <axes = [2, 3]> (e)
    }"""
    w = weights(4, 3, 3, 3) * np.float32([1, 0.1, 2, 0.5])[:, None, None, None]
    graph = load(parse(text, 11, w=w, b=normal(4), low=np.float32(0), high=np.float32(6)))
    small = quantized(graph, images(40))
    [layer] = layers_of(small)
    assert layer.inputs[1].type.quant.scale.shape == (4,)
    assert decibels(graph, small, images(8, seed=1)) > 30


@each_target
@pytest.mark.parametrize("io", ["float32", "int8"])
def test_a_detection_head_keeps_its_scores(target, io):
    boxes = ops.multiply(ops.sigmoid(ops.dense(X, weights(4, 16) * 3)), np.float32(640))
    scores = ops.sigmoid(ops.dense(X, weights(6, 16)))
    graph = graph_of([X], ops.concatenate([boxes, scores], axis=1))
    errors = np.abs(
        run_file(quantized(graph, ROWS, target, io=io), UNSEEN) - run_float(graph, UNSEEN)
    )
    assert errors[:, 4:].max() < 0.02
    assert errors[:, :4].max() < 20


@pytest.mark.parametrize("model", ["onnx", "tflite", "QDQ", "QOperator"])
def test_a_quantized_model_is_refused(model):
    data = digits.by_onnxruntime(model) if model[0] == "Q" else digits.ours(model)
    with pytest.raises(qr.QuantrefError, match="already quantized"):
        qr.quantize_model(digits.read(data), digits.images(5))


@pytest.mark.parametrize("tool", [qr.calibrate, qr.quantize_model])
@pytest.mark.parametrize("samples", [[], iter([]), np.zeros((0, 8, 8, 3), np.float32), None])
def test_no_samples(tool, samples):
    with pytest.raises(qr.QuantrefError, match="samples"):
        tool(mobile_block(), samples)


@each_target
def test_one_sample_does_and_says_that_nothing_was_held_out(target):
    report = qr.quantize_with_report(mobile_block(), images(1), target=target)
    assert "also fitted to" in str(report)
    assert decibels(mobile_block(), report.graph, images(1)) > 25


@each_target
def test_a_model_without_layers(target):
    graph = graph_of([X], ops.tanh(ops.add(X, normal(16))))
    assert decibels(graph, quantized(graph, ROWS, target), UNSEEN) > 30


def test_the_float_model_is_left_as_it_was():
    before = codec("onnx").write(mobile_block("silu"))
    quantized(mobile_block("silu"), images(20))
    assert codec("onnx").write(mobile_block("silu")) == before
