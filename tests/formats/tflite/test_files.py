"""What a file holds besides its operators: signatures, metadata, and where its buffers lie."""

import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import quantref as qr
from quantref import ops
from quantref.formats.tflite import read, write
from quantref.formats.tflite.decode import decode
from quantref.formats.tflite.encode import encode
from quantref.formats.tflite.records import Model, Signature
from quantref.graph import constant
from tests.support import digits
from tests.support.runtimes import LiteRT, random_inputs, run_litert
from tests.support.shared import shared_path
from tests.support.tflite_files import Fed, OneOperation, assert_same_tensors

X = np.arange(6, dtype=np.float32).reshape(2, 3)
METADATA = {"min_runtime_version": b"1.5.0", "notes": bytes(range(256))}


def two_signatures():
    """`shift` subtracts its inputs, and `scale` multiplies by weights."""
    subtract = OneOperation("SUB", [Fed(X), Fed(X)])
    dense = OneOperation("FULLY_CONNECTED", [Fed(X), np.eye(3, dtype=np.float32) * 2, None])
    subgraphs = [each.records([X.shape]).subgraphs[0] for each in (subtract, dense)]
    signatures = [
        Signature("shift", 0, {"by": 1, "value": 0}, {"shifted": 2}),
        Signature("scale", 1, {"value": 0}, {"scaled": 2}),
    ]
    return Model(subgraphs, signatures, "two entry points", METADATA, {"labels.txt": b"a\nb\n"})


def assert_has_both_signatures(file):
    interpreter = LiteRT(file).interpreter
    shifted = interpreter.get_signature_runner("shift")(value=X, by=2 * X)
    assert_same_tensors(shifted, {"shifted": 0 - X})
    assert_same_tensors(interpreter.get_signature_runner("scale")(value=X), {"scaled": 2 * X})


def test_a_signature_picks_a_subgraph_and_names_its_ends(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(encode(two_signatures()))
    assert_has_both_signatures(path)
    shift = qr.Interpreter(qr.load(path, signature="shift"))
    assert_same_tensors(shift.run({"value": X, "by": 2 * X}), {"shifted": 0 - X})
    assert_same_tensors(qr.Interpreter(qr.load(path, signature="scale")).run(X), {"scaled": 2 * X})
    assert [value.name for value in qr.load(path).inputs] == ["x0", "x1"]
    with pytest.raises(qr.QuantrefError, match=r"no signature 'other'.*'shift', 'scale'"):
        qr.load(path, signature="other")


@pytest.mark.parametrize("signature", [None, "shift", "scale"])
def test_rewriting_keeps_signatures_and_metadata(signature, tmp_path):
    path = tmp_path / "model.tflite"
    qr.save(read(encode(two_signatures()), signature=signature), path)
    assert_has_both_signatures(path)
    model = decode(path.read_bytes())
    assert (model.description, model.metadata) == ("two entry points", METADATA)
    with zipfile.ZipFile(path) as archive:
        assert archive.read("labels.txt") == b"a\nb\n"


def test_quantizing_keeps_signatures_and_metadata():
    graph = read(encode(two_signatures()), signature="scale")
    model = decode(write(qr.quantize_model(graph, [X])))
    assert METADATA.items() <= model.metadata.items()
    assert model.associated_files == {"labels.txt": b"a\nb\n"}
    assert [(s.key, *s.inputs, *s.outputs) for s in model.signatures] == [
        ("shift", "by", "value", "shifted"),
        ("scale", "value", "scaled"),
    ]


@pytest.mark.parametrize("name", ["tf2_mobilenet_v2_1.0_224_ptq", "mobilenet_v1_0.25_128_quant"])
def test_real_files_keep_their_metadata_and_labels(name):
    data = shared_path(f"models/{name}.tflite").read_bytes()
    before, after = decode(data), decode(write(read(data)))
    assert before.metadata
    assert replace(after, subgraphs=[]) == replace(before, subgraphs=[])


def test_a_new_file_has_a_default_signature():
    x = ops.variable("x", ("batch", 3))
    interpreter = LiteRT(qr.Graph([x], [ops.negate(x, name="y")])).interpreter
    np.testing.assert_array_equal(interpreter.get_signature_runner("serving_default")(x=X)["y"], -X)


def test_buffers_may_follow_the_flatbuffer():
    inline = digits.ours("tflite")
    outside = encode(decode(inline), max_inline_bytes=0)
    largest = max(
        (t.data for t in decode(inline).subgraphs[0].tensors if t.data is not None), key=len
    )
    assert outside.index(largest.tobytes()) > outside.index(b"Written by quantref")
    feeds = random_inputs(read(inline))
    expected = run_litert(inline, feeds)
    assert_same_tensors(run_litert(outside, feeds), expected)
    assert_same_tensors(qr.Interpreter(read(outside)).run(feeds), expected)
    with pytest.raises(qr.QuantrefError, match="truncated"):
        read(outside[:-1])


@given(
    st.sampled_from(["int4", "int8", "uint8", "int16", "int32", "int64"]),
    st.lists(st.integers(2, 5), min_size=1, max_size=4),
    st.text(min_size=1).filter(lambda name: name != "y"),
    st.data(),
)
def test_a_constant_survives_a_round_trip(dtype, shape, name, data):
    axis = data.draw(st.none() | st.integers(0, len(shape) - 1))
    rng = np.random.default_rng(shape)
    quant = qr.QuantParams(rng.uniform(0.1, 1, 1 if axis is None else shape[axis]), 0, dtype, axis)
    value = constant(rng.integers(-8, 8, shape).astype(quant.dtype), quant, name)
    [restored] = read(write(qr.Graph([], [value]))).outputs
    assert (restored.name, restored.type) == (name, value.type)
    np.testing.assert_array_equal(restored.data.astype(int), value.data.astype(int))
