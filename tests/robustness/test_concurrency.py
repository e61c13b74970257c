"""Threads, forks, worker pools and Ctrl-C."""

import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref._kernels.cpu import has_openmp
from quantref.runtime.backend import MAX_PLANS
from quantref.runtime.cpu import linker
from tests.robustness.seeds import IMAGES, small_network
from tests.support.child import run_code
from tests.support.kernels import assert_matches_definition, random_array

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def convolutions(width="width"):
    rng, quant = np.random.default_rng(0), qr.QuantParams(0.05, 3)
    y = x = ops.variable("x", (1, 12, width, 16), quant=quant)
    for _ in range(2):
        w = ops.constant(random_array(rng, (16, 3, 3, 16), "int8"), qr.QuantParams(0.001))
        y = ops.add(ops.conv2d(y, w, padding="same", quant=quant), y, quant=quant)
    return qr.Graph(x, ops.identity(y, name="y"))


@pytest.mark.parametrize("is_shared", [True, False])
def test_eight_threads_get_right_answers(is_shared):
    """They have more shapes than there are plans, so the caches change under them."""
    graph, rng = convolutions(), np.random.default_rng(1)
    inputs = [random_array(rng, (1, 12, 1 + i, 16), "int8") for i in range(MAX_PLANS + 2)]
    expected = [each["y"].tobytes() for each in qr.Interpreter(graph, "numpy").run_many(inputs)]
    shared, together = qr.Interpreter(graph, threads=2), threading.Barrier(8)

    def work(seed):
        interpreter = shared if is_shared else qr.Interpreter(graph, threads=2)
        together.wait()
        for i in np.random.default_rng(seed).integers(len(inputs), size=10):
            results = [interpreter.run(inputs[i]) for _ in range(5)]
            results += [interpreter.trace(inputs[i]), *interpreter.run_many([inputs[i]] * 4)]
            assert {each["y"].tobytes() for each in results} == {expected[i]}

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


# Prints what a forked child finds: whether its sum is right, and whether it started threads.
FORKING = """
import os, signal, sys
import numpy as np

def total():
    import quantref as qr
    x = qr.ops.variable("x", (256, 64))
    graph = qr.Graph(x, qr.ops.matmul(x, np.ones((64, 64), "float32"), name="y"))
    return qr.Interpreter(graph, threads=2).run(np.ones((256, 64), "float32"))["y"].sum()

def in_child(work):
    if not os.fork():
        signal.alarm(100)
        work()
        sys.stdout.flush()
        os._exit(0)
    assert os.wait()[1] == 0

def report():
    print(total() == 2**20, len(os.listdir("/proc/self/task")) > 1)
"""


@linux_only
def test_children_and_grandchildren_run_on_their_own_threads():
    code = "total(); in_child(lambda: (report(), sys.stdout.flush(), in_child(report))); total()"
    assert run_code(FORKING + code).splitlines() == [f"True {has_openmp()}"] * 2


@linux_only
def test_a_child_survives_a_team_that_another_library_left():
    """As when torch has run in the parent, and a DataLoader's worker is the first to import us."""
    code = """
import ctypes
nothing = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
ctypes.CDLL("libgomp.so.1").GOMP_parallel(nothing, None, 2, 0)
in_child(report)
"""
    assert run_code(FORKING + code).split() == ["True", "False"]


@linux_only
def test_forked_readers_of_one_file_get_their_own_samples(tmp_path):
    code = """
        import multiprocessing, sys
        import numpy as np
        import quantref as qr
        from quantref.formats import arrays
        from quantref.formats.samples.sources import replayable

        arrays._IN_MEMORY_BYTES = 0
        rows = np.arange(400).repeat(3000).reshape(400, -1)
        np.save(sys.argv[1], rows)
        sources = qr.load_samples(sys.argv[1]), replayable(iter(rows))

        def are_right(start):
            return all((each[i] == i).all() for each in sources for i in range(start, 400, 4))

        with multiprocessing.get_context("fork").Pool(4) as pool:
            print(all(pool.map(are_right, list(range(4)) * 10, chunksize=1)))
    """
    assert run_code(code, tmp_path / "rows.npy").strip() == "True"


def test_graphs_interpreters_and_statistics_pickle():
    def copied(thing):
        return pickle.loads(pickle.dumps(thing))

    graph = small_network()
    statistics = qr.calibrate(graph, IMAGES, target="tflite")
    first, second = (
        qr.quantize_model(model, statistics=each, target="tflite")
        for model, each in [(graph, statistics), (copied(graph), copied(statistics))]
    )
    assert str(first) == str(copied(second))
    interpreter = qr.Interpreter(second, arithmetic="xnnpack")
    [expected] = interpreter.run(IMAGES[:1]).values()
    [result] = copied(interpreter).run(IMAGES[:1]).values()
    assert result.tobytes() == expected.tobytes()


def test_a_long_call_gives_the_same_bytes_in_parts(monkeypatch):
    monkeypatch.setattr(linker, "_CYCLES_BETWEEN_SIGNALS", 100)
    x = random_array(np.random.default_rng(0), (1, 12, 200, 16), "int8")
    assert_matches_definition(convolutions(200), {"x": x})


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("is_batch", [False, True])
def test_ctrl_c_stops_a_single_long_layer(monkeypatch, threads, is_batch):
    """Python runs between the layer's parts, and once it raises, no thread starts many more."""
    checks = []

    def check_signals(*_):
        if threading.current_thread() is threading.main_thread():
            checks.append("main")
            signal.raise_signal(signal.SIGINT)
        elif "main" in checks:
            checks.append("other")

    monkeypatch.setattr(linker, "_run_python", check_signals)
    x = ops.variable("x", (1, 900, 900, 1))
    graph = qr.Graph(x, ops.conv2d(x, np.ones((1, 200, 200, 1), "float32")))
    interpreter, image = qr.Interpreter(graph, threads=threads), np.ones(x.type.dims, "float32")
    # A shell has its background jobs ignore the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(interpreter.run_many([image] * 2)) if is_batch else interpreter.run(image)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert checks in (["main"], ["main", "other"])
