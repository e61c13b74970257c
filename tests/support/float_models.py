"""Small float networks with the troubles of real ones, and their results in the real runtimes."""

from functools import cache

import numpy as np
import onnx
import pytest

import quantref as qr
from quantref import ops
from quantref.formats.models import codec
from tests.support.ort_models import session
from tests.support.runtimes import run_litert

each_target = pytest.mark.parametrize("target", ["onnx", "tflite"])
CHANNELS = 16


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def weights(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


def images(count, seed=0):
    """Neighbouring pixels are alike, as in photographs."""
    return normal(count, 8, 8, 3, seed=seed) / 2 + normal(count, 1, 1, 3, seed=seed)


def graph_of(inputs, *outputs):
    names = [f"y{index or ''}" for index in range(len(outputs))]
    return qr.Graph(
        inputs, [ops.identity(y, name=name) for y, name in zip(outputs, names, strict=True)]
    )


@cache
def mobile_block(activation="relu", spread=100, batch=1):
    """Expand, depthwise, squeeze-excite and project, with channels `spread` times apart."""
    act = getattr(ops, activation)
    ranges = np.geomspace(1, spread, CHANNELS, dtype=np.float32)
    x = ops.variable("x", (batch, 8, 8, 3))
    wide = weights(CHANNELS, 3, 3, 3) * ranges[:, None, None, None]
    y = act(ops.conv2d(x, wide, normal(CHANNELS) / 4, padding="same", name="expand"))
    narrow = weights(CHANNELS, 3, 3, 1) / ranges[:, None, None, None]
    y = act(ops.conv2d(y, narrow, normal(CHANNELS, seed=1) / 4, groups=CHANNELS, name="depthwise"))
    pooled = ops.mean(y, axes=(1, 2), keepdims=True)
    gate = ops.sigmoid(ops.conv2d(pooled, weights(CHANNELS, 1, 1, CHANNELS), name="excite"))
    y = ops.conv2d(ops.multiply(y, gate), weights(8, 1, 1, CHANNELS), normal(8) / 4, name="project")
    return graph_of([x], y)


def run_file(graph, samples, preset="default"):
    """The first output for each sample, from the written file in its real runtime."""
    data = codec(graph.format).write(graph)
    feeds = list(qr.feeds_for(graph, samples))
    if graph.format == "tflite":
        results = [next(iter(run_litert(data, each).values())) for each in feeds]
    else:
        opened = session(onnx.load_from_string(data), preset)
        results = [opened.run(None, each)[0] for each in feeds]
    quant = graph.outputs[0].type.quant
    return np.concatenate([y if quant is None else qr.dequantize(y, quant) for y in results])


def run_float(graph, samples):
    outputs = qr.Interpreter(graph, threads=1).run_many(samples)
    return np.concatenate([next(iter(each.values())) for each in outputs])


def decibels(graph, quantized, samples):
    """The signal-to-noise ratio of the quantized file, in its real runtime."""
    expected = run_float(graph, samples).astype(np.float64)
    noise = np.square(expected - run_file(quantized, samples)).sum()
    return 10 * np.log10(np.square(expected).sum() / (noise + 1e-300))


def quantized(graph, samples, target="onnx", **options):
    return qr.quantize_model(graph, samples, target=target, threads=1, **options)


def layers_of(graph):
    return [node for node in graph.nodes if node.op.name in ("Conv2D", "Dense")]
