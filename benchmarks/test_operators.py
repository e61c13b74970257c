"""Single operators on one thread, beside stock LiteRT and onnxruntime sessions.

`python -m benchmarks.update_operator_table` runs this and writes docs/operator-speed.md.
"""

from contextlib import suppress
from functools import lru_cache, partial

import pytest

import quantref as qr
from benchmarks import runners
from benchmarks.operator_cases import CASES, CODES, TYPES, feeds_of, graph_of
from quantref.formats import onnx

pytestmark = pytest.mark.benchmark(max_time=0.005, min_rounds=5, min_time=5e-5)


def is_declared(name, kind):
    try:
        graph_of(name, kind, "small")
    except qr.QuantrefError:
        return False
    return True


@lru_cache(1)
def contestants(name, kind, size):
    """A function for each runtime that can run the case, and whether ours leaves it to NumPy."""
    graph = graph_of(name, kind, size)
    feeds = feeds_of(graph)
    peers = {
        "LiteRT": lambda: runners.litert(graph, feeds, 1, "xnnpack"),
        "onnxruntime": lambda: runners.onnx_runtime(onnx.write(graph), feeds, 1),
    }
    found = {}
    for runtime, start in peers.items():
        with suppress(Exception):
            run = start()
            run()
            found[runtime] = run
    if kind in CODES and "LiteRT" in found:
        # onnxruntime would compute most of these in floats, to other results.
        found.pop("onnxruntime", None)
    interpreter = qr.Interpreter(graph, arithmetic="litert", threads=1)
    interpreter.run(feeds)
    found["quantref"] = partial(interpreter.run, feeds)
    return found, bool(interpreter.fallbacks(feeds))


@pytest.mark.parametrize("runtime", ["quantref", "LiteRT", "onnxruntime"])
@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name in CASES for kind in TYPES if is_declared(name, kind)]
)
def test_operator(benchmark, name, kind, size, runtime):
    runs, is_in_numpy = contestants(name, kind, size)
    if runtime not in runs or len(runs) == 1:
        pytest.skip("the peer lacks this operator, or this type")
    benchmark.group = f"{name}, {kind}, {size}"
    benchmark.extra_info["is_in_numpy"] = is_in_numpy
    benchmark(runs[runtime])
