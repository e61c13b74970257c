"""LSTMs, hybrid layers and detection, beside LiteRT's reference kernels and a stock session."""

import numpy as np
import pytest

import quantref as qr
from quantref import QuantParams, ops
from quantref.graph import State, apply
from quantref.ops.products import Dense
from tests.support.runtimes import LiteRT, random_inputs
from tests.support.shared import shared_path

rng = np.random.default_rng(0)


def weights(*shape, dtype="float32"):
    real = rng.normal(0, shape[-1] ** -0.5, shape).astype(np.float32)
    if dtype == "float32":
        return ops.constant(real)
    quant = QuantParams.from_range(real.min(), real.max(), dtype, symmetric=True)
    return ops.constant(qr.quantize(real, quant), quant)


def lstm(steps, features, units, dtype):
    coded = QuantParams(1 / 128), QuantParams(1 / 128), QuantParams(2**-11, 0, "int16")
    quants = coded if dtype == "int8" else (None,) * 3
    shapes = {"x": (1, steps, features), "hidden": (1, units), "cell": (1, units)}
    x, *states = (
        ops.variable(name, shapes[name], quant=quant)
        for name, quant in zip(shapes, quants, strict=True)
    )
    w, r = (weights(4 * units, depth, dtype=dtype) for depth in (features, units))
    bias = weights(4 * units, dtype="int32" if dtype == "int8" else dtype)
    if dtype == "int8":
        bias = ops.constant(bias.data >> 20, QuantParams(w.type.quant.scale / 128, 0, "int32"))
    y, *updates = ops.lstm(x, *states, w, r, bias)
    return qr.Graph([x], [y], states=map(State, states, updates))


def hybrid_dense(rows, features, units):
    x = ops.variable("x", (rows, features))
    w = weights(units, features, dtype="int8")
    return qr.Graph([x], [apply(Dense(asymmetric_inputs=True), x, w, weights(units))])


def detection(boxes, classes, per_class):
    inputs = [ops.variable("boxes", (1, boxes, 4)), ops.variable("scores", (1, boxes, classes))]
    anchors = rng.uniform(0.1, 0.9, (boxes, 4)).astype(np.float32)
    limits = {"max_detections": 20, "min_score": 0.5, "max_overlap": 0.6, "per_class": per_class}
    return qr.Graph(inputs, ops.detect_boxes(*inputs, anchors, classes=classes, **limits))


GRAPHS = {
    "keras_lstm_mnist_ptq": lambda: qr.load(shared_path("models/keras_lstm_mnist_ptq.tflite")),
    "kws_ref_model_float32": lambda: qr.load(shared_path("models/kws_ref_model_float32.tflite")),
    "lstm-float-small": lambda: lstm(30, 13, 24, "float32"),
    "lstm-float-large": lambda: lstm(100, 80, 256, "float32"),
    "lstm-int8-large": lambda: lstm(100, 80, 256, "int8"),
    "hybrid-dense-small": lambda: hybrid_dense(1, 200, 60),
    "hybrid-dense-large": lambda: hybrid_dense(128, 512, 2048),
    "detection-fast": lambda: detection(1917, 90, None),
    "detection-regular": lambda: detection(1917, 90, 100),
}


@pytest.mark.parametrize("runtime", ["quantref", "reference", "xnnpack"])
@pytest.mark.parametrize("name", GRAPHS)
def test_layer(benchmark, name, runtime):
    graph = GRAPHS[name]()
    runner = qr.Interpreter(graph, threads=1) if runtime == "quantref" else LiteRT(graph, runtime)
    feeds = random_inputs(graph)
    runner.run(feeds)
    benchmark.group = name
    benchmark(runner.run, feeds)
