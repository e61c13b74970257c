"""The time of `compare` and `dump`; the first beside onnxruntime's own layer comparison."""

import pytest
from onnxruntime.quantization import qdq_loss_debug

import quantref as qr
from benchmarks.zoo import path_of
from tests.support.ort_quantize import Feeds
from tests.support.runtimes import random_inputs
from tests.support.shared import shared_path

SAMPLES = 16


def with_quantref(paths, feeds, folder):
    return qr.compare(*map(qr.load, paths), feeds).layers


def with_onnxruntime(paths, feeds, folder):
    """It gives each tensor's total error only: no own error, harm or cause."""
    activations = []
    for path in paths:
        qdq_loss_debug.modify_model_output_intermediate_tensors(path, folder / "traced.onnx")
        activations.append(qdq_loss_debug.collect_activations(folder / "traced.onnx", Feeds(feeds)))
    matches = qdq_loss_debug.create_activation_matching(*reversed(activations))
    return qdq_loss_debug.compute_activation_error(matches)


@pytest.mark.parametrize("tool", [with_quantref, with_onnxruntime])
@pytest.mark.parametrize("model", ["resnet18.a1_in1k", "efficientnet_b0.ra_in1k"])
def test_compare(benchmark, tmp_path, model, tool):
    paths = path_of(model), path_of(model, qdq=True)
    graph = qr.load(paths[0])
    samples = qr.load_samples(shared_path("data/imagenet/evaluation"), graph, "imagenet")
    feeds = list(qr.feeds_for(graph, samples[:SAMPLES]))
    benchmark.group = model
    assert benchmark.pedantic(tool, (paths, feeds, tmp_path), rounds=1)


@pytest.mark.parametrize("file_format", ["npy", "hex", "c"])
@pytest.mark.parametrize("model", ["vww_96_int8", "tf2_mobilenet_v2_1.0_224_ptq"])
def test_dump(benchmark, tmp_path, model, file_format):
    graph = qr.load(path_of(model))
    benchmark.group = model
    arguments = (graph, [random_inputs(graph)], tmp_path)
    benchmark.pedantic(qr.dump, arguments, {"format": file_format}, rounds=1)
