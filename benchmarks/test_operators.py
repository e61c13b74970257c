"""Single operators on one thread, beside a stock LiteRT session and, in floats, onnxruntime.

`python -m benchmarks.update_operator_table` runs this and writes docs/operator-speed.md.
"""

from functools import partial

import pytest

import quantref as qr
from benchmarks import runners
from benchmarks.operator_cases import CASES, graph_of
from quantref.formats import onnx
from tests.support.runtimes import random_inputs

# LiteRT has no such operator, and would time a composition.
ONNX_ONLY = {"layer norm"}
pytestmark = pytest.mark.benchmark(max_time=0.01, min_rounds=5, min_time=5e-5)


def runtimes(name, dtype):
    peers = [] if name in ONNX_ONLY else ["LiteRT"]
    return ["quantref", *peers, *["onnxruntime"] * ("float" in dtype)]


def runner(runtime, graph):
    feeds = random_inputs(graph)
    if runtime == "LiteRT":
        return runners.litert(graph, feeds, 1, "xnnpack")
    if runtime == "onnxruntime":
        return runners.onnx_runtime(onnx.write(graph), feeds, 1)
    return partial(qr.Interpreter(graph, arithmetic="litert", threads=1).run, feeds)


@pytest.mark.parametrize(
    ("name", "dtype", "size", "runtime"),
    [
        (name, dtype, size, runtime)
        for name, (dtypes, _) in CASES.items()
        for dtype in dtypes
        for size in ("small", "large")
        for runtime in runtimes(name, dtype)
    ],
)
def test_operator(benchmark, name, dtype, size, runtime):
    run = runner(runtime, graph_of(name, dtype, size))
    run()
    benchmark.group = f"{name}, {dtype}, {size}"
    benchmark(run)
