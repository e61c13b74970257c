"""Whole models, tensor by tensor, against the cpu backend."""

import numpy as np
import pytest

import quantref as qr
from tests.support.opencl import assert_same_arrays, needs_opencl
from tests.support.runtimes import random_inputs
from tests.support.shared import TFLITE_INT8, shared_path

pytestmark = needs_opencl

EIGHT_BIT = [*TFLITE_INT8, "micro_speech_quantized", "person_detect"]


def assert_same_tensors(graph, arithmetic=None, tolerance=0):
    """Of `trace`, and of `run_many`, which launches several samples at once.

    A trace of a quantized ONNX file also has the floats between its pairs, computed as written.
    """
    cpu, opencl = (qr.Interpreter(graph, backend, arithmetic) for backend in ("cpu", "opencl"))
    samples = [random_inputs(graph, seed) for seed in range(3)]
    assert not opencl.fallbacks(samples[0])
    assert_same_arrays(opencl.trace(samples[0]), cpu.trace(samples[0]), 1e-4)
    for actual, expected in zip(opencl.run_many(samples), cpu.run_many(samples), strict=True):
        assert_same_arrays(actual, expected, tolerance)


@pytest.mark.parametrize("arithmetic", ["litert", "tflite-micro", "onnxruntime"])
@pytest.mark.parametrize("name", EIGHT_BIT)
def test_eight_bit_tflite(name, arithmetic):
    assert_same_tensors(qr.load(shared_path(f"models/{name}.tflite")), arithmetic)


@pytest.mark.parametrize("name", ["ad01_fp32", "pretrainedResnet", "vww_96_float"])
def test_float_tflite(name):
    assert_same_tensors(qr.load(shared_path(f"models/{name}.tflite")), tolerance=1e-4)


@pytest.fixture(scope="module", params=["resnet18", "mobilenet_v2"])
def networks(request, tmp_path_factory):
    """A float network, and those that onnxruntime's quantizer makes of it, by activation dtype."""
    from tests.support import hub
    from tests.support.ort_quantize import quantize_with_onnxruntime

    source, folder = getattr(hub, request.param)(), tmp_path_factory.mktemp("opencl")
    graphs = {"float32": qr.load(source)}
    feeds = [random_inputs(graphs["float32"], 0)]
    for dtype in ("uint8", "int8"):
        target = folder / f"{dtype}.onnx"
        graphs[dtype] = qr.load(quantize_with_onnxruntime(source, target, feeds, activations=dtype))
    return graphs


# onnxruntime leaves some convolutions between int8 pairs in float, where backends round apart.
@pytest.mark.parametrize(
    ("arithmetic", "dtype"),
    [("litert", "int8"), ("tflite-micro", "uint8"), ("onnxruntime", "uint8")],
)
def test_eight_bit_onnx(networks, arithmetic, dtype):
    assert_same_tensors(networks[dtype], arithmetic)


def test_float_onnx(networks):
    assert_same_tensors(networks["float32"], tolerance=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["deit_tiny_patch16_224.fb_in1k", "efficientnet_b0.ra_in1k", "mobilenetv3_large_100.ra_in1k"],
)
def test_exported_float_onnx(name):
    from tests.support import hub

    assert_same_tensors(qr.load(hub.exported(name)), tolerance=1e-4)


def test_calibration_gives_the_statistics_of_the_cpu():
    x = qr.ops.variable("x", ("batch", 70, 61, 9))
    graph = qr.Graph([x], [qr.ops.relu(qr.ops.max_pool2d(x, 2))])
    samples = np.random.default_rng(0).standard_normal((5, 70, 61, 9), np.float32)
    expected, actual = (qr.calibrate(graph, samples, backend=b).tensors for b in ("cpu", "opencl"))
    assert len(expected) == 3
    for name, wanted in expected.items():
        for field in ("low", "high", "counts", "rows"):
            np.testing.assert_array_equal(getattr(actual[name], field), getattr(wanted, field))
        np.testing.assert_allclose(actual[name].squares, wanted.squares, 1e-4)
