"""A float model against its quantized twin."""

import shlex
import tracemalloc

import numpy as np
import onnx
import pytest

import quantref as qr
from quantref import ops
from quantref.analysis.comparison.matching import layer_tensors
from tests.support import digits
from tests.support.command import quantref
from tests.support.hub import exported
from tests.support.ort_quantize import quantize_with_onnxruntime
from tests.support.shared import shared_path

LAYERS = ["image", "relu", "relu_1", "relu_2", "relu_3", "max_pool2d", "relu_4"]
FILES = {
    "our tflite": lambda: digits.ours("tflite"),
    "our onnx": lambda: digits.ours("onnx"),
    "onnxruntime's QDQ": digits.by_onnxruntime,
    "onnxruntime's QOperator": lambda: digits.by_onnxruntime("QOperator"),
}


def compare(data, count=4, **options):
    return qr.compare(digits.float_graph(), digits.read(data), digits.images(count), **options)


def sources_in_order(report):
    return [layer.source for layer in sorted(report.layers, key=lambda layer: layer.depth)]


@pytest.mark.parametrize("kind", FILES)
def test_a_good_file_matches_layer_by_layer(kind):
    report = compare(FILES[kind]())
    assert list(dict.fromkeys(sources_in_order(report)))[:7] == LAYERS
    assert report.unmatched == []
    assert min(layer.snr for layer in report.layers) > 30
    harms = [layer.output_snr for layer in report.layers]
    assert harms == sorted(harms)


def test_equalization_is_undone():
    """Without the metadata's factors, the same file looks ruined."""
    graph = digits.read(digits.ours("onnx"))
    reports = [
        qr.compare(digits.float_graph(), each, digits.images(2))
        for each in (graph, graph.replace(metadata={}))
    ]
    with_factors, without = (next(x for x in r.layers if x.source == "relu") for r in reports)
    assert with_factors.snr > 35 > 20 > without.snr


@pytest.mark.parametrize("target", ["onnx", "tflite"])
@pytest.mark.parametrize("activations", ["int16", "float32"])
def test_wider_activations_leave_the_weights_to_blame(target, activations):
    report = compare(digits.ours(target, activations=activations), 2)
    assert report.layers[0].cause == "weight rounding"
    assert min(layer.own_snr for layer in report.layers) > 40


def test_a_residual_that_reads_the_float_copy_has_no_error():
    x = ops.variable("x", [1, 200])
    hidden = ops.tanh(x, name="hidden")
    codes = ops.quantize(hidden, quant=qr.QuantParams.from_range(-1, 1))
    reference, twin = (
        qr.Graph([x], [ops.add(hidden, ops.sin(branch, name="branch"), name="sum")])
        for branch in (hidden, ops.dequantize(codes))
    )
    samples = np.random.default_rng(0).standard_normal((1, 200))
    report = qr.compare(reference, twin, samples)
    [layer] = report.layers
    assert layer.source == "hidden"
    assert layer.output_snr == pytest.approx(report.outputs[0].snr, abs=0.1)


def test_tensors_are_matched_by_structure_without_names():
    named = digits.ours("tflite", **digits.PLAIN)
    nameless = digits.renamed_tflite(named, lambda index, _: f"t{index}")
    report = compare(nameless)
    assert list(dict.fromkeys(sources_in_order(report)))[:7] == LAYERS
    expected = {layer.source: layer.snr for layer in compare(named).layers}
    assert all(
        layer.snr == expected[layer.source] for layer in report.layers if layer.source in LAYERS
    )


def test_a_gate_without_a_counterpart_is_left_unmatched():
    """Clipped to 0..1, wide values look like their own hard sigmoid."""
    x = ops.variable("x", [1, 500])
    reference = qr.Graph([x], [ops.hard_swish(x)])
    wide, unit = qr.QuantParams.from_range(-40, 40), qr.QuantParams.from_range(0, 1)
    codes = ops.quantize(x, quant=wide)
    gate = ops.hard_sigmoid(codes, alpha=1 / 6, quant=unit, name="gate")
    twin = qr.Graph([x], [ops.multiply(codes, gate, quant=wide)])
    samples = np.random.default_rng(0).uniform(-40, 40, (2, 500))
    report = qr.compare(reference, twin, samples)
    assert report.unmatched == ["gate"]
    assert min(layer.own_snr for layer in report.layers) > 35


def test_metrics_equal_those_computed_directly():
    twin = digits.read(digits.ours("tflite", **digits.PLAIN))
    samples = digits.images(3)
    report = qr.compare(digits.float_graph(), twin, samples)
    layer = next(layer for layer in report.layers if layer.source == "relu_2")

    def traced(graph, name):
        return np.concatenate(
            [qr.Interpreter(graph).trace(x)[name] for x in qr.feeds_for(graph, samples)]
        )

    expected = traced(digits.float_graph(), "relu_2").transpose(0, 2, 3, 1)
    actual = qr.dequantize(traced(twin, layer.tensor), twin.values[layer.tensor].type.quant)
    assert layer.snr == pytest.approx(qr.metrics.signal_to_noise(expected, actual), abs=1e-3)
    assert layer.cosine == pytest.approx(qr.metrics.cosine_similarity(expected, actual), abs=1e-6)
    assert layer.own_snr > layer.snr


def assert_each_wide_scale_ranks_first(reference, data, samples, step):
    values = layer_tensors(qr.Interpreter(digits.read(data)))
    tensors = [value.name for value in values if value.type.quant]
    assert len(tensors) >= 9
    for name in tensors[::step]:
        spoiled = digits.read(digits.with_scale_times(data, name, 50))
        worst = qr.compare(reference, spoiled, samples).layers[0]
        assert (worst.tensor, worst.cause) == (name, "range too wide")


@pytest.mark.parametrize("kind", list(FILES)[:3])
def test_a_scale_50_times_too_large_ranks_first(kind):
    step = 1 if kind == "our tflite" else 3
    assert_each_wide_scale_ranks_first(digits.float_graph(), FILES[kind](), digits.images(3), step)


def test_a_scale_50_times_too_large_ranks_first_in_a_published_file():
    reference = qr.load(shared_path("models/pretrainedResnet.tflite"))
    data = shared_path("models/pretrainedResnet_quant.tflite").read_bytes()
    samples = np.load(shared_path("data/cifar10/calibration.npy"))[:3]
    assert_each_wide_scale_ranks_first(reference, data, samples, 4)


def test_clipping_is_blamed_on_its_layer_and_not_on_the_next():
    report = compare(
        digits.with_scale_times(digits.by_onnxruntime(), "relu_2_QuantizeLinear_Output", 0.1)
    )
    worst = report.layers[0]
    assert (worst.name, worst.cause, worst.option) == ("relu_2", "clipping", "--observer minmax")
    assert worst.clipped > 0.1


def test_an_inherited_error_is_not_a_layer_s_own():
    spoiled = digits.with_scale_times(digits.ours("tflite"), "relu_1:nhwc", 0.1)
    later = next(layer for layer in compare(spoiled).layers if layer.source == "relu_4")
    assert later.snr < 10 < 30 < later.own_snr


def test_coarse_weights_are_named():
    report = compare(digits.ours("onnx", weights="int4", **digits.PLAIN))
    assert report.layers[0].cause == "weight rounding"


def test_saturation_is_named_where_it_happens_and_noted_where_it_could():
    twin = digits.read(digits.by_onnxruntime())
    reference, samples = digits.float_graph(), digits.images(2)
    stock = qr.compare(reference, qr.Interpreter(twin, arithmetic="onnxruntime-avx2"), samples)
    assert stock.layers[0].cause == "16-bit saturation"
    exact = qr.compare(reference, twin, samples)
    assert exact.may_saturate == 5
    assert "--arithmetic onnxruntime-avx2" in exact.table()
    assert compare(digits.ours("onnx"), 1).may_saturate == 0


def with_unequal_channels():
    """The example model, with one channel of `relu_1` scaled up and its reader's weights down."""
    model = onnx.load(digits.MODEL)
    for tensor in model.graph.initializer:
        factor = {"3.weight": 300, "3.weight_bias": 300, "6.weight": 1 / 300}.get(tensor.name)
        if factor:
            array = onnx.numpy_helper.to_array(tensor).copy()
            array[0] *= factor
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return digits.read(model.SerializeToString())


@pytest.mark.filterwarnings("ignore:.*COLLAPSED")
def test_following_the_advice_mends_unequal_channels():
    graph, samples = with_unequal_channels(), digits.images(30)
    before = qr.compare(graph, qr.quantize_model(graph, samples, **digits.PLAIN), samples[:4])
    worst = before.layers[0]
    assert (worst.source, worst.cause, worst.option) == ("relu_1", "unequal channels", "--equalize")
    mended = qr.quantize_model(graph, samples, **digits.PLAIN | {"equalize": True})
    after = qr.compare(graph, mended, samples[:4])
    assert before.outputs[0].snr < 15 < 30 < after.outputs[0].snr


@pytest.mark.slow
def test_following_the_advice_recovers_efficientnet(tmp_path):
    """All of our own remedies are off, but for those that the report asks for."""
    path = exported("efficientnet_b0.ra_in1k")
    folder = shared_path("data/imagenet/calibration")
    graph = qr.load(path)
    calibration = qr.load_samples(folder, graph, "imagenet")
    evaluation = qr.load_samples(folder.parent / "evaluation", graph, "imagenet")[::5]
    theirs = quantize_with_onnxruntime(path, tmp_path / "a.onnx", qr.feeds_for(graph, calibration))
    before = qr.compare(graph, qr.load(theirs), evaluation, layer_samples=4)
    advice = [word for layer in before.layers[:3] for word in shlex.split(layer.option)]
    plain = ["--observer=minmax", "--no-equalize", "--no-compensate-rounding", "--no-correct-bias"]
    data = ["--data", folder, "--preprocess", "imagenet"]
    quantref("quantize", path, *data, *plain, *advice, "-o", tmp_path / "b.onnx")
    after = qr.compare(graph, qr.load(tmp_path / "b.onnx"), evaluation, layer_samples=1)
    print(advice, before.outputs, after.outputs)
    assert before.outputs[0].agreement < 0.6 < 0.9 < after.outputs[0].agreement


def test_labels_add_both_accuracies():
    twin = digits.read(digits.with_scale_times(digits.ours("tflite"), "relu_2:nhwc", 200))
    samples, labels = np.load(digits.TEST)[:60], np.load(digits.LABELS)[:60]
    report = qr.compare(digits.float_graph(), twin, samples, labels=labels, layer_samples=1)
    expected = [qr.evaluate(graph, samples, labels) for graph in (digits.float_graph(), twin)]
    assert list(report.accuracy) == expected
    assert expected[0].top1 > 0.95 > expected[1].top1


def test_memory_is_flat_in_the_number_of_samples():
    x = ops.variable("x", [1, 20_000])
    params = qr.QuantParams.from_range(-4, 4)
    graphs = qr.Graph([x], [ops.relu(x)]), qr.Graph([x], [ops.relu(ops.quantize(x, quant=params))])

    def peak(count):
        samples = (np.random.default_rng(i).standard_normal(20_000) for i in range(count))
        tracemalloc.start()
        qr.compare(*graphs, samples, layer_samples=4)
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(10) * 1.2 > peak(100)


def test_unlike_or_swapped_models_are_refused():
    twin = digits.read(digits.ours("tflite"))
    with pytest.raises(qr.QuantrefError, match="give the float model first"):
        qr.compare(twin, digits.float_graph(), digits.images(1))
    with pytest.raises(qr.QuantrefError, match="has shape"):
        qr.compare(digits.float_graph(), twin.with_outputs(["view"]), digits.images(1))
    with pytest.raises(qr.QuantrefError, match="needs samples"):
        qr.compare(digits.float_graph(), twin)
