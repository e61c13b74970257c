"""Each fusion happens where it may, and not where it would change a result."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref import ops
from tests.support.random_graphs import Network, operators, optimized

CLAMPS = st.sampled_from([ops.relu, ops.relu1, ops.relu6])
DTYPES = st.sampled_from(["float32", "int8", "uint8"])
LAYOUTS = st.sampled_from(["NHWC", "NCHW"])
few = settings(max_examples=25)


def computing(graph):
    """The operators, without those that change the layout at either end."""
    return [name for name in operators(graph) if name not in ("Transpose", "Reshape")]


@few
@given(st.data(), DTYPES, CLAMPS, st.sampled_from([ops.add, ops.subtract, ops.multiply]))
def test_arithmetic_takes_an_activation(data, dtype, clamp, combine):
    network = Network(data.draw, dtype, "NHWC")
    other = ops.variable("other", network.input.type.shape[2:], dtype, network.quant())
    combined = combine(network.input, other, quant=network.quant())
    graph = optimized([network.input, other], clamp(combined))
    assert operators(graph) == [combined.producer.op.name]


@few
@given(st.data(), DTYPES, LAYOUTS, CLAMPS)
def test_a_convolution_takes_padding_and_an_activation(data, dtype, layout, clamp):
    network = Network(data.draw, dtype, layout)
    amounts = network.random.integers(0, 3, (4, 2))
    amounts[[0, network.channel_axis]] = 0
    y = clamp(network.convolution(ops.pad(network.input, amounts)))
    assert computing(optimized(network.input, y)) == ["Conv2D"]


@few
@given(st.data(), LAYOUTS, CLAMPS | st.just(ops.leaky_relu))
def test_a_convolution_takes_a_bias_batch_norm_and_dropout(data, layout, activate):
    network = Network(data.draw, "float32", layout)
    y, axis = network.convolution(network.input), network.channel_axis
    bias, *statistics = network.random.uniform(0.5, 1, (5, network.channels(y)))
    y, _, _ = ops.batch_norm(ops.bias_add(y, bias, axis), *statistics, axis)
    assert computing(optimized(network.input, activate(ops.dropout(y)))) == ["Conv2D"]


@few
@given(st.data(), CLAMPS, st.booleans())
def test_a_matrix_product_becomes_a_dense_layer_with_its_bias(data, clamp, bias_is_input):
    network = Network(data.draw, "float32", "NHWC")
    bias = ops.variable("bias", (3,)) if bias_is_input else network.weights(3)
    y = clamp(ops.add(bias, ops.divide(network.dense(network.input), 3)))
    graph = optimized([network.input, bias] if bias_is_input else network.input, y)
    assert operators(graph) == ["Dense"]


@few
@given(st.data(), DTYPES, st.booleans())
def test_a_value_with_a_second_user_stays(data, dtype, user_is_output):
    network = Network(data.draw, dtype, "NHWC")
    padded = ops.pad(network.input, [(0, 0), (1, 0), (0, 2), (0, 0)])
    convolved = network.convolution(padded)
    total = ops.add(convolved, convolved)
    shared = data.draw(st.sampled_from([padded, convolved, total]))
    second = shared if user_is_output else ops.mean(shared, 1)
    graph = optimized(network.input, [ops.relu(total), second])
    assert ("Pad" in operators(graph)) == (shared is padded)
    assert ("Activate" in operators(graph)) == (shared is total)


def test_an_activation_that_rescales_stays():
    x = ops.variable("x", (64, 64), quant=qr.QuantParams(0.1))
    other = ops.variable("other", (64, 64), quant=qr.QuantParams(0.2))
    y = ops.relu(ops.add(x, other), quant=qr.QuantParams(0.07))
    assert operators(optimized([x, other], y)) == ["Add", "Activate"]


@pytest.mark.parametrize(
    "options",
    [
        {"pads": [(0, 0), (1, 1), (1, 1), (0, 0)], "value": 1},
        {"pads": [(0, 0), (1, 1), (1, 1), (0, 0)], "mode": "reflect"},
        {"pads": [(0, 0), (-1, 1), (1, 1), (0, 0)]},
        {"pads": [(1, 0), (1, 1), (1, 1), (0, 0)]},
    ],
)
def test_other_padding_stays(options):
    x = ops.variable("x", (1, 5, 5, 2))
    y = ops.conv2d(ops.pad(x, **options), np.ones((3, 3, 3, 2)))
    assert operators(optimized(x, y)) == ["Pad", "Conv2D"]


def test_nothing_folds_through_an_activation():
    x = ops.variable("x", (4, 5))
    y = ops.multiply(ops.dense(x, np.eye(5), activation="relu"), -2)
    assert operators(optimized(x, y)) == ["Dense", "Multiply"]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_matrix_product_takes_transposes(dtype):
    a, b = ops.variable("a", (2, 5, 3), dtype), ops.variable("b", (2, 4, 5), dtype)
    y = ops.matmul(ops.transpose(a, (0, 2, 1)), ops.transpose(b, (0, 2, 1)))
    [node] = optimized([a, b], y).nodes
    assert node.op.attributes() == {"transpose_a": True, "transpose_b": True}


@pytest.mark.parametrize("preset", ["litert", "onnxruntime"])
def test_a_matrix_product_takes_a_transpose_from_behind_a_factor(preset):
    quant = qr.QuantParams(0.05, 7, "uint8")
    a, b = (ops.variable(name, (2, 9, 6), quant=quant) for name in "ab")
    keys = ops.multiply(ops.transpose(b, (0, 2, 1)), ops.constant(20, quant))
    y = ops.matmul(a, keys, quant=qr.QuantParams(2, 0, "uint8"))
    assert operators(optimized([a, b], y, qr.PRESETS[preset])) == ["Multiply", "MatMul"]
