"""One model under two presets or backends, or against a device's tensors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref.analysis.segments import visible_tensors
from tests.support import digits
from tests.support.runtimes import Micro, random_inputs
from tests.support.shared import shared_path

MIDDLE = "relu_2:nhwc"


@pytest.fixture(scope="module")
def graph():
    return digits.read(digits.ours("tflite", io="int8"))


def stacked(traces):
    return {name: np.concatenate([trace[name] for trace in traces]) for name in traces[0]}


def device_dump(graph, count=2, arithmetic=None):
    interpreter = qr.Interpreter(graph, arithmetic=arithmetic)
    return stacked([interpreter.trace(x) for x in qr.feeds_for(graph, digits.images(count))])


def blamed(report):
    return [layer.name for layer in report.blamed]


def test_tflite_micro_s_outputs_are_explained_from_the_first_dense_layer():
    path = shared_path("models/ad01_int8.tflite")
    graph, micro = qr.load(path), Micro(path)
    feeds = [random_inputs(graph, seed) for seed in range(20)]
    report = qr.compare(graph, stacked([micro.run(x) for x in feeds]), feeds)
    assert graph.nodes[0].op.name == "Dense"
    assert report.first == graph.nodes[0].output.name
    assert report.explained_by[0] == "tflite-micro"
    assert "Under tflite-micro, this Dense has rounding double" in report.table()


def test_a_right_device_shows_no_difference(graph):
    report = qr.compare(graph, device_dump(graph))
    assert (report.first, report.largest, report.samples) == (None, 0, 2)
    assert "No difference" in report.table()


@settings(max_examples=8)
@given(layer=st.integers(2, 9), position=st.integers(0, 10**6), spreads=st.booleans())
def test_a_one_step_error_is_blamed_on_its_layer_alone(graph, layer, position, spreads):
    """It either arose on the device and spread, or is in the dump only."""
    dump = device_dump(graph, 1)
    name = visible_tensors(graph)[layer]
    dump[name].flat[position % dump[name].size] ^= 1
    if spreads:
        rest = qr.Interpreter(graph.replace(inputs=[graph.values[name]]))
        dump |= rest.trace(dump[name])
    report = qr.compare(graph, dump)
    assert (report.first, blamed(report)) == (name, [name])
    worst = report.layers[0]
    assert (worst.own_differing, worst.own_largest, worst.explained_by) == (1, 1, [])
    assert dump[name][tuple(worst.example.index)] == worst.example.actual != worst.example.expected


def test_a_fault_stands_out_among_rounding_differences(graph):
    dump = device_dump(graph, 4, "xnnpack")
    dump[MIDDLE].flat[100] ^= 16
    report = qr.compare(graph, dump)
    assert len(report.blamed) > 1
    assert [layer.name for layer in report.blamed if not layer.explained_by] == [MIDDLE]
    assert f"but not '{MIDDLE}'" in report.table()


def test_a_rounding_rule_explains_what_no_preset_does(graph):
    floor = qr.PRESETS["litert"].derive("device", rounding="floor")
    report = qr.compare(graph, device_dump(graph, 2, floor))
    assert report.explained_by == ["rounding=floor"]


def test_two_presets_and_two_backends(graph):
    samples = digits.images(4)
    report = qr.compare(graph, qr.Interpreter(graph, arithmetic="xnnpack"), samples)
    ours, theirs = device_dump(graph, 4), device_dump(graph, 4, "xnnpack")
    counts = {name: np.count_nonzero(ours[name] != theirs[name]) for name in ours}
    assert {layer.name: layer.differing for layer in report.layers} == counts
    assert report.first == next(name for name in counts if counts[name])
    assert "xnnpack" in report.explained_by
    reloaded = digits.read(digits.ours("tflite", io="int8"))
    assert qr.compare(graph, qr.Interpreter(reloaded, "numpy"), samples).first is None


def test_onnx_pairs_under_two_presets():
    graph = digits.read(digits.by_onnxruntime())
    stock = qr.Interpreter(graph, arithmetic="onnxruntime-avx2")
    report = qr.compare(graph, stock, digits.images(1))
    assert report.explained_by == ["onnxruntime-avx2"]
    assert "saturate_pairs True" in report.rule


def test_floats_may_differ_by_their_order_of_summing():
    graph = digits.float_graph()
    assert qr.compare(graph, qr.Interpreter(graph, "numpy"), digits.images(2)).first is None
    dump = device_dump(graph)
    dump["relu_2"] *= 1.01
    assert blamed(qr.compare(graph, dump)) == ["relu_2"]


@pytest.mark.parametrize("form", ["npz", "npy", "raw", "real", "wide"])
def test_each_form_of_dump_reads_the_same(graph, tmp_path, form):
    dump = device_dump(graph)
    dump[MIDDLE][1, 2, 3, 4] ^= 1
    np.savez(tmp_path / "dump.npz", **dump)
    for name, codes in dump.items():
        stem = name.replace(":", "_").replace("/", "_")
        if form == "raw":
            codes.tofile(tmp_path / f"{stem}.bin")
        else:
            real = qr.dequantize(codes, graph.values[name].type.quant)
            np.save(tmp_path / stem, {"real": real, "wide": codes.astype(int)}.get(form, codes))
    report = qr.compare(graph, tmp_path / "dump.npz" if form == "npz" else tmp_path)
    assert blamed(report) == [MIDDLE]
    assert (report.layers[0].example.sample, report.layers[0].example.index) == (1, [0, 2, 3, 4])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda codes: codes[:1], "runs out after 1 samples"),
        (lambda codes: np.concatenate([codes, codes]), "more values than 2 samples"),
        (lambda codes: codes.transpose(0, 3, 1, 2), r"has shape \[2, 48, 8, 8\]"),
        (lambda codes: codes.view(np.uint8), "do not fit int8"),
    ],
)
def test_a_dump_that_does_not_fit_is_refused(graph, change, message):
    with pytest.raises(qr.QuantrefError, match=message):
        qr.compare(graph, {MIDDLE: change(device_dump(graph)[MIDDLE])}, digits.images(2))


def test_a_fused_name_goes_by_its_first_part():
    data = digits.ours("tflite", io="int8")
    graph = digits.read(digits.renamed_tflite(data, lambda _, name: f"{name};{'fused/' * 50}"))
    dump = {name.partition(";")[0]: codes for name, codes in device_dump(graph).items()}
    dump[MIDDLE].flat[0] ^= 1
    report = qr.compare(graph, dump)
    assert report.unmatched == []
    assert f" {MIDDLE};... " in report.table()


def test_unknown_names_are_listed_or_refused(graph):
    dump = device_dump(graph)
    assert qr.compare(graph, dump | {"scratch": np.zeros(3)}).unmatched == ["scratch"]
    with pytest.raises(qr.QuantrefError, match="none of the tensors"):
        qr.compare(graph, {"scratch": np.zeros(3)}, digits.images(1))
    with pytest.raises(qr.QuantrefError, match="lacks input 'image'"):
        qr.compare(graph, {MIDDLE: dump[MIDDLE]})
