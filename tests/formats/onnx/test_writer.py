"""Files that we write: what they keep, and what onnxruntime makes of them."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref import ops
from quantref.formats import tflite
from quantref.ops.dynamic import Late
from tests.support.avx2 import open_session
from tests.support.onnx_text import assert_same, normal, parse, rewritten, run_onnxruntime
from tests.support.ort_models import load, session
from tests.support.runtimes import random_inputs, run_litert
from tests.support.shared import shared_path
from tests.support.tflite_builtins import EXAMPLES


def operators(model):
    return [node.op_type for node in model.graph.node]


def declared_shapes(infos):
    return {
        info.name: [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]
        for info in infos
    }


@pytest.fixture
def described():
    model = parse(
        """net (float[batch, 3, ?, width] "in:0", float[4] unused)
            => (float[batch, 4, rows, columns] "out/é", float[batch, 4, 1, 1] pooled) {
            [first] features = Conv <strides = [2, 2]> ("in:0", w, b)
            "out/é" = Relu (features)
            pooled = GlobalAveragePool (features)
        }""",
        w=normal(4, 3, 3, 3),
        b=normal(4),
    )
    model.doc_string, model.domain, model.model_version = "About it.", "org.example", 7
    onnx.helper.set_model_props(model, {"labels": "cat, dog", "ключ": "<b>"})
    return model


def test_names_dimensions_and_metadata_are_kept(described, tmp_path):
    qr.save(load(described), tmp_path / "m.onnx")
    model = onnx.load(tmp_path / "m.onnx")
    for field in ("doc_string", "domain", "model_version", "metadata_props"):
        assert getattr(model, field) == getattr(described, field)
    assert (model.graph.name, model.graph.node[0].name) == ("net", "first")
    for ends in ("input", "output"):
        ours, theirs = (declared_shapes(getattr(m.graph, ends)) for m in (model, described))
        assert list(ours.items()) == list(theirs.items())
    assert {tensor.name for tensor in model.graph.initializer} == {"w", "b"}
    assert list(model.graph.node[0].output) == ["features"]
    assert operators(model) == ["Conv", "Relu", "GlobalAveragePool"]


def test_a_written_file_is_written_the_same_again(described):
    once = rewritten(load(described))
    assert rewritten(load(once)) == once


def test_outputs_that_are_inputs_constants_or_twins():
    text = """g (float[2] x) => (float[2] x, float[2] w, float[2] a, float[2] b) {
        a = Relu (x)
        b = Identity (a)
    }"""
    model, feeds = parse(text, w=normal(2) + 1), {"x": normal(2)}
    written = rewritten(load(model))
    assert [info.name for info in written.graph.output] == ["x", "w", "a", "b"]
    assert_same(run_onnxruntime(written, feeds), run_onnxruntime(model, feeds))


def test_a_failed_save_names_the_node_and_keeps_the_old_file(tmp_path):
    x = ops.variable("x", (2, 3))
    path = tmp_path / "m.onnx"
    path.write_bytes(b"old")
    with pytest.raises(qr.QuantrefError, match="cannot be written to ONNX: Atan2"):
        qr.save(qr.Graph([x], [ops.atan2(x, x)]), path)
    assert path.read_bytes() == b"old"


def assert_writes(graph, feeds=None):
    """onnxruntime and our reader find the graph's own meaning in the written file."""
    feeds = feeds or random_inputs(graph, size=3)
    expected = qr.Interpreter(graph, "numpy").run(feeds)
    model = rewritten(graph)
    assert [info.name for info in model.graph.output] == list(expected)
    assert_same(run_onnxruntime(model, feeds), expected.values())
    assert_same(qr.Interpreter(load(model)).run(feeds).values(), expected.values())
    return model


def channels(x):
    return x.type.shape[-1]


# Each takes a channels-last image and gives one.
LAYERS = {
    "conv": lambda x: ops.conv2d(x, normal(4, 3, 2, channels(x)), normal(4), padding="same"),
    "strided": lambda x: ops.conv2d(
        x, normal(8, 3, 3, channels(x)), strides=2, padding="same", activation="relu6"
    ),
    "dilated": lambda x: ops.conv2d(x, normal(4, 2, 2, channels(x)), dilations=2, padding="same"),
    "transposed": lambda x: ops.conv_transpose2d(
        x, normal(4, 3, 3, channels(x)), strides=2, padding="same"
    ),
    "max pool": lambda x: ops.max_pool2d(x, 2, strides=2, padding="same"),
    "average pool": lambda x: ops.average_pool2d(x, 3, strides=1, padding="same"),
    "l2 pool": lambda x: ops.l2_pool2d(x, 2, strides=1, padding="same"),
    "dense": lambda x: ops.dense(x, normal(4, channels(x)), normal(4), activation="relu"),
    "bias": lambda x: ops.add(x, normal(channels(x))),
    "prelu": lambda x: ops.prelu(x, normal(1, 1, channels(x))),
    "gate": lambda x: ops.multiply(x, ops.sigmoid(ops.mean(x, (1, 2), keep_dims=True))),
    "join": lambda x: ops.concatenate([x, ops.tanh(x)], axis=-1),
    "swap": lambda x: ops.transpose(x, (0, 2, 1, 3)),
    "pad": lambda x: ops.pad(x, ((0, 0), (1, 0), (0, 2), (0, 0))),
    "softmax": lambda x: ops.softmax(x, beta=0.5),
    "l2 norm": lambda x: ops.l2_normalize(ops.exp(ops.tanh(x))),
    "resize": lambda x: ops.resize2d(x, (5, 7)),
    "to space": lambda x: ops.depth_to_space(x, 2) if channels(x) % 4 == 0 else ops.silu(x),
    "mirror": lambda x: ops.pad(x, ((0, 0), (1, 0), (1, 1), (0, 0)), mode="symmetric"),
    "to batch and back": lambda x: ops.batch_to_space(
        LAYERS["conv"](ops.space_to_batch(x, (2, 1), ((x.type.shape[1] % 2, 2), (0, 1)))),
        (2, 1),
        ((1, 0), (0, 0)),
    ),
    "lrn": lambda x: ops.local_response_norm(x, 3),
    "rows": lambda x: ops.reshape(x, (x.type.shape[0], -1, 1, channels(x))),
    "reverse": lambda x: ops.slice(x, (None,), (None,), (-1,), (2,)),
}


@settings(max_examples=80)
@given(st.lists(st.sampled_from(list(LAYERS)), min_size=1, max_size=4), st.sampled_from([2, "N"]))
def test_graphs_built_by_hand(names, batch):
    y = x = ops.variable("x", (batch, 6, 5, 4))
    for name in names:
        y = LAYERS[name](y)
    assert_writes(qr.Graph([x], [y]))


def test_a_channels_last_network_is_transposed_only_at_its_ends():
    y = x = ops.variable("x", ("N", 6, 5, 4))
    for name in ("conv", "bias", "gate", "pad", "join", "max pool", "softmax", "strided"):
        y = LAYERS[name](y)
    assert operators(assert_writes(qr.Graph([x], [y]))).count("Transpose") == 2


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_quantized_types_become_pairs_that_onnxruntime_fuses(dtype, tmp_path):
    rng, offset = np.random.default_rng(0), 128 if dtype == "uint8" else 0
    x_params, y_params = qr.QuantParams(0.05, offset - 3, dtype), qr.QuantParams(0.3, offset, dtype)
    w_params = qr.QuantParams(rng.uniform(0.005, 0.01, 8), 0, "int8", axis=0)
    b_params = qr.QuantParams(x_params.scale * w_params.scale, 0, "int32", axis=0)
    x = ops.variable("x", (1, 6, 5, 4), quant=x_params)
    w = ops.constant(rng.integers(-127, 128, (8, 3, 3, 4)).astype(np.int8), w_params)
    bias = ops.constant(rng.integers(-999, 999, 8).astype(np.int32), b_params)
    y = ops.conv2d(x, w, bias, padding="same", activation="relu6", quant=y_params)
    graph = qr.Graph([x], [ops.max_pool2d(y, 2)])
    model, feeds = rewritten(graph), random_inputs(graph)
    fused = session(model, "onnxruntime", tmp_path / "fused.onnx")
    assert "QLinearConv" in operators(onnx.load(tmp_path / "fused.onnx"))
    ours = qr.Interpreter(graph, arithmetic="onnxruntime").run(feeds)
    assert_same(fused.run(None, feeds), ours.values())


def test_each_tflite_builtin_is_written_or_refused_by_name():
    refused = set()
    for example in EXAMPLES:
        graph = tflite.read(example.file())
        if not any(isinstance(node.op, Late) for node in graph.nodes):
            try:
                assert_writes(graph, example.feeds)
            except qr.QuantrefError as error:
                refused.add(str(error).split()[-1])
    assert refused == {"Atan2"}


@pytest.mark.parametrize("name", ["pretrainedResnet", "vww_96_float"])
def test_float_tflite_models(name):
    path = shared_path(f"models/{name}.tflite")
    graph = qr.load(path)
    feeds, model = random_inputs(graph), rewritten(graph)
    assert_same(run_onnxruntime(model, feeds), run_litert(path, feeds).values())
    assert operators(model).count("Transpose") == 1


@pytest.mark.parametrize(
    "name",
    [
        "ad01_int8",
        "kws_ref_model",
        "micro_speech_quantized",
        "mobilenet_v1_0.25_128_quant",
        "person_detect",
        "pretrainedResnet_quant",
        "vww_96_int8",
        pytest.param("deeplabv3_mnv2_dm05_pascal_quant", marks=pytest.mark.slow),
        pytest.param("mobilenet_v2_1.0_224_quant", marks=pytest.mark.slow),
        pytest.param("tf2_mobilenet_v2_1.0_224_ptq", marks=pytest.mark.slow),
    ],
)
def test_quantized_tflite_models(name):
    """The file means what the graph does under onnxruntime's rounding, to the byte."""
    graph = qr.load(shared_path(f"models/{name}.tflite"))
    feeds, model = random_inputs(graph), rewritten(graph)
    # On x86, an int8 tensor with two users otherwise leaves them both in float.
    settings = {"session.qdqisint8allowed": "1"}
    expected = open_session(model.SerializeToString(), settings, "").run(None, feeds)
    assert_same(qr.Interpreter(graph, arithmetic="onnxruntime").run(feeds).values(), expected)
