"""Golden vectors, as a hardware or firmware team reads them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import quantref as qr
from quantref.formats.vectors import identifier
from tests.support import digits
from tests.support.runtimes import random_inputs, trace_litert
from tests.support.shared import shared_path

REBUILD = Path(__file__).parents[1] / "support" / "rebuild_layers.py"


def output_of(*command):
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def graph():
    return digits.read(digits.ours("tflite"))


@pytest.mark.parametrize(
    ("target", "file_format", "layers"),
    [("tflite", "npy", 7), ("tflite", "hex", 7), ("onnx", "npy", 6)],
)
def test_layers_are_rebuilt_from_the_files_alone(tmp_path, target, file_format, layers):
    qr.dump(digits.read(digits.ours(target)), digits.TEST, tmp_path, format=file_format)
    assert int(output_of(sys.executable, "-I", REBUILD, tmp_path)) == layers


@pytest.mark.parametrize("name", ["kws_ref_model", "mobilenet_v1_0.25_128_quant"])
def test_every_layer_of_a_published_model_holds_litert_s_bytes(tmp_path, name):
    path = shared_path(f"models/{name}.tflite")
    graph = qr.load(path)
    feeds = random_inputs(graph)
    manifest = qr.dump(graph, [feeds], tmp_path)
    tensors = [each for layer in manifest["layers"] for each in layer["inputs"] + layer["outputs"]]
    files = {tensor["name"]: tmp_path / tensor["file"] for tensor in tensors}
    for tensor, expected in trace_litert(path, feeds).items():
        assert np.array_equal(np.load(files[tensor]), expected)
    assert int(output_of(sys.executable, "-I", REBUILD, tmp_path)) >= 10


FIRMWARE = """
#include <stdio.h>
#include "golden.h"
int main(void) {
  const int channels = sizeof layer1_rescale_shift / sizeof *layer1_rescale_shift;
  int equal = 0;
  for (int i = 0; i < LAYER1_ACCUMULATORS_COUNT; i++) {
    int c = i % channels;
    int64_t a = layer1_accumulators[i];
    int64_t y = a * layer1_rescale_multiplier[c] + layer1_rescale_offset[c];
    y = ((y - (a < 0 ? layer1_rescale_tie[c] : 0)) >> layer1_rescale_shift[c]) + LAYER1_ZERO_POINT;
    y = y < LAYER1_LOW ? LAYER1_LOW : y > LAYER1_HIGH ? LAYER1_HIGH : y;
    equal += y == LAYER1_OUTPUT_0[i];
  }
  printf("%d", equal);
  return 0;
}
"""


def test_c_headers_compile_and_agree_whatever_the_tensors_are_called(tmp_path):
    names = ["<script>", "../x", "=1+1", "*/ int x; /*", "a\nb", "X", "x", "é", "int", "9"]
    data = digits.renamed_tflite(
        digits.ours("tflite"), lambda i, _: names[i % 10] + "/" * (i // 10)
    )
    folder = tmp_path / "inner" / "dump"
    folder.parent.mkdir()
    manifest = qr.dump(digits.read(data), digits.TEST, folder, format="c")
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == {
        folder / name for name in [*manifest["files"], "manifest.json"]
    }
    (tmp_path / "main.c").write_text(FIRMWARE)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Werror", f"-I{folder}"]
    output_of("cc", *flags, tmp_path / "main.c", "-o", tmp_path / "main")
    assert int(output_of(tmp_path / "main")) == 8 * 8 * 32


def test_verilog_reads_the_hex_files(graph, tmp_path):
    entry = qr.dump(graph, digits.TEST, tmp_path / "hex", format="hex")["layers"][9]["accumulators"]
    (tmp_path / "bench.v").write_text(
        "module bench; reg signed [31:0] sums [0:9]; integer i; initial begin "
        f'$readmemh("{tmp_path / "hex" / entry["file"]}", sums); '
        'for (i = 0; i < 10; i = i + 1) $display("%0d", sums[i]); end endmodule\n'
    )
    output_of("iverilog", "-o", tmp_path / "bench", tmp_path / "bench.v")
    qr.dump(graph, digits.TEST, tmp_path / "npy")
    expected = np.load(tmp_path / "npy" / "layer9_accumulators.npy").ravel().tolist()
    assert min(expected) < 0
    assert list(map(int, output_of("vvp", tmp_path / "bench").split())) == expected


@given(st.text(), st.text())
def test_any_name_gives_an_identifier_of_its_own(first, second):
    assert re.fullmatch("t_[a-z0-9_]{1,48}", identifier(first))
    assert (identifier(first) == identifier(second)) == (first == second)


def test_a_dump_replaces_only_an_earlier_dump(graph, tmp_path):
    qr.dump(graph, digits.TEST, tmp_path, format="hex")
    qr.dump(graph, digits.TEST, tmp_path)
    assert not list(tmp_path.glob("*.hex"))
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(qr.QuantrefError, match="other files"):
        qr.dump(graph, digits.TEST, tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_an_interrupted_dump_leaves_the_old_one(graph, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    qr.dump(graph, digits.TEST, tmp_path / "dump")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(KeyboardInterrupt):
        qr.dump(graph, digits.TEST, tmp_path / "dump", format="c", progress=interrupt)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_dump_reads_back_as_a_device_s(graph, tmp_path):
    qr.dump(graph, digits.TEST, tmp_path)
    report = qr.compare(graph, tmp_path)
    assert (report.first, len(report.layers)) == (None, len(graph.activations))
