"""Each command, as a user meets it."""

import json
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import quantref as qr
from quantref import ops
from quantref.cli import main
from tests.support import digits
from tests.support.command import quantref
from tests.support.shared import shared_path

DATA = ("--data", "test.npy")
FEW = (*DATA, "--limit", 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in (digits.MODEL, digits.TEST, digits.LABELS):
        shutil.copy(path, tmp_path)
    (tmp_path / "int8.tflite").write_bytes(digits.ours("tflite", io="int8"))
    return tmp_path


def test_inspect_prints_the_graph_and_its_arithmetic():
    result = quantref("inspect", "int8.tflite")
    assert str(qr.load("int8.tflite")) in result.stdout
    assert "5 Conv2D" in result.stdout
    assert "Arithmetic: litert (ai-edge-litert" in result.stderr
    assert "Conv2D(" not in quantref("inspect", "int8.tflite", "--summary").stdout


def test_inspect_implies_no_exactness_while_shapes_are_open():
    x = qr.ops.variable("x", ("n", 4), quant=qr.QuantParams(0.1))
    qr.save(qr.Graph(x, qr.ops.relu(x)), "open.tflite")
    assert "depends on the inputs' shapes" in quantref("inspect", "open.tflite").stderr
    assert "depends on" not in quantref("inspect", "int8.tflite").stderr


def test_unverified_nodes_are_named():
    result = quantref("run", "int8.tflite", *FEW, "--arithmetic", "cmsis-nn")
    assert re.search("Not verified.*\n  Conv2D: relu:nhwc", result.stderr)
    assert "Not verified" not in quantref("run", "int8.tflite", *FEW).stderr


def test_fallbacks_are_named():
    x = ops.variable("x", [4, 4])
    qr.save(qr.Graph([x], [ops.einsum(x, equation="ii->i", name="rare")]), "rare.onnx")
    assert re.search("No kernel.*\n  Einsum: ", quantref("inspect", "rare.onnx").stderr)


def test_run_saves_what_the_interpreter_gives():
    quantref("run", "int8.tflite", *DATA, "-o", "out.npy")
    outputs = qr.Interpreter(qr.load("int8.tflite")).run_many("test.npy")
    assert np.array_equal(np.load("out.npy"), np.concatenate([each["scores"] for each in outputs]))


def test_run_scores_a_data_set():
    result = quantref("run", "digits.onnx", *DATA, "--labels", "test_labels.npy", "-o", "out.npz")
    right = np.load("out.npz")["scores"].argmax(1) == np.load("test_labels.npy")
    assert f"top-1 {right.mean():.2%}" in result.stdout
    assert "on 597 examples" in result.stdout


def test_a_limit_takes_every_class_of_a_set_that_cycles_through_them():
    x = ops.variable("x", [1, 1])
    qr.save(qr.Graph([x], [ops.relu(x, name="y")]), "copy.onnx")
    np.save("cycle.npy", np.arange(1000).reshape(-1, 1) % 10)
    quantref("run", "copy.onnx", "--data", "cycle.npy", "--limit", 100, "-o", "out.npy")
    assert np.load("out.npy").shape == (100, 1)
    assert set(np.load("out.npy").ravel()) == set(range(10))


@pytest.mark.filterwarnings("default")
def test_unscaled_pixels_are_pointed_out():
    np.save("pixels.npy", np.load("test.npy") * 15)
    result = quantref("run", "int8.tflite", "--data", "pixels.npy")
    assert (
        "Warning: the samples go from 0 to 240, but input 'image' holds only 0 to 16"
        in result.stderr
    )
    assert "Warning" not in quantref("run", "int8.tflite", *DATA).stderr


def test_a_saved_trace_is_a_device_dump():
    quantref("run", "int8.tflite", *FEW, "--trace", "--arithmetic", "xnnpack", "-o", "trace.npz")
    assert "explained by: xnnpack" in quantref("compare", "int8.tflite", "trace.npz").stdout
    quantref("compare", "int8.tflite", "trace.npz", "--max-steps", 0, status=1)
    quantref("compare", "int8.tflite", "trace.npz", "--max-steps", 0, "--arithmetic", "xnnpack")


def test_compare_writes_its_reports_and_sets_the_status(folder):
    spoiled = digits.with_scale_times(digits.ours("tflite"), "relu_2:nhwc", 50)
    (folder / "spoiled.tflite").write_bytes(spoiled)
    files = ("--json", "report.json", "--html", "report.html")
    result = quantref(
        "compare", "digits.onnx", "spoiled.tflite", *FEW, *files, "--min-snr", 30, status=1
    )
    assert "1. relu_2:nhwc: range too wide" in result.stdout
    assert "below 30" in result.stderr
    assert json.loads((folder / "report.json").read_text())["layers"][0]["name"] == "relu_2:nhwc"
    assert (folder / "report.html").read_text().startswith("<!DOCTYPE html>")
    quantref(
        "compare", "digits.onnx", "int8.tflite", *FEW, "--min-snr", 30, "--min-agreement", "99%"
    )


def test_compare_takes_one_model_on_two_backends():
    result = quantref("compare", "int8.tflite", *FEW, "--backend-b", "numpy", "--max-steps", 0)
    assert "litert on cpu against litert on numpy" in result.stdout


def test_dump_takes_the_chosen_sample(folder):
    quantref("dump", "int8.tflite", *DATA, "--sample", 5, "-o", "vectors")
    first = json.loads((folder / "vectors/manifest.json").read_text())["layers"][0]["inputs"][0]
    feeds = next(qr.feeds_for(qr.load("int8.tflite"), np.load("test.npy")[5:]))
    assert np.array_equal(np.load(folder / "vectors" / first["file"]), feeds["image"])


def test_bench_lists_the_layers():
    lines = quantref("bench", "int8.tflite", "--layers", "--seconds", 0).stdout.splitlines()
    assert lines[0].endswith("GMAC/s")
    assert sum(line.startswith("Conv2D") for line in lines) >= 4
    assert lines[-1].startswith("Run: median")


def test_bench_asks_for_free_dimensions():
    x = ops.variable("x", ["batch", "length"])
    qr.save(qr.Graph([x], [ops.relu(x)]), "free.onnx")
    assert "--dim 'length=N'" in quantref("bench", "free.onnx", status=2).stderr
    result = quantref("bench", "free.onnx", "--dim", "length=7", "--layers", "--seconds", 0)
    assert " 1x7 " in result.stdout
    assert "float32[n, 5]" in quantref("inspect", "free.onnx", "--shape", "x=n,5").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect absent.onnx", "absent.onnx: No such file"),
        ("inspect test.npy", "must end in .tflite or .onnx"),
        ("inspect cut.tflite", "cut.tflite"),
        ("inspect foreign.onnx", "foreign.onnx"),
        ("run digits.onnx", "--data"),
        ("run digits.onnx --data absent.npy", "absent.npy: No such file"),
        ("run digits.onnx --data digits.onnx", "holds no samples"),
        ("run digits.onnx --data narrow.npy", "does not suit input 'image'"),
        ("run digits.onnx --data two.npz", "the model's inputs are ['image']"),
        ("run digits.onnx --data words.npy", "takes real numbers"),
        ("run digits.onnx --data none.npy", "no samples"),
        ("run digits.onnx --data test.npy --labels three.npy", "3 labels"),
        ("run digits.onnx --data test.npy -o out.txt", "must end in .npz or .npy"),
        ("run digits.onnx --data test.npy -o absent/out.npy", "no folder absent"),
        ("run digits.onnx --data test.npy -o ./test.npy", "also an input"),
        ("run digits.onnx --data test.npy -o link.npy", "also an input"),
        ("run digits.onnx --data test.npy --labels three.npy -o three.npy", "also an input"),
        ("run digits.onnx --data test.npy --device 0", "only the opencl backend"),
        ("run digits.onnx --data test.npy --preprocess unit", "applies to images"),
        ("compare int8.tflite --data test.npy", "give B"),
        ("compare digits.onnx int8.tflite", "--data"),
        ("compare int8.tflite digits.onnx --data test.npy", "float model first"),
        ("compare digits.onnx int8.tflite --data test.npy --json int8.tflite", "also an input"),
        ("compare digits.onnx int8.tflite --data test.npy --json a --html a", "same path"),
        ("compare digits.onnx int8.tflite --data test.npy --max-steps 1", "--min-snr"),
        ("compare int8.tflite two.npz --data test.npy", "none of the tensors"),
        ("compare int8.tflite absent --data test.npy", "absent: No such file"),
        ("dump int8.tflite --data test.npy -o .", "other files"),
        ("dump int8.tflite --data test.npy -o three.npy", "three.npy"),
        ("dump int8.tflite --data test.npy -o new --sample 597", "no sample 597"),
        ("bench digits.onnx --dim width=3", "no input has a dimension"),
    ],
)
def test_a_user_s_error_gives_one_message_and_changes_no_file(folder, arguments, message):
    (folder / "cut.tflite").write_bytes((folder / "int8.tflite").read_bytes()[:5000])
    (folder / "link.npy").symlink_to("test.npy")
    shutil.copy("int8.tflite", "foreign.onnx")
    arrays = {
        "narrow": np.zeros((2, 8, 7)),
        "words": np.full((2, 8, 8), "a"),
        "none": np.zeros((0, 8, 8)),
        "three": np.arange(3),
    }
    for name, array in arrays.items():
        np.save(name, array)
    np.savez("two.npz", a=np.zeros(3), b=np.zeros(3))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = quantref(*arguments.split(), status=2)
    assert result.stderr.count("Error: ") == 1
    assert message in result.stderr.splitlines()[-1]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_devices_lists_them_or_says_what_to_install():
    result = CliRunner().invoke(main, ["devices"], catch_exceptions=False)
    expected = r"0: .+ GiB" if result.exit_code == 0 else "Error: .*install"
    assert re.match(expected, result.output)


def test_the_quick_start_prints_float_against_int8(capsys):
    runpy.run_path(digits.EXAMPLES / "quickstart.py", run_name="__main__")
    rows = re.findall(r"(\w+) +([\d.]+)% +([\d.]+) kB +[\d.]+ us", capsys.readouterr().out)
    (before, before_size), (after, after_size) = (map(float, row[1:]) for row in rows)
    assert [row[0] for row in rows] == ["float32", "int8"]
    assert after > before - 1 > 97
    assert after_size < before_size / 2.5


def test_a_custom_operator_is_refused():
    result = quantref("inspect", shared_path("models/person_detect_vela.tflite"), status=2)
    assert "ethos-u" in result.stderr


def test_importing_the_package_loads_no_heavy_library():
    script = "import sys, quantref.cli; print(*sys.modules)"
    root = digits.EXAMPLES.parent
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split()
    heavy = {"PIL", "jinja2", "matplotlib", "onnx", "pyopencl", "rich", "scipy", "tflite"}
    assert heavy.isdisjoint(modules)
    assert all(getattr(qr, name) is not None for name in qr.__all__)
