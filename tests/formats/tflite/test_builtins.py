"""Each builtin against LiteRT: as read from a file, and as written again."""

from pathlib import Path

import numpy as np
import pytest

import quantref as qr
from quantref.formats.tflite import read, write
from quantref.formats.tflite.builtins import READERS
from tests.support.backends import BACKENDS
from tests.support.runtimes import LiteRT, random_inputs, run_litert
from tests.support.tflite_builtins import EXAMPLES
from tests.support.tflite_files import Fed, OneOperation, assert_same_tensors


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


@pytest.mark.parametrize("name", ["less", "less_equal", "greater", "greater_equal"])
def test_an_int16_comparison_is_written_so_that_its_scales_count(name):
    a, b = (
        qr.ops.variable(label, (999,), quant=qr.QuantParams(scale, 0, "int16"))
        for label, scale in (("a", 0.001), ("b", 0.0003))
    )
    graph = qr.Graph([a, b], getattr(qr.ops, name)(a, b, name="y"))
    feeds = random_inputs(graph)
    expected = getattr(np, name)(*(qr.dequantize(feeds[x.name], x.type.quant) for x in (a, b)))
    np.testing.assert_array_equal(run_litert(graph, feeds)["y"], expected)
    np.testing.assert_array_equal(qr.Interpreter(graph, "cpu", "litert").run(feeds)["y"], expected)


@pytest.mark.parametrize("name", ["LESS", "GREATER_EQUAL"])
def test_an_int16_comparison_in_a_file_ignores_its_scales_as_litert_does(name):
    codes = np.random.default_rng(0).integers(-999, 999, (2, 500), "int16")
    quants = [qr.QuantParams(scale, 0, "int16") for scale in (0.001, 0.0003)]
    operation = OneOperation(name, list(map(Fed, codes, quants)), outputs=("bool",))
    actual = qr.Interpreter(read(operation.file())).run(operation.feeds)
    assert_same_tensors(actual, run_litert(operation.file(), operation.feeds))
