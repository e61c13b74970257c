"""The final check, and raising layers until a score holds."""

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.quantization.check import noise_and_signal
from tests.support.command import quantref
from tests.support.digits import PLAIN
from tests.support.float_models import each_target, graph_of, normal, run_file, run_float, weights

SAMPLES = normal(120, 16)


def fragile():
    """Two layers carry a channel so wide that, without equalization, it drowns the rest."""
    x = y = ops.variable("x", (1, 16))
    wide = np.float32([500, *[1] * 15])
    turn = np.linalg.qr(normal(16, 16))[0]
    stack = {
        "a": turn,
        "spread": turn * wide[:, None],
        "gather": turn * (wide == 1),
        "b": turn,
        "c": turn,
    }
    for name, w in stack.items():
        y = ops.dense(y, w, name=name)
    return graph_of([x], ops.dense(y, weights(5, 16), name="head"))


LABELS = run_float(fragile(), SAMPLES).argmax(1)


def search(**options):
    return qr.quantize_with_report(fragile(), SAMPLES, threads=1, **PLAIN | options)


@each_target
def test_a_collapse_is_reported_with_its_layers(target):
    with pytest.warns(qr.QuantizationWarning, match="COLLAPSED"):
        qr.quantize_model(fragile(), SAMPLES, target=target, **PLAIN)
    assert search(target=target).culprits[0] in ("spread", "gather")


@each_target
def test_the_reported_figure_is_the_real_runtimes_on_unseen_samples(target):
    unseen = normal(9, 16, seed=1)
    report = search(target=target, equalize=True, validation=unseen)
    errors = run_file(report.graph, unseen, "onnxruntime") - run_float(fragile(), unseen)
    assert report.outputs[0].noise == pytest.approx(np.square(errors).sum(), rel=1e-4)
    assert (report.samples, report.collapsed) == (9, False)


def test_held_out_samples_shape_nothing():
    """A range reaches the largest sample that it saw, and a tenth of the samples do not count."""
    x = ops.variable("x", (1, 16))
    graph = graph_of([x], ops.dense(x, weights(4, 16)))

    def sees(index):
        samples = SAMPLES[:5].copy()
        samples[index % 5, 0] = 100 + index
        small = qr.quantize_with_report(graph, samples, io="int8", **PLAIN).graph
        return small.inputs[0].type.quant.scale > 0.3

    assert {bool(sees(index)) for index in range(20)} == {True, False}


@each_target
@pytest.mark.parametrize("raise_to", ["float32", "int16"])
def test_max_drop_raises_the_fewest_layers(target, raise_to):
    stages = set()
    report = search(
        target=target,
        labels=LABELS,
        max_drop=0.1,
        raise_to=raise_to,
        equalize=False,
        progress=lambda stage, done, total: stages.add(stage),
    )
    # onnxruntime's dense layers can return floats, so there the reader alone needs raising.
    is_reader_enough = (target, raise_to) == ("onnx", "float32")
    assert set(report.raised) == ({"gather"} if is_reader_enough else {"spread", "gather"})
    assert report.score == np.mean(run_file(report.graph, SAMPLES).argmax(1) == LABELS) >= 0.9
    assert {"ranking layers", "trying precisions"} <= stages


def test_a_model_that_scores_well_enough_is_left_alone():
    report = search(labels=LABELS, max_drop=0.1, equalize=True)
    assert (report.raised, report.problems) == ((), ())


def test_a_metric_of_ones_own():
    expected = run_float(fragile(), SAMPLES)
    report = search(
        metric=lambda g: -np.abs(run_float(g, SAMPLES) - expected).mean(), max_drop=0.05
    )
    assert set(report.raised) == {"spread", "gather"}


def test_the_best_so_far_comes_back_when_time_runs_out():
    report = search(labels=LABELS, max_drop=0.1, time_budget=1e-6)
    assert "the time budget ran out" in report.problems[0]
    assert report.score == np.mean(run_file(report.graph, SAMPLES).argmax(1) == LABELS)


def test_the_command_exits_with_an_error_on_a_collapse_and_mends_it_with_max_drop(tmp_path):
    qr.save(fragile(), tmp_path / "model.onnx")
    np.save(tmp_path / "samples.npy", SAMPLES)
    np.save(tmp_path / "labels.npy", LABELS)
    command = ["quantize", tmp_path / "model.onnx", "--data", tmp_path / "samples.npy"]
    command += ["-o", tmp_path / "small.tflite", "--no-equalize"]
    assert "COLLAPSED" in quantref(*command, status=1).stdout
    mended = quantref(*command, "--labels", tmp_path / "labels.npy", "--max-drop", 10)
    assert "Raised 2 layers to float32" in mended.stdout
    assert np.mean(run_file(qr.load(tmp_path / "small.tflite"), SAMPLES).argmax(1) == LABELS) >= 0.9


@pytest.mark.parametrize("scale", [1, 2.0**-100, 2.0**100])
@pytest.mark.parametrize("mask", [[], [-np.inf, np.nan]])
def test_noise_and_signal_hold_at_any_scale_and_leave_out_masks(scale, mask):
    expected, actual = (np.float32([*pair, *mask]) * np.float32(scale) for pair in ([3, 4], [3, 2]))
    assert noise_and_signal(expected, actual).tolist() == [4 * scale**2, 25 * scale**2]
