"""A user's files are never executed, and never lost."""

import io
import os
import signal
import zipfile

import numpy as np
import onnx
import pytest

import quantref as qr
from tests.support import digits
from tests.support.child import run_code
from tests.support.command import quantref


class Trap:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
@pytest.mark.parametrize(
    "read",
    [
        lambda path: list(qr.load_samples(path)),
        lambda path: list(qr.load_samples(path.parent)),
        lambda path: qr.compare(digits.float_graph(), path, digits.images(1)),
        qr.load_labels,
        qr.Statistics.load,
    ],
    ids=["samples", "folder", "dump", "labels", "statistics"],
)
def test_nothing_is_unpickled(tmp_path, name, read):
    file = io.BytesIO()
    np.save(file, np.array([Trap(tmp_path / "sprung")]))
    if name == "x.npy":
        (tmp_path / name).write_bytes(file.getvalue())
    else:
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("header.npy", file.getvalue())
    with pytest.raises(qr.QuantrefError, match=r"pickled|none of the tensors"):
        read(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_write_that_fails_or_is_killed_leaves_the_old_files_whole(tmp_path, is_killed):
    """The system stops each write after 1,000 bytes, with an error or with a fatal signal."""
    code = """
        import resource, signal, sys
        from pathlib import Path
        import quantref as qr

        sys.dont_write_bytecode = True
        graph = qr.load("examples/digits.onnx")
        statistics = qr.calibrate(graph, qr.load_samples("examples/calibration.npy")[:2])
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if sys.argv[1] == "True" else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for path in sys.argv[2:]:
            try:
                statistics.save(path) if path.endswith("npz") else qr.save(graph, path)
            except qr.QuantrefError as error:
                print(error)
    """
    paths = [tmp_path / name for name in ("m.onnx", "m.tflite", "s.npz")]
    for path in paths:
        path.write_text("old")
    said = run_code(code, is_killed, *paths, status=-signal.SIGXFSZ * is_killed)
    assert [path.read_text() for path in paths] == ["old"] * 3
    if not is_killed:
        assert said.splitlines() == [f"cannot write {path}: File too large" for path in paths]
        assert sorted(tmp_path.iterdir()) == paths


def test_a_model_s_external_data_is_an_input_too(tmp_path):
    model, weights = tmp_path / "model.onnx", tmp_path / "weights.npz"
    onnx.save(onnx.load(digits.MODEL), model, save_as_external_data=True, location=weights.name)
    before = weights.read_bytes()
    for command in ("calibrate", "run"):
        result = quantref(command, model, "--data", digits.CALIBRATION, "-o", weights, status=2)
        assert "also an input" in result.stderr
    assert weights.read_bytes() == before
