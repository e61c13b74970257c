"""Graphs that TFLite cannot state as they are: built by hand, or read from ONNX."""

from collections import Counter

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.formats.tflite import read, write
from quantref.formats.tflite.decode import decode
from quantref.graph import apply
from quantref.ops.reductions import Mean
from quantref.runtime.cpu import instruction_sets
from tests.support import digits, hub
from tests.support.runtimes import LiteRT, open_runtime, random_inputs, run_litert, run_micro
from tests.support.tflite_files import assert_same_tensors

_rng = np.random.default_rng(0)
IMAGE = (2, 7, 8, 4)
UNEVEN = ((1, 2), (0, 1))


def weights(*shape):
    return _rng.standard_normal(shape, np.float32)


# The input's shape, perhaps its dtype, and what becomes of it.
GRAPHS = {
    "padded convolution": (IMAGE, lambda x: ops.conv2d(x, weights(3, 3, 3, 4), padding=UNEVEN)),
    "clamped convolution": (
        IMAGE,
        lambda x: ops.conv2d(x, weights(3, 1, 1, 4), activation=ops.Activation(-2, 3, 0.5)),
    ),
    "padded maximum": (IMAGE, lambda x: ops.max_pool2d(x, 3, strides=2, padding=UNEVEN)),
    "padded average": (IMAGE, lambda x: ops.average_pool2d(x, 3, strides=2, padding=UNEVEN)),
    "global pool": (IMAGE, lambda x: apply(Mean((1, 2), True, pooling=True), x)),
    "grouped transposed": (
        IMAGE,
        lambda x: ops.conv_transpose2d(x, weights(6, 3, 3, 2), groups=2, strides=2, padding=1),
    ),
    "symbolic transposed": (
        ("n", "h", "w", 4),
        lambda x: ops.conv_transpose2d(x, weights(3, 3, 2, 4), strides=2),
    ),
    "symbolic reshape": (("n", "t", 6), lambda x: ops.reshape(x, ("n", "t", 2, 3))),
    "symbolic initial state": (
        ("n", 6),
        lambda x: ops.concatenate([x, ops.broadcast_to(weights(1, 2), ("n", 2))], 1),
    ),
    "edge padding": ((3, 4), lambda x: ops.pad(x, UNEVEN, mode="edge")),
    "negative padding": ((5, 4), lambda x: ops.pad(x, ((-1, 2), (1, -1)), mode="reflect")),
    "inner softmax": ((2, 5, 3), lambda x: ops.softmax(x, axis=1)),
    "layer norm": ((2, 5, 6), lambda x: ops.layer_norm(x, weights(6), weights(6))),
    "kept argmax": ((2, 5), lambda x: ops.argmax(x, axis=1, keep_dims=True)),
    "silu": ((40,), ops.silu),
    "hard sigmoid": ((40,), ops.hard_sigmoid),
    "erf": ((40,), ops.erf),
    "softplus": ((40,), ops.softplus),
    "wrapping bytes": ((40,), "uint8", lambda x: ops.multiply(x, x)),
    "compared bytes": ((40,), "int8", lambda x: ops.less(x, np.int8(3))),
    "float16": ((40,), "float16", lambda x: ops.add(x, x)),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_litert_computes_what_the_graph_does(name):
    *kind, build = GRAPHS[name]
    x = ops.variable("x", *kind)
    graph = qr.Graph([x], [build(x)])
    feeds = random_inputs(graph, size=3)
    expected = qr.Interpreter(graph, "numpy").run(feeds)
    file = write(graph)
    assert_same_tensors(run_litert(file, feeds), expected, 1e-5)
    assert_same_tensors(qr.Interpreter(read(file)).run(feeds), expected, 1e-5)


def test_all_that_cannot_be_written_is_listed_and_the_old_file_stays(tmp_path):
    x, wide = ops.variable("x", (3,)), ops.variable("wide", (3,), "float64")
    path = tmp_path / "model.tflite"
    path.write_bytes(b"old")
    with pytest.raises(qr.QuantrefError) as caught:
        qr.save(qr.Graph([x, wide], [ops.sinh(x), ops.add(wide, wide)]), path)
    assert "Sinh" in str(caught.value)
    assert "ADD on plain float64" in str(caught.value)
    assert path.read_bytes() == b"old"


def operator_counts(file):
    return Counter(operation.name for operation in decode(file).subgraphs[0].operations)


def assert_converts_in_float(graph, presets):
    feeds = random_inputs(graph)
    file = write(graph)
    expected = qr.Interpreter(graph).run(feeds)
    for preset in presets:
        assert_same_tensors(open_runtime(preset, file).run(feeds), expected, 1e-4)
    return file


def assert_runs_in_integers(file, presets):
    """Between one quantization and one dequantization at most."""
    assert operator_counts(file)["DEQUANTIZE"] <= 1
    graph = read(file)
    feeds = random_inputs(graph)
    for preset in presets:
        actual = qr.Interpreter(graph, arithmetic=preset).run(feeds)
        assert_same_tensors(actual, open_runtime(preset, file).run(feeds))


def test_the_example_model_converts_in_float():
    file = assert_converts_in_float(digits.float_graph(), ["litert", "tflite-micro", "xnnpack"])
    assert operator_counts(file)["TRANSPOSE"] <= 1


@pytest.mark.parametrize("style", ["QDQ", "QOperator"])
def test_a_quantized_onnx_model_converts_to_int8(style):
    graph = digits.read(digits.by_onnxruntime(style))
    file = write(graph)
    assert_runs_in_integers(file, ["litert", "tflite-micro"])
    for feeds in qr.feeds_for(graph, digits.images(5)):
        assert_same_tensors(run_micro(file, feeds), qr.Interpreter(graph).run(feeds), 0.03)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    "build",
    [
        lambda x: ops.average_pool2d(x, 2),
        lambda x: ops.max_pool2d(x, 2),
        lambda x: ops.resize2d(x, (9, 5)),
        lambda x: ops.maximum(x, ops.transpose(x, (0, 1, 3, 2))),
        ops.softmax,
        ops.sigmoid,
        ops.tanh,
        ops.hard_swish,
    ],
)
def test_onnx_pairs_may_have_scales_that_a_builtin_would_ignore(build, dtype):
    def pair(value, low, high):
        return ops.dequantize(
            ops.quantize(value, quant=qr.QuantParams.from_range(low, high, dtype))
        )

    x = ops.variable("x", (1, 6, 4, 4))
    graph = qr.Graph([x], [pair(build(pair(x, -3, 3)), -2.5, 4)], format="onnx")
    feeds, file = random_inputs(graph), write(graph)
    [expected] = qr.Interpreter(graph).run(feeds).values()
    assert_runs_in_integers(file, ["litert", "tflite-micro"])
    for results in (run_litert(file, feeds), qr.Interpreter(graph, arithmetic="litert").run(feeds)):
        [actual] = results.values()
        np.testing.assert_allclose(actual, expected, atol=1.01 * 6.5 / 255)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("isa", instruction_sets())
def test_every_tensor_of_the_quantized_example_is_litert_s(isa, threads, monkeypatch):
    monkeypatch.setenv("QUANTREF_ISA", isa)
    file = digits.ours("tflite")
    graph, runtime = read(file), LiteRT(file, keep_tensors=True)
    interpreters = [qr.Interpreter(graph, name, threads=threads) for name in ("cpu", "numpy")]
    for feeds in (random_inputs(graph), *qr.feeds_for(graph, digits.images(3))):
        expected = runtime.trace(feeds)
        for interpreter in interpreters:
            assert_same_tensors(interpreter.trace(feeds), expected)
            assert_same_tensors(interpreter.run(feeds), runtime.run(feeds))


CNNS = ["resnet18.a1_in1k", "mobilenetv2_100.ra_in1k", "mobilenetv3_small_100.lamb_in1k"]
CNNS += ["mobilenetv3_large_100.ra_in1k", "efficientnet_b0.ra_in1k", "resnet50.a1_in1k"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # noise calibrates badly, which is beside the point
@pytest.mark.parametrize("name", CNNS)
def test_timm_models_convert_in_float_and_in_int8(name):
    graph = qr.load(hub.exported(name))
    file = assert_converts_in_float(graph, ["xnnpack", "tflite-micro"])
    assert operator_counts(file)["TRANSPOSE"] == 1
    samples = [random_inputs(graph, seed) for seed in range(4)]
    small = qr.quantize_model(graph, samples, target="tflite", **digits.PLAIN)
    assert_runs_in_integers(write(small), ["litert", "tflite-micro", "xnnpack"])
