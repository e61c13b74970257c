"""The opencl backend on the device that QUANTREF_OPENCL_DEVICE picks. See docs/opencl.md."""

from collections import deque
from functools import partial

import numpy as np
import pytest

import quantref as qr
from quantref.graph import Value
from quantref.ops.movement import Reshape
from tests.support.opencl import assert_same_arrays
from tests.support.runtimes import LiteRT, random_inputs
from tests.support.shared import shared_path

MOBILENET = "tf2_mobilenet_v2_1.0_224_ptq"
MODELS = [
    MOBILENET,
    "mobilenet_v2_1.0_224_quant",
    "deeplabv3_mnv2_dm05_pascal_quant",
    "vww_96_int8",
    "vww_96_float",
]


def path_of(name):
    return shared_path(f"models/{name}.tflite")


def with_batch(graph, images):
    """A classifier whose file fixes its batch at one, for a batch of `images`."""
    [x] = graph.inputs
    twins = {x: Value(x.name, x.type.with_shape((images, *x.type.shape[1:])))}
    for node in graph.nodes:
        op = Reshape((-1, *node.op.shape[1:])) if isinstance(node.op, Reshape) else node.op
        twin = node.with_inputs([twins.get(value, value) for value in node.inputs], op)
        twins.update(zip(node.outputs, twin.outputs, strict=True))
    outputs = [twins[value] for value in graph.outputs]
    return graph.replace(inputs=[twins[x]], outputs=outputs)


check = partial(assert_same_arrays, tolerance=1e-4)


@pytest.fixture(scope="module")
def batch():
    """256 images on a GPU. On a CPU so many would only take longer."""
    from quantref.runtime.opencl.discovery import choose_device

    return 256 if choose_device(None).kind == "gpu" else 8


@pytest.mark.parametrize("engine", ["opencl", "litert-reference"])
@pytest.mark.parametrize("name", MODELS)
def test_one_run(benchmark, name, engine):
    graph = qr.load(path_of(name))
    feeds = random_inputs(graph)
    if engine == "opencl":
        runner = qr.Interpreter(graph, "opencl")
        benchmark.extra_info["device"] = runner.backend.device_name
    else:
        pytest.importorskip("ai_edge_litert")
        runner = LiteRT(path_of(name))
    check(runner.run(feeds), qr.Interpreter(graph).run(feeds))
    benchmark.group = name
    benchmark(runner.run, feeds)


@pytest.mark.parametrize("name", MODELS[:2])
def test_one_batch(benchmark, name, batch):
    graph = with_batch(qr.load(path_of(name)), batch)
    feeds = random_inputs(graph)
    interpreter = qr.Interpreter(graph, "opencl")
    check(interpreter.run(feeds), qr.Interpreter(graph).run(feeds))
    benchmark.group = f"run, on a batch of {batch}"
    benchmark(interpreter.run, feeds)


@pytest.mark.parametrize("name", [MOBILENET, "vww_96_int8"])
def test_a_data_set(benchmark, name, batch):
    graph = qr.load(path_of(name))
    samples = [np.squeeze(*random_inputs(graph, seed).values(), 0) for seed in range(8 * batch)]
    interpreter = qr.Interpreter(graph, "opencl")
    for pair in zip(
        interpreter.run_many(samples), qr.Interpreter(graph).run_many(samples), strict=True
    ):
        check(*pair)
    benchmark.group = f"run_many, on {len(samples)} samples"
    benchmark(lambda: deque(interpreter.run_many(samples), 0))
