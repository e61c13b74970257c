"""Bad files and bad inputs end in a QuantrefError that names the cause."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest

import quantref as qr
from quantref.formats.tflite import read, write
from quantref.formats.tflite.encode import encode
from tests.support import digits
from tests.support.backends import each_backend
from tests.support.runtimes import random_inputs
from tests.support.shared import shared_path
from tests.support.tflite_builtins import EXAMPLES, real, weights
from tests.support.tflite_files import OneOperation, assert_same_tensors


def dense():
    return OneOperation("FULLY_CONNECTED", [real(4, 6), weights(5, 6), weights(5)])


def unsupported_operators():
    model = dense().records()
    [subgraph] = model.subgraphs
    for name in ("SVDF", "CUSTOM Mine", "SVDF"):
        subgraph.operations += OneOperation(name, []).records().subgraphs[0].operations
    return encode(model)


BAD_FILES = {
    "missing": (None, "bad.tflite"),
    "empty": (lambda: b"", "not a TFLite model|empty"),
    "truncated": (lambda: dense().file()[:-150], "truncated"),
    "foreign": (digits.MODEL.read_bytes, "not a TFLite model"),
    "unsupported": (unsupported_operators, r"SVDF \(2 times\), CUSTOM Mine"),
    "vela": (lambda: shared_path("models/person_detect_vela.tflite").read_bytes(), "ethos-u"),
}


def bad_file(kind, folder):
    path = folder / "bad.tflite"
    if content := BAD_FILES[kind][0]:
        path.write_bytes(content())
    return path


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(kind, tmp_path):
    path = bad_file(kind, tmp_path)
    with pytest.raises(qr.QuantrefError, match=BAD_FILES[kind][1]) as caught:
        qr.load(path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("kind", ["missing", "truncated", "foreign", "vela"])
def test_the_command_prints_one_message_and_fails(kind, tmp_path):
    command = [sys.executable, "-m", "quantref", "inspect", bad_file(kind, tmp_path)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    [message] = result.stderr.splitlines()
    assert "bad.tflite" in message
    assert not result.stdout


def damaged(model, change):
    change(model.subgraphs[0], model.subgraphs[0].operations[0])
    return encode(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph, op: op.inputs.__setitem__(1, 99), "no tensor 99"),
        (lambda graph, op: op.inputs.clear(), "cannot take 0 inputs"),
        (lambda graph, op: graph.inputs.clear(), "'x0' is read before anything writes it"),
        (lambda graph, op: graph.operations.append(op), "'y0' is written twice"),
        (lambda graph, op: graph.tensors[1].shape.append(2), "'c1'.*holds 120 bytes"),
        (lambda graph, op: graph.tensors[0].shape.extend([2**30] * 2), "over the limit"),
        (lambda graph, op: setattr(graph.tensors[0], "type", 5), "STRING"),
        (lambda graph, op: op.options.update(FusedActivationFunction=5), "Activation.* 5"),
    ],
)
def test_an_inconsistent_file_names_what_is_wrong(change, message):
    with pytest.raises(qr.QuantrefError, match=message):
        read(damaged(dense().records(), change))


@pytest.mark.parametrize("seed", range(4))
def test_mutated_files_load_or_are_refused(seed):
    rng = np.random.default_rng(seed)
    outcomes = set()
    for example in EXAMPLES:
        data = np.frombuffer(example.file(), np.uint8).copy()
        data[rng.integers(8, len(data), 2)] = rng.choice([0, 1, 2, 3, 127, 255], 2)
        outcome = "refused"
        with contextlib.suppress(qr.QuantrefError):
            write(read(data.tobytes()))
            outcome = "loaded"
        outcomes.add(outcome)
    assert outcomes == {"loaded", "refused"}


@each_backend
def test_wrong_inputs_are_named(backend):
    interpreter = qr.Interpreter(read(dense().file()), backend)
    [x] = dense().feeds.values()
    interpreter.run(x)
    for inputs, message in [
        ({"image": x}, "image.*x0|x0.*image"),
        (x[:, :5], r"x0.*4, 6"),
        (x.astype(np.float64), "x0.*float32"),
    ]:
        with pytest.raises(qr.QuantrefError, match=message):
            interpreter.run(inputs)


@each_backend
def test_strided_inputs_work_and_results_are_never_overwritten(backend):
    graph = read(digits.ours("tflite"))
    interpreter = qr.Interpreter(graph, backend)
    [first], [second] = (random_inputs(graph, seed).values() for seed in (0, 1))
    kept = interpreter.run(first)
    expected = {name: array.copy() for name, array in kept.items()}
    for strided in (np.asfortranarray(first), first.repeat(2, -2)[..., ::2, :]):
        assert_same_tensors(interpreter.run(strided), expected)
    later = interpreter.run(second)
    assert_same_tensors(kept, expected)
    assert not any(np.shares_memory(later[name], kept[name]) for name in kept)
