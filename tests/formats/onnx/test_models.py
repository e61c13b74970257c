"""Whole networks against onnxruntime."""

import numpy as np
import onnx
import pytest

import quantref as qr
from quantref.formats.onnx import write
from tests.support import hub
from tests.support.ort_models import session

TIMM_MODELS = [
    "resnet18.a1_in1k",
    "resnet50.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "efficientnet_b0.ra_in1k",
    "deit_tiny_patch16_224.fb_in1k",
]


def open_session(path):
    return session(onnx.load(path), "onnxruntime")


def rewritten_session(graph):
    return session(onnx.ModelProto.FromString(write(graph)), "onnxruntime")


def assert_matches(results, expected):
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-4 * np.ptp(wanted), strict=True)


def check_image_model(path):
    graph = qr.load(path)
    feeds = {graph.inputs[0].name: np.random.default_rng(0).standard_normal((1, 3, 224, 224), "f")}
    expected = open_session(path).run(None, feeds)
    assert_matches(qr.Interpreter(graph).run(feeds).values(), expected)
    assert_matches(rewritten_session(graph).run(None, feeds), expected)


@pytest.mark.parametrize("model", [hub.resnet18, hub.mobilenet_v2])
def test_image_model(model):
    check_image_model(model())


@pytest.mark.slow
@pytest.mark.parametrize("name", TIMM_MODELS)
def test_exported_image_model(name):
    check_image_model(hub.exported(name))


def sentences(batch, length):
    """Random words between the start and end tokens. All rows but the first are padded."""
    rng = np.random.default_rng([batch, length])
    lengths = np.append(length, rng.integers(3, length + 1, batch - 1))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    words = rng.integers(2000, 20000, (batch, length)) * mask
    words[:, 0], words[np.arange(batch), lengths - 1] = 101, 102
    return {"input_ids": words, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


@pytest.fixture(scope="module")
def minilm():
    return qr.Interpreter(qr.load(hub.minilm())), open_session(hub.minilm())


@pytest.mark.parametrize(
    ("batch", "length"),
    [(1, 3), (1, 256), (2, 65), (3, 16), (4, 7), (5, 33), (6, 12), (7, 4), (8, 3), (8, 256)],
)
def test_minilm(minilm, batch, length):
    ours, theirs = minilm
    feeds = sentences(batch, length)
    assert_matches(ours.run(feeds).values(), theirs.run(None, feeds))


def test_minilm_keeps_its_symbolic_shapes_when_rewritten(minilm):
    ours, theirs = minilm
    assert str(ours.graph.outputs[0].type) == "float32[batch_size, sequence_length, 384]"
    rewritten = rewritten_session(ours.graph)
    for feeds in (sentences(1, 5), sentences(3, 18)):
        assert_matches(rewritten.run(None, feeds), theirs.run(None, feeds))


def test_dynamically_quantized_minilm_is_as_close_to_float_as_in_onnxruntime(minilm):
    path = hub.minilm("model_quantized.onnx")
    ours, theirs = qr.Interpreter(qr.load(path)), open_session(path)
    errors = []
    for feeds in (sentences(1, 9), sentences(4, 32), sentences(2, 128)):
        [real] = minilm[1].run(None, feeds)
        results = (*ours.run(feeds).values(), *theirs.run(None, feeds))
        errors.append([np.mean((result - real) ** 2) for result in results])
    our_error, their_error = np.sqrt(np.mean(errors, axis=0))
    # A last bit of a float can move a code, after which the two runs' rounding noise differs.
    assert our_error == pytest.approx(their_error, rel=0.05)
