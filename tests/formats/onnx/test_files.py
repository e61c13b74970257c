"""External data, damaged files, and what loading keeps in memory."""

import contextlib
import gc
import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref.formats.onnx import read
from tests.support.onnx_text import assert_same, normal, parse

PRODUCT = "g (float[2, N] x) => (float[] y) { product = MatMul (x, w) y = Add (product, b) }"
X, W, B = normal(2, 3), normal(3, 4), normal(4)


def run(path):
    return qr.Interpreter(qr.load(path)).run(X).values()


@pytest.mark.parametrize("one_file", [False, True])
def test_external_data(tmp_path, monkeypatch, one_file):
    options = {"all_tensors_to_one_file": one_file, "location": "weights", "size_threshold": 0}
    onnx.save(parse(PRODUCT, w=W, b=B), tmp_path / "m.onnx", save_as_external_data=True, **options)
    assert len(list(tmp_path.iterdir())) == (2 if one_file else 3)
    assert_same(run(tmp_path / "m.onnx"), [X @ W + B])
    monkeypatch.chdir(tmp_path)
    assert_same(run("m.onnx"), [X @ W + B])


def save_pointing_at(folder, **entries):
    """A model whose weights are wherever these external data entries say."""
    model = parse(PRODUCT, w=W, b=B)
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.fixture
def folder(tmp_path):
    """A model's folder. There are usable weights inside it and outside it."""
    folder = tmp_path / "model"
    for path in (folder / "data" / "w", tmp_path / "model-private" / "w"):
        path.parent.mkdir(parents=True)
        path.write_bytes(W.tobytes())
    (folder / "link-in").symlink_to("data/w")
    (folder / "link-out").symlink_to("../model-private/w")
    (folder / "folder-out").symlink_to("../model-private")
    (folder / "circle").symlink_to("circle")
    return folder


@pytest.mark.parametrize("location", ["data/w", "./data/../data/w", "link-in"])
def test_external_data_may_lie_below_the_folder(folder, location):
    assert_same(run(save_pointing_at(folder, location=location)), [X @ W + B])


def test_the_folder_may_be_reached_by_a_link(folder):
    save_pointing_at(folder, location="data/w")
    (folder.parent / "shortcut").symlink_to(folder)
    assert_same(run(folder.parent / "shortcut" / "m.onnx"), [X @ W + B])


@pytest.mark.parametrize(
    "location", ["../model-private/w", "{parent}/model-private/w", "link-out", "folder-out/w"]
)
def test_external_data_cannot_leave_the_folder(folder, location):
    path = save_pointing_at(folder, location=location.format(parent=folder.parent))
    with pytest.raises(qr.QuantrefError, match="outside the model's folder"):
        qr.load(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "missing"}, "put that file beside the model"),
        ({"location": "data"}, "put that file beside the model"),
        ({}, "put that file beside the model"),
        ({"location": "circle"}, "circle"),
        ({"location": "data/w\0"}, "cannot be read"),
        ({"location": "data/w", "offset": 4}, "does not fill its shape"),
        ({"location": "data/w", "offset": -4}, "too short"),
        ({"location": "data/w", "length": 2**40}, "too short"),
        ({"location": "data/w", "length": "many"}, "cannot be read"),
    ],
)
def test_wrong_external_data_is_named(folder, entries, message):
    with pytest.raises(qr.QuantrefError, match=rf"m\.onnx.*'w'.*{message}"):
        qr.load(save_pointing_at(folder, **entries))


def test_loading_holds_one_copy_of_the_weights(tmp_path):
    weights = {name: normal(256, 256, 3, 3) for name in "abcd"}
    text = """g (float[1, 256, 9, 9] x) => (float[] y) {
        p = Conv (x, a) q = Conv (p, b) r = Conv (q, c) y = Conv (r, d)
    }"""
    onnx.save(parse(text, **weights), tmp_path / "m.onnx")
    size = sum(array.nbytes for array in weights.values())
    gc.collect()
    tracemalloc.start()
    try:
        graph = qr.load(tmp_path / "m.onnx")
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(graph.values["a"].data, weights["a"].transpose(0, 2, 3, 1))
    assert size <= held <= peak <= 1.1 * size


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not an ONNX model"),
        (b"<html>Not found</html>", "not an ONNX"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (parse(PRODUCT, w=W, b=B).SerializeToString()[:100], "truncated"),
    ],
    ids=["empty", "page", "pointer", "truncated"],
)
def test_other_files_are_refused(tmp_path, data, message):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(qr.QuantrefError, match=rf"m\.onnx.*{message}"):
        qr.load(tmp_path / "m.onnx")


VICTIM = parse(
    """g (float[N, 2, 4, 4] x) => (float[] y) {
        w = DequantizeLinear <axis = 0> (codes, scale)
        a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w)
        b = MaxPool <kernel_shape = [2, 1]> (a)
        c = Selu (b)
        rows = Shape <end = 1> (c)
        shape = Concat <axis = 0> (rows, rest)
        d = Reshape (c, shape)
        y = If (flag) <
            then_branch = yes () => (float[] e) { e = Softmax <axis = 1> (d) },
            else_branch = no () => (float[] f) { f = Transpose <perm = [1, 0]> (d) }
        >
    }""",
    codes=np.ones((2, 2, 3, 3), np.int8),
    scale=np.ones(2, np.float32),
    rest=[-1],
    flag=True,
).SerializeToString()


@settings(max_examples=300)
@given(st.dictionaries(st.integers(0, len(VICTIM) - 1), st.integers(0, 255), max_size=3))
def test_a_damaged_file_runs_or_is_refused(tmp_path_factory, changes):
    data = bytes(changes.get(index, byte) for index, byte in enumerate(VICTIM))
    with contextlib.suppress(qr.QuantrefError) if changes else contextlib.nullcontext():
        graph = read(data, tmp_path_factory.getbasetemp())
        results = qr.Interpreter(graph, threads=1).run(normal(1, 2, 4, 4))
        assert list(results) == [value.name for value in graph.outputs]
