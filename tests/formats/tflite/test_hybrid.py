"""Narrow weights under float activations, against LiteRT's reference kernels."""

import ml_dtypes
import numpy as np
import pytest

import quantref as qr
from quantref import QuantParams, ops
from quantref.formats.tflite import read, write
from quantref.graph import constant
from tests.support.backends import each_backend
from tests.support.kernels import assert_matches_definition
from tests.support.runtimes import run_litert
from tests.support.tflite_files import Fed, OneOperation, assert_same_tensors

WINDOW = {"StrideH": 2, "StrideW": 1, "DilationHFactor": 1, "DilationWFactor": 1}
ASYMMETRIC = {"AsymmetricQuantizeInputs": True}
# The builtin, the shapes of its input and weights, the axis of its channels, and options.
LAYERS = {
    "dense": ("FULLY_CONNECTED", (3, 37), (9, 37), 0, {"FusedActivationFunction": 1}),
    "dense-asymmetric": ("FULLY_CONNECTED", (2, 3, 40), (8, 40), 0, ASYMMETRIC),
    "conv": ("CONV_2D", (2, 7, 6, 5), (8, 3, 3, 5), 0, WINDOW | {"FusedActivationFunction": 3}),
    "conv-valid": ("CONV_2D", (1, 7, 6, 16), (7, 1, 2, 16), 0, WINDOW | {"Padding": 1}),
    "conv-grouped": ("CONV_2D", (2, 5, 6, 6), (8, 3, 3, 3), 0, WINDOW),
    "depthwise": ("DEPTHWISE_CONV_2D", (2, 7, 6, 5), (1, 3, 3, 10), 3, WINDOW),
    "matmul": ("BATCH_MATMUL", (2, 5, 19), (19, 6), 1, {}),
    "matmul-asymmetric": ("BATCH_MATMUL", (2, 5, 19), (2, 6, 19), 1, ASYMMETRIC | {"AdjY": True}),
    "matmul-transposed": ("BATCH_MATMUL", (2, 19, 5), (19, 6), 1, {"AdjX": True}),
}


def hybrid_layer(layer, by_channel, inputs="normal", dtype=np.int8):
    name, x_shape, w_shape, axis, options = LAYERS[layer]
    rng = np.random.default_rng(len(layer))
    x = rng.normal(0.5, 2, x_shape).astype(np.float32)
    if inputs == "zero":
        x[0] = 0
    elif inputs != "normal":
        # Halves, in a range that makes the scale 1: every other value is a tie.
        x = rng.integers(-200, 200, x_shape).astype(np.float32) / 2
        x[..., :2] = (-127, 127) if inputs == "symmetric ties" else (-101, 154)
    channels = w_shape[axis]
    quant = QuantParams(rng.uniform(0.001, 0.01, channels if by_channel else 1), 0, dtype, axis)
    limit = ml_dtypes.iinfo(dtype).max
    operands = [Fed(x), constant(rng.integers(-limit, limit + 1, w_shape).astype(dtype), quant)]
    if name != "BATCH_MATMUL":
        operands.append(rng.standard_normal(channels, np.float32))
    return OneOperation(name, operands, options)


def assert_has_litert_s_bytes(operation, backend):
    graph, feeds = read(operation.file()), operation.feeds
    # LiteRT reads past a lone scale in a layer with groups, so there the writer repeats it.
    has_groups = getattr(graph.nodes[-1].op, "groups", 1) > 1
    lone_scale = operation.operands[1].type.quant.axis is None
    expected = run_litert(graph if has_groups and lone_scale else operation.file(), feeds)
    interpreter = qr.Interpreter(graph, backend)
    assert_same_tensors(interpreter.run(feeds), expected)
    assert_same_tensors(run_litert(graph, feeds), expected)
    assert not interpreter.unverified()


@each_backend
@pytest.mark.parametrize("inputs", ["normal", "zero", "symmetric ties", "asymmetric ties"])
@pytest.mark.parametrize("by_channel", [False, True])
@pytest.mark.parametrize("layer", LAYERS)
def test_int8_weights(layer, by_channel, inputs, backend):
    assert_has_litert_s_bytes(hybrid_layer(layer, by_channel, inputs), backend)


@each_backend
@pytest.mark.parametrize("by_channel", [False, True])
@pytest.mark.parametrize("layer", ["dense", "dense-asymmetric", "conv"])
def test_int4_weights(layer, by_channel, backend):
    assert_has_litert_s_bytes(hybrid_layer(layer, by_channel, dtype=ml_dtypes.int4), backend)


@pytest.mark.parametrize("inputs", ["normal", "zero", "symmetric ties", "asymmetric ties"])
@pytest.mark.parametrize("layer", ["dense", "dense-asymmetric", "depthwise"])
def test_kernels_match_the_definition(layer, inputs):
    operation = hybrid_layer(layer, True, inputs)
    assert_matches_definition(read(operation.file()), operation.feeds, tolerance=0)


@pytest.mark.parametrize("preset", ["xnnpack", "tflite-micro"])
def test_other_presets_compute_on_real_weights_and_say_so(preset):
    operation = hybrid_layer("dense", True)
    interpreter = qr.Interpreter(read(operation.file()), arithmetic=preset)
    expected = run_litert(operation.file(), operation.feeds)
    assert_same_tensors(interpreter.run(operation.feeds), expected, 0.02)
    assert [node.op.name for node in interpreter.unverified()] == ["Dense"]


@each_backend
def test_float16_weights_stay_small_in_the_file(backend):
    rng = np.random.default_rng(0)
    x = ops.variable("x", (2, 256))
    w = rng.standard_normal((64, 256)).astype(np.float16)
    file = write(qr.Graph([x], [ops.dense(x, ops.dequantize(constant(w)), name="y")]))
    feeds = {"x": rng.standard_normal((2, 256), np.float32)}
    assert len(write(read(file))) < 1.1 * w.nbytes
    assert_same_tensors(
        qr.Interpreter(read(file), backend).run(feeds), run_litert(file, feeds), 1e-5
    )


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("length", [1, 3, 16, 63, 64, 65, 200])
def test_rows_of_any_length_and_sign_quantize_as_defined(length, asymmetric):
    rows = np.random.default_rng(length).standard_normal((4, length), np.float32)
    rows[1], rows[2], rows[3] = np.abs(rows[1]), -np.abs(rows[2]), 0
    x = ops.variable("x", rows.shape)
    graph = qr.Graph([x], ops.quantize_rows(x, asymmetric=asymmetric))
    assert_matches_definition(graph, rows, tolerance=0)


@each_backend
@pytest.mark.parametrize("fault", [np.nan, np.inf])
@pytest.mark.parametrize("layer", ["dense", "dense-asymmetric"])
def test_a_row_that_is_not_finite_shows_in_its_own_results(layer, fault, backend):
    operation = hybrid_layer(layer, True)
    [x] = operation.feeds.values()
    x.flat[5] = fault
    [y] = qr.Interpreter(read(operation.file()), backend).run(x).values()
    assert not np.isfinite(y[0]).any()
    assert np.isfinite(y[1:]).all()
