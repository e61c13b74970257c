"""What users see of the opencl backend: devices, errors, fallbacks, threads and transfers."""

import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from tests.support.opencl import assert_matches_definition, needs_opencl, styled

pytestmark = needs_opencl

IMAGES = np.random.default_rng(0).standard_normal((9, 1, 6, 5, 8), np.float32)


@pytest.fixture
def network():
    x = ops.variable("x", ("batch", 6, 5, 8))
    filters = np.random.default_rng(1).standard_normal((8, 3, 3, 8), np.float32)
    y = ops.conv2d(x, filters, padding="same")
    return qr.Graph([x], [ops.softmax(ops.add(y, x), name="y")])


def command(*arguments, prelude=""):
    program = f"{prelude}\nfrom quantref.cli import main\nmain()"
    return subprocess.run(
        [sys.executable, "-c", program, *arguments],
        capture_output=True,
        text=True,
    )


def test_the_command_lists_every_device():
    from quantref.runtime.opencl import list_devices

    assert command("devices").stdout.splitlines() == list(map(str, list_devices()))


def test_the_run_command_names_its_device_and_scores_as_the_cpu_does():
    from quantref.runtime.opencl.discovery import choose_device

    examples = Path(__file__).parents[2] / "examples"
    data = "--data", examples / "test.npy", "--labels", examples / "test_labels.npy"
    cpu, opencl = (
        command("run", examples / "digits.onnx", *data, "--backend", name)
        for name in ("cpu", "opencl")
    )
    assert f"Device: {choose_device(None).name}" in opencl.stderr
    assert "Accuracy" in opencl.stdout
    assert opencl.stdout == cpu.stdout


def test_without_pyopencl_the_message_says_what_to_install():
    done = command("devices", prelude="import sys; sys.modules['pyopencl'] = None")
    assert done.returncode != 0
    assert "pip install pyopencl" in done.stderr
    assert "Traceback" not in done.stderr


def test_without_a_driver_the_message_says_what_to_install(network):
    import pyopencl as cl

    with (
        mock.patch.object(cl, "get_platforms", side_effect=cl.LogicError("none")),
        pytest.raises(qr.QuantrefError, match=r"no OpenCL device.*pocl"),
    ):
        qr.Interpreter(network, "opencl")


def test_the_choice_of_a_device(monkeypatch):
    from quantref.runtime.opencl import discovery

    rows = [
        ("EPYC 7", "PoCL", "cpu", 1),
        ("UHD 630", "Intel", "gpu", 1),
        ("A100", "CUDA", "gpu", 0),
    ]
    devices = [
        discovery.DeviceInfo(index, *row, 2**30, SimpleNamespace(host_unified_memory=is_shared))
        for index, (*row, is_shared) in enumerate(rows)
    ]
    monkeypatch.setattr(discovery, "list_devices", lambda: devices)
    monkeypatch.delenv(discovery.DEVICE_VARIABLE, raising=False)
    choices = {None: 2, 0: 0, "1": 1, "cpu": 0, "GPU": 2, "intel": 1, "630": 1, " a100 ": 2}
    assert {wanted: discovery.choose_device(wanted).index for wanted in choices} == choices
    for wanted in (7, -1, "radeon"):
        with pytest.raises(qr.QuantrefError, match=rf"matches '{wanted}'.*1: UHD 630"):
            discovery.choose_device(wanted)
    monkeypatch.setenv(discovery.DEVICE_VARIABLE, "pocl")
    assert [discovery.choose_device(wanted).index for wanted in (None, "gpu")] == [0, 2]


def test_an_operator_without_a_kernel_runs_on_the_cpu_and_is_named():
    x = ops.variable("x", (4, 9))
    graph = qr.Graph([x], [ops.softmax(ops.cumsum(ops.softmax(x), axis=1, name="running"))])
    feeds = IMAGES.ravel()[:36].reshape(4, 9)
    interpreter = qr.Interpreter(graph, "opencl")
    assert [node.output.name for node in interpreter.fallbacks(feeds)] == ["running"]
    assert [row.node.op.name for row in interpreter.profile(feeds, 1) if row.seconds > 0] == [
        "Softmax",
        "CumSum",
        "Softmax",
    ]
    assert_matches_definition(graph, feeds, native=False)


def test_a_device_that_divides_loosely_leaves_quantizing_to_the_cpu():
    x = ops.variable("x", (3,))
    graph = qr.Graph([x], [ops.quantize(x, qr.QuantParams(0.3))])
    with styled("native", has_exact_floats=False):
        assert qr.Interpreter(graph, "opencl").fallbacks(np.ones(3, np.float32))


def test_an_index_out_of_range_is_an_error():
    indices = ops.variable("i", (2,), "int64")
    graph = qr.Graph([indices], [ops.gather(np.arange(5.0), indices, name="rows")])
    interpreter = qr.Interpreter(graph, "opencl")
    with pytest.raises(qr.QuantrefError, match=r"'rows'.*index 1099511627776 is out of range"):
        interpreter.run(np.array([0, 2**40]))
    assert interpreter.run(np.array([-5, 4]))["rows"].tolist() == [0, 4]


def test_a_model_too_large_for_the_device_is_an_error(network, monkeypatch):
    interpreter = qr.Interpreter(network, "opencl")
    device = interpreter.backend.device
    monkeypatch.setattr(device, "info", replace(device.info, memory_bytes=1 << 20))
    with pytest.raises(qr.QuantrefError, match=r"out of memory \(3 MiB needed.*smaller batch"):
        interpreter.run(np.zeros((1000, 6, 5, 8), np.float32))
    assert interpreter.run(IMAGES[0])["y"].shape == IMAGES[0].shape


def test_a_failed_allocation_is_an_error(network):
    import pyopencl as cl

    interpreter = qr.Interpreter(network, "opencl")
    expected = interpreter.run(IMAGES[0])["y"]
    code = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE
    failure = cl.MemoryError(cl._cl._ErrorRecord(msg="", code=code, routine="clEnqueue"))
    with (
        mock.patch.object(cl, "enqueue_nd_range_kernel", side_effect=failure),
        pytest.raises(qr.QuantrefError, match="out of memory"),
    ):
        interpreter.run(IMAGES[0])
    np.testing.assert_array_equal(interpreter.run(IMAGES[0])["y"], expected)


def test_weights_upload_once_and_a_run_copies_only_its_ends(network):
    import pyopencl as cl

    from quantref.runtime.opencl.device import Device

    interpreter = qr.Interpreter(network, "opencl")
    with mock.patch.object(Device, "upload", autospec=True, side_effect=Device.upload) as uploads:
        interpreter.run(IMAGES[0])
        interpreter.run(IMAGES[:2, 0])
    assert sum(call.args[1].size >= 8 * 3 * 3 * 8 for call in uploads.call_args_list) == 1
    with mock.patch.object(cl, "enqueue_copy", side_effect=cl.enqueue_copy) as copies:
        interpreter.run(IMAGES[1])
    assert [call.kwargs["is_blocking"] for call in copies.call_args_list] == [False, False]


def test_many_samples_give_the_bytes_of_single_runs(network, monkeypatch):
    from quantref.runtime.opencl import backend

    monkeypatch.setattr(backend, "_MAX_STACK", 4)
    interpreter = qr.Interpreter(network, "opencl", threads=9)
    for outputs, image in zip(interpreter.run_many(IMAGES), IMAGES, strict=True):
        np.testing.assert_array_equal(outputs["y"], interpreter.run(image)["y"], strict=True)


def test_threads_and_a_pickled_copy_get_the_same(network):
    interpreter = qr.Interpreter(network, "opencl")
    expected = [interpreter.run(image)["y"] for image in IMAGES] * 20
    for each in (interpreter, pickle.loads(pickle.dumps(interpreter))):
        with ThreadPoolExecutor(8) as pool:
            actual = [outputs["y"] for outputs in pool.map(each.run, list(IMAGES) * 20)]
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_an_error_instead_of_hanging(network):
    interpreter = qr.Interpreter(network, "opencl")
    interpreter.run(IMAGES[0])

    def child():
        with pytest.raises(qr.QuantrefError, match="spawn"):
            interpreter.run(IMAGES[0])

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
