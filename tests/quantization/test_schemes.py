"""Schemes, overrides and each target's rules, in the real runtimes."""

from collections import Counter

import numpy as np
import onnx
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
    weights,
)
from tests.support.onnx_text import parse
from tests.support.ort_models import load, needs_saturation, session
from tests.support.runtimes import LiteRT, run_litert, run_micro
from tests.support.shared import shared_path

FITTED, UNSEEN = images(40), images(8, seed=1) * 0.8
BLOCK = mobile_block("hard_swish", spread=4)


def stored_weights(layer):
    value = layer.inputs[1]
    return value if value.data is not None else value.producer.inputs[0]


def optimized_operators(graph, folder):
    model = onnx.load_from_string(codec("onnx").write(graph))
    session(model, "default", folder / "optimized.onnx")
    return Counter(node.op_type for node in onnx.load(folder / "optimized.onnx").graph.node)


@each_target
@pytest.mark.parametrize(
    ("options", "activations", "weight_type", "least"),
    [
        ({"activations": "int8"}, "int8", "int8", 26),
        ({"activations": "uint8", "weights": "uint8"}, "uint8", "uint8", 24),
        ({"activations": "int8", "symmetric": True}, "int8", "int8", 22),
        ({"activations": "int8", "per_channel": False}, "int8", "int8", 24),
        ({"activations": "int8", "weights": "int4"}, "int8", "int4", 14),
        ({"activations": "int16"}, "int16", "int8", 36),
        ({"activations": "float32"}, "float32", "int8", 34),
        ({"activations": "float32", "weights": "int4"}, "float32", "int4", 14),
    ],
)
def test_scheme(target, options, activations, weight_type, least):
    small = quantized(BLOCK, FITTED, target, **options)
    assert len(layers_of(small)) == 4
    for layer in layers_of(small):
        x, w = layer.inputs[0].type, stored_weights(layer).type
        assert (x.dtype.name, w.dtype.name) == (activations, weight_type)
        assert options.get("per_channel", True) or w.quant.axis is None
        assert not options.get("symmetric") or x.quant.zero_point == 0
    assert decibels(BLOCK, small, UNSEEN) > least


@each_target
def test_weights_alone_need_no_samples(target):
    assert decibels(BLOCK, quantized(BLOCK, None, target, activations="float32"), UNSEEN) > 34


@each_target
@pytest.mark.parametrize("io", ["float32", "int8", "uint8"])
def test_inputs_and_outputs_take_the_chosen_type(target, io):
    small = quantized(BLOCK, FITTED, target, io=io)
    ends = [(value.name, value.type.dtype.name) for value in (*small.inputs, *small.outputs)]
    assert ends == [("x", io), ("y", io)]
    assert decibels(BLOCK, small, UNSEEN) > 26


@each_target
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"depthwise": "float32"}, {1: "float32"}),
        ({"ex*": "int16"}, {0: "int16", 2: "int16"}),
        ({"DEPTHWISE_CONV_2D": "int16"}, {1: "int16"}),
        ({"Conv": "float32", "expand": "int8"}, {1: "float32", 2: "float32", 3: "float32"}),
    ],
)
def test_overrides(target, overrides, expected):
    small = quantized(BLOCK, FITTED, target, activations="int8", overrides=overrides)
    types = [layer.inputs[0].type.dtype.name for layer in layers_of(small)]
    assert types == [expected.get(index, "int8") for index in range(4)]
    assert decibels(BLOCK, small, UNSEEN) > 26


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": {"depthwize": "float32"}}, "did you mean 'depthwise'"),
        ({"overrides": {"expand": "int3"}}, "must be one of"),
        ({"observer": "best"}, "observer must be one of"),
        ({"equalise": False}, "unknown options"),
        ({"target": "tflite", "weights": "uint8"}, "only with uint8 activations"),
        ({"max_drop": 0.01}, "needs labels"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(qr.QuantrefError, match=message):
        qr.quantize_model(BLOCK, FITTED[:5], **options)


@pytest.mark.parametrize("activation", ["relu", "hard_swish", "silu"])
def test_onnxruntime_computes_every_layer_in_integers(activation, tmp_path):
    operators = optimized_operators(quantized(mobile_block(activation), FITTED), tmp_path)
    assert operators["QLinearConv"] == 4
    assert (operators["QuantizeLinear"], operators["DequantizeLinear"]) == (1, 1)


def test_onnxruntime_leaves_a_float_layer_in_float(tmp_path):
    small = quantized(digits.float_graph(), digits.images(20), overrides={"relu_2": "float32"})
    operators = optimized_operators(small, tmp_path)
    assert operators["Conv"] + operators["FusedConv"] == 1


@needs_saturation
@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (16, 1), (6, 2), (8, 8)])
def test_a_processor_without_vnni_gives_the_same_bytes(channels, groups, fits):
    """Large inputs meet weights of one sign: the worst case for 16-bit sums of two products."""
    x = ops.variable("x", (1, 6, 6, channels))
    y = ops.conv2d(x, 3 + weights(8, 3, 3, channels // groups) * 9, groups=groups, padding="same")
    graph = graph_of([x], ops.dense(ops.reshape(y, (1, 288)), 1 + weights(5, 288)))
    samples = 10 - np.abs(normal(20, 6, 6, channels))
    small = quantized(graph, samples, compensate_rounding=fits)
    np.testing.assert_array_equal(
        run_file(small, samples[:1], "onnxruntime-avx2"),
        run_file(small, samples[:1], "onnxruntime"),
    )


@pytest.mark.parametrize("activation", ["relu", "hard_swish", "silu"])
def test_tflite_files_are_full_integer_and_follow_the_rules(activation):
    block = mobile_block(activation)
    y = block.outputs[0]
    joined = ops.concatenate(
        [ops.max_pool2d(y, (2, 2)), ops.tanh(ops.max_pool2d(y, (2, 2)))], axis=3
    )
    graph = graph_of(block.inputs, ops.softmax(joined))
    small = quantized(graph, FITTED, "tflite", io="int8")
    assert {value.type.dtype.name for value in small.activations} == {"int8"}
    fixed = {"Softmax": (1 / 256, -128), "Sigmoid": (1 / 256, -128), "Tanh": (1 / 128, 0)}
    for node in small.nodes:
        quant = node.output.type.quant
        if node.op.name in fixed:
            assert (quant.scale, quant.zero_point) == fixed[node.op.name]
        if node.op.name in ("Concatenate", "MaxPool2D"):
            assert {value.type.quant for value in node.inputs} == {quant}
    [feeds] = qr.feeds_for(small, UNSEEN[:1])
    for run, preset in ((run_litert, "litert"), (run_micro, "tflite-micro")):
        np.testing.assert_equal(run(small, feeds), qr.Interpreter(small, "cpu", preset).run(feeds))


def test_an_onnx_model_becomes_a_channels_last_tflite_file():
    small = digits.read(digits.ours("tflite"))
    assert small.inputs[0].type.shape[1:] == (8, 8, 1)
    assert "Transpose" not in {node.op.name for node in small.nodes}
    assert decibels(digits.float_graph(), small, np.load(digits.TEST)[:20]) > 30


def test_a_layer_norm_in_tflite_survives_tokens_of_unlike_size():
    x = ops.variable("x", (1, 4, 32))
    graph = graph_of([x], ops.dense(ops.layer_norm(x, 1 + normal(32) / 4), weights(8, 32)))
    samples = normal(40, 4, 32) * np.float32([[1], [2], [4], [8]])
    small = quantized(graph, samples, "tflite", io="int8")
    assert {value.type.dtype.name for value in small.activations} == {"int8", "int16"}
    assert decibels(graph, small, samples[:8]) > 22
    [feeds] = qr.feeds_for(small, samples[:1])
    micro = qr.Interpreter(small, arithmetic="tflite-micro")
    np.testing.assert_equal(run_micro(small, feeds), micro.run(feeds))


def sliced_by_batch_size(length):
    text = f"""main (float[batch, {length}, 4] x) => (float[batch, {length}, 3] y) {{
        size = Shape <end = 1> (x)
        count = Mod(size, three)
        rows = Slice(table, zero, count)
        mean = ReduceMean(rows, zero)
        shifted = Add(x, mean)
        y = MatMul(shifted, w)
    }}"""
    stored = {"zero": np.int64([0]), "three": np.int64([3]), "table": normal(3, 4)}
    return load(parse(text, w=weights(4, 3), **stored))


def test_a_free_batch_that_tflite_cannot_hold_becomes_one():
    graph, samples = sliced_by_batch_size(5), normal(30, 5, 4)
    report = qr.quantize_with_report(graph, samples, target="tflite")
    assert "batch size is fixed at 1" in str(report)
    assert decibels(graph, report.graph, samples[:5]) > 30


def test_what_the_target_cannot_hold_is_refused_before_a_sample_is_read():
    with pytest.raises(qr.QuantrefError, match=r"cannot write this graph as \.tflite.*--shape"):
        qr.quantize_model(
            sliced_by_batch_size("length"), map(pytest.fail, ["read"]), target="tflite"
        )


def test_the_cifar_resnet_beats_its_published_twin():
    model, published = (
        shared_path(f"models/pretrainedResnet{suffix}.tflite") for suffix in ("", "_quant")
    )
    small = quantized(qr.load(model), shared_path("data/cifar10/calibration.npy"), "tflite")
    pictures = np.load(shared_path("data/cifar10/evaluation.npy"))

    def classes(graph):
        results = qr.Interpreter(graph, threads=1).run_many(pictures.astype(np.float32))
        return np.array([next(iter(each.values())).argmax() for each in results])

    expected = classes(qr.load(model))
    ours, theirs = (np.mean(classes(graph) == expected) for graph in (small, qr.load(published)))
    assert ours > max(theirs, 0.94)
    reference = LiteRT(small)
    for feeds in qr.feeds_for(small, pictures[:5]):
        np.testing.assert_equal(reference.run(feeds), qr.Interpreter(small).run(feeds))
        micro = qr.Interpreter(small, arithmetic="tflite-micro").run(feeds)
        np.testing.assert_equal(run_micro(small, feeds), micro)
