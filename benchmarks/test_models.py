"""Whole models, beside their peers. `update_tables.py` runs this and writes the manual's tables."""

import gc
import time
from collections import deque
from functools import lru_cache

import numpy as np
import pytest

import quantref as qr
from benchmarks import zoo
from benchmarks.runners import RUNNERS

ONNX_PEERS = ["onnxruntime", "OpenVINO"]
SUITES = [
    ("tflite", zoo.TFLITE_INT8, ["quantref", "XNNPACK", "LiteRT reference"]),
    ("trace", zoo.TFLITE_INT8, ["quantref trace", "LiteRT reference, all tensors"]),
    ("qdq", zoo.ONNX, ["quantref", "onnxruntime exact", *ONNX_PEERS]),
    ("float", zoo.TFLITE_FLOAT, ["quantref", "XNNPACK"]),
    ("float", [*zoo.ONNX, zoo.MINILM], ["quantref", *ONNX_PEERS]),
]
# The runtimes take turns on each model, so that a slow spell of the machine spoils no ratio.
TURNS = 3
CASES = [
    (suite, model, threads, turn, runner)
    for suite, models, runners in SUITES
    for model in models
    for threads in (1, 2)
    for turn in range(TURNS)
    for runner in runners
]

pytestmark = pytest.mark.benchmark(max_time=0.1, min_rounds=2, min_time=1e-4)


@lru_cache(4)
def prepared(runner, model, qdq, threads):
    path = zoo.path_of(model, qdq)
    run = RUNNERS[runner](path, zoo.inputs_of(model, qr.load(path)), threads)
    gc.collect()
    return run


@pytest.mark.parametrize(("suite", "model", "threads", "turn", "runner"), CASES)
def test_run(benchmark, suite, model, threads, turn, runner):
    run = prepared(runner, model, suite == "qdq", threads)
    time.sleep(0.1 * (threads - 1))  # the last runtime's threads stop spinning
    benchmark.group = f"{suite}, {model}, threads={threads}"
    benchmark(run)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("turn", range(TURNS))
@pytest.mark.parametrize("model", zoo.TFLITE_INT8)
def test_run_many(benchmark, model, turn, threads):
    """A data set in one array, of 8 MB or 16 samples."""
    graph = qr.load(zoo.path_of(model))
    [sample] = zoo.inputs_of(model, graph).values()
    samples = np.repeat(sample, max(16, (8 << 20) // sample.nbytes), axis=0)
    interpreter = qr.Interpreter(graph, threads=threads)
    benchmark.group = f"run_many, {model}"
    benchmark.extra_info["samples"] = len(samples)
    benchmark(lambda: deque(interpreter.run_many(samples), maxlen=1))
