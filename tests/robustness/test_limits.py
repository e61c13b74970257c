"""Files that ask for too much, and memory over long use."""

import gc
import os
import re
import sys
import tracemalloc
import zipfile
from unittest import mock

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.formats.tflite.encode import encode
from quantref.graph.limits import MAX_FILE_BYTES
from tests.robustness.seeds import IMAGES, small_network
from tests.support.child import run_code
from tests.support.onnx_text import parse
from tests.support.tflite_builtins import real, weights
from tests.support.tflite_files import OneOperation

TERA = [2**19, 2**19]


def greedy_files():
    """By name, each with the message that it must get."""
    declared = OneOperation("ADD", [real(1, 1), weights(1, 1)]).records()
    declared.subgraphs[0].tensors[1].shape = TERA
    yield "constant.tflite", encode(declared), "over the limit"
    yield "tile.tflite", OneOperation("TILE", [real(1, 1), TERA]).file(), "over the limit"
    bodies = {
        "expand": ("y = Expand(x, shape)", TERA, "over the limit"),
        "fill": ("c = ConstantOfShape(shape) y = Add(x, c)", TERA, "over the limit"),
        # Lawful tensors: one that the process may not have, then more than any machine has.
        "large": ("y = Expand(x, shape)", [2**15, 2**14], "out of memory"),
        "many": (
            " ".join(f"e{i} = Expand(x, shape) s{i} = Sin(e{i})" for i in range(1000))
            + f" y = Max({', '.join(f's{i}' for i in range(1000))})"
            + "".join(f" t{i} = Add(s{i}, {f't{i - 1}' if i else 'y'})" for i in range(1000))
            + " z = Identity(t999)",
            [2**15, 2**15],
            r"out of memory: .* would take 4,0\d\d\.0 GiB",
        ),
    }
    for name, (body, shape, message) in bodies.items():
        output = "z" if name == "many" else "y"
        model = parse(f"g (float[1, 1] x) => (float[a, b] {output}) {{ {body} }}", shape=shape)
        yield f"{name}.onnx", model.SerializeToString(), message


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to RLIMIT_AS")
@pytest.mark.skipif("libasan" in os.environ.get("LD_PRELOAD", ""), reason="it maps terabytes")
def test_small_files_that_ask_for_terabytes_are_refused_within_2_gb(tmp_path):
    messages = {}
    for name, data, messages[name] in greedy_files():
        (tmp_path / name).write_bytes(data)
    code = """
        import os, resource, sys
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each thread maps its own buffers.
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
        import numpy as np
        import quantref as qr
        for path in sys.argv[1:]:
            try:
                qr.Interpreter(qr.load(path), threads=1).run(np.ones((1, 1), "float32"))
            except qr.QuantrefError as error:
                print(error)
    """
    lines = run_code(code, *(tmp_path / name for name in messages)).splitlines()
    for line, message in zip(lines, messages.values(), strict=True):
        assert re.search(message, line)


@pytest.mark.parametrize("name", ["model.tflite", "model.onnx"])
def test_a_file_past_the_limit_or_without_an_end_is_not_read(tmp_path, name):
    path = tmp_path / name
    path.touch()
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(qr.QuantrefError, match="over the limit of 16 GiB"):
        qr.load(path)
    path.unlink()
    os.mkfifo(path)
    with pytest.raises(qr.QuantrefError, match="not a regular file"):
        qr.load(path)


def test_an_archive_that_would_fill_the_disk_is_not_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "samples.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 2**60
    with pytest.raises(qr.QuantrefError, match=r"x\.npy unpacks to .* no room"):
        qr.load_samples(tmp_path / "samples.npz")


@pytest.mark.parametrize("method", ["run", "trace", "profile", "fallbacks", "run_many"])
def test_a_failed_allocation_while_preparing_leaves_the_interpreter_usable(method):
    interpreter = qr.Interpreter(small_network())
    with (
        mock.patch.object(interpreter.backend, "compile", side_effect=MemoryError),
        pytest.raises(qr.QuantrefError, match="out of memory"),
    ):
        list(getattr(interpreter, method)(IMAGES[:1]))
    [scores] = interpreter.run(IMAGES[:1]).values()
    assert scores.sum() == pytest.approx(1)


def growth(work, warming, count):
    """The bytes that Python and NumPy hold after `work(count)`, less those before it."""
    tracemalloc.start()
    try:
        work(warming)
        gc.collect()
        before = tracemalloc.get_traced_memory()[0]
        work(count)
        gc.collect()
        return tracemalloc.get_traced_memory()[0] - before
    finally:
        tracemalloc.stop()


def test_memory_is_flat_over_100000_runs():
    interpreter, image = qr.Interpreter(small_network(), threads=2), IMAGES[:1]
    gc.collect()  # or arrays that earlier tests left behind would count, and then vanish
    dtype_references = sys.getrefcount(image.dtype)

    def work(count):
        for _ in range(count):
            interpreter.run(image)
        assert sum(1 for _ in interpreter.run_many([image] * (count // 5))) == count // 5

    assert growth(work, 20_000, 100_000) < 50_000
    assert abs(sys.getrefcount(image.dtype) - dtype_references) < 1000


def test_memory_is_flat_over_ever_new_shapes():
    x = ops.variable("x", ("n", 64))
    graph = qr.Graph(x, ops.relu(ops.matmul(x, np.ones((64, 64), "float32"))))
    interpreter, lengths = qr.Interpreter(graph, threads=1), iter(range(400, 0, -1))

    def work(count):
        for _ in range(count):
            interpreter.run(np.ones((next(lengths), 64), "float32"))

    assert growth(work, 40, 150) < 50_000
