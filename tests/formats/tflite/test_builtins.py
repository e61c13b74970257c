"""Each builtin against LiteRT: as read from a file, and as written again."""

from pathlib import Path

import pytest

import quantref as qr
from quantref.formats.tflite import read, write
from quantref.formats.tflite.builtins import READERS
from tests.support.backends import BACKENDS
from tests.support.runtimes import LiteRT
from tests.support.tflite_builtins import EXAMPLES
from tests.support.tflite_files import assert_same_tensors


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_builtin_matches_litert(example):
    # The reference kernel of this one leaves out the last neighbour, unlike every other.
    kernels = "optimized" if example.name == "LOCAL_RESPONSE_NORMALIZATION" else "reference"
    expected = LiteRT(example.file(), kernels).run(example.feeds)
    graph = read(example.file([array.shape for array in expected.values()]))
    for backend in BACKENDS:
        assert_same_tensors(qr.Interpreter(graph, backend).run(example.feeds), expected, 1e-5)
    rewritten = write(graph)
    assert_same_tensors(LiteRT(rewritten, kernels).run(example.feeds), expected, 1e-6)
    assert_same_tensors(qr.Interpreter(read(rewritten), "numpy").run(example.feeds), expected, 1e-5)


def test_every_builtin_has_an_example():
    elsewhere = {"QUANTIZE", "UNIDIRECTIONAL_SEQUENCE_LSTM", "CUSTOM TFLite_Detection_PostProcess"}
    assert {example.name for example in EXAMPLES} == READERS.keys() - elsewhere


def test_the_manual_lists_every_builtin():
    manual = (Path(__file__).parents[3] / "docs/tflite.md").read_text()
    assert [name for name in READERS if f"`{name.removeprefix('CUSTOM ')}`" not in manual] == []
