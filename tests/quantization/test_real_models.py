"""The figures that matter on real models. benchmarks/quantization measures them beside peers."""

import numpy as np
import pytest

import quantref as qr
from tests.support import hub
from tests.support.float_models import quantized, run_file, run_float
from tests.support.ort_models import needs_saturation
from tests.support.sentences import embedding_cosines
from tests.support.shared import shared_path

pytestmark = pytest.mark.slow


def photographs(part, graph):
    return qr.load_samples(shared_path(f"data/imagenet/{part}"), graph, "imagenet")


@pytest.mark.parametrize(
    ("model", "target", "least"),
    [
        ("mobilenetv3_small_100.lamb_in1k", "onnx", 0.85),
        ("mobilenetv2_100.ra_in1k", "tflite", 0.96),
        ("mobilenetv3_large_100.ra_in1k", "tflite", 0.94),
        ("efficientnet_b0.ra_in1k", "tflite", 0.9),
    ],
)
def test_agreement_with_the_float_model(model, target, least):
    graph = qr.load(hub.exported(model))
    small = quantized(graph, photographs("calibration", graph), target)
    unseen = photographs("evaluation", graph)
    actual = run_file(small, unseen) if target == "onnx" else run_float(small, unseen)
    assert np.mean(actual.argmax(1) == run_float(graph, unseen).argmax(1)) >= least
    if target == "tflite":
        np.testing.assert_array_equal(run_file(small, unseen[:3]), actual[:3])


@needs_saturation
def test_a_whole_network_gives_the_same_bytes_without_vnni():
    graph = qr.load(hub.exported("mobilenetv3_small_100.lamb_in1k"))
    pictures = photographs("calibration", graph)
    small = quantized(graph, pictures[:20])
    np.testing.assert_array_equal(
        *(run_file(small, pictures[20:22], mode) for mode in ("onnxruntime-avx2", "onnxruntime"))
    )


def test_sentence_embeddings_keep_their_direction():
    assert embedding_cosines().mean() >= 0.99
