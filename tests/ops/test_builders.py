"""What `qr.ops` makes of arguments as users write them."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from tests.support.backends import evaluate

X = ops.variable("x", (2, 3))
IMAGE = ops.variable("image", (1, 8, 8, 3))


@pytest.mark.parametrize("dtype", ["float16", "float32", "bfloat16", "int8", "int64"])
def test_python_numbers_take_the_dtype_of_their_peer(dtype):
    x = ops.variable("x", (2,), dtype)
    for y in (ops.add(x, 2), ops.subtract(2, x), ops.maximum(x, [1, 2]), ops.select(True, 0, x)):
        assert y.type == x.type


def test_float64_arrays_become_the_float_of_the_graph():
    w = np.random.default_rng(0).normal(size=(4, 3, 3, 3))
    y = ops.relu(ops.conv2d(IMAGE, w, strides=2))
    assert {value.type.dtype.name for value in qr.Graph(IMAGE, y).values.values()} == {"float32"}
    assert y.type.shape == (1, 3, 3, 4)


def test_a_graph_keeps_its_own_copy_of_an_array():
    weights = np.ones(3, "float32")
    y = ops.add(ops.multiply(X, weights), ops.constant(weights))
    weights[:] = 0
    assert evaluate(y, {X: np.ones((2, 3), "float32")}, "numpy").tolist() == [[2] * 3] * 2


def test_a_number_beside_codes_is_a_real_value():
    x = ops.variable("x", (1,), quant=qr.QuantParams(0.5, 10))
    y = ops.pad(ops.add(x, 3), [(0, 1)], value=1)
    assert evaluate(y, {x: np.array([10], "int8")}, "numpy").tolist() == [16, 12]


def test_a_maximum_of_codes_compares_real_values():
    a = ops.variable("a", (2,), quant=qr.QuantParams(1.0))
    b = ops.constant([10, 50], qr.QuantParams(0.1))
    assert evaluate(ops.maximum(a, b), {a: np.array([2, 2], "int8")}, "numpy").tolist() == [2, 5]


def test_attributes_may_be_ordered_named_or_spelled_as_in_numpy():
    spellings = [
        ops.mean(X, 1, True),
        ops.mean(X, [1], keep_dims=True),
        ops.mean(x=X, axis=np.int64(1), keepdims=True),
    ]
    assert len({value.producer.op for value in spellings}) == 1


def test_optional_operands_may_be_named():
    y = ops.layer_norm(X, scale=[1, 2, 3], bias=0.5, epsilon=0.1)
    assert [value.type.shape for value in y.producer.inputs] == [(2, 3), (3,), ()]


@pytest.mark.parametrize(
    ("padding", "size"),
    [
        ("SAME", (8, 8)),
        ("full", (10, 10)),
        (2, (10, 10)),
        ((0, 1), (6, 8)),
        ([(0, 1), (2, 3)], (7, 11)),
    ],
)
def test_spellings_of_padding(padding, size):
    assert ops.conv2d(IMAGE, np.ones((4, 3, 3, 3)), padding=padding).type.shape[1:3] == size


@pytest.mark.parametrize("activation", [None, "none", "linear", "NONE"])
def test_spellings_of_no_activation(activation):
    assert ops.add(X, X, activation=activation).producer.op == ops.add(X, X).producer.op


def test_concatenate_takes_every_part_of_a_generator():
    assert ops.concatenate(X for _ in range(3)).type.shape == (6, 3)


def test_axes_and_limits_as_in_numpy():
    assert ops.expand_dims(X, (0, -1)).type.shape == (1, 2, 3, 1)
    x = np.float32([[-9, 0, 9]] * 2)
    assert evaluate(ops.clip(X, None, 6), {X: x}, "numpy").tolist() == [[-9, 0, 6]] * 2


def test_a_convolution_takes_out_dtype_as_a_dense_layer_does():
    x = ops.variable("x", (1, 1, 1, 2), "uint8")
    y = ops.conv2d(x, np.int8([[[[-1, 3]]]]), out_dtype="int16")
    result = evaluate(y, {x: np.uint8([[[[200, 255]]]])}, "numpy")
    assert (result.dtype, result.item()) == ("int16", 565)


def test_one_name_cuts_a_graph():
    graph = qr.Graph(X, ops.exp(ops.relu(X, name="inner")))
    assert [value.name for value in graph.with_outputs("inner").outputs] == ["inner"]


def test_help_shows_operands_and_attributes():
    assert str(inspect.signature(ops.softmax)) == "(x, axis=-1, beta=1.0)"
    assert "softmax" in dir(ops)


def test_builders_need_no_other_import():
    script = "import quantref as qr; qr.ops.einsum([[1.0]], equation='ii')"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ops.add(ops.variable("x", (1,), "int8"), 300), "300 does not fit int8"),
        (lambda: ops.add(ops.variable("x", (1,), "int8"), 0.5), "one dtype"),
        (lambda: ops.add(X, "one"), "'one' is neither a value nor an array"),
        (lambda: ops.add(X, [[1], [2, 3]]), "neither a value nor an array"),
        (lambda: ops.add(X), "Add .*takes 2 operands, not 1"),
        (lambda: ops.add(X, X, activation="gelu"), "'gelu' is not relu"),
        (lambda: ops.add(X, X, quant=0.5), "quant must be QuantParams"),
        (lambda: ops.softmax(X, dim=1), r"attributes of Softmax are \['axis', 'beta'\]"),
        (lambda: ops.softmax(X, 1, axis=1), "given axis twice"),
        (lambda: ops.softmax(X, axis=2), "Softmax .*axis 2 is out of range"),
        (lambda: ops.concatenate(X), "takes a list"),
        (lambda: ops.sum(X), "give axes"),
        (lambda: ops.leaky_relu(X, alpha=0.1), "no keyword alpha"),
        (lambda: ops.dense(X, X, use_bias=False), "no keyword use_bias"),
        (lambda: ops.variable("x", "batch"), "a shape is a sequence"),
        (lambda: ops.variable("x", (1,), qr.QuantParams(1)), "as quant="),
        (lambda: ops.variable("x", (1,), "uint8", qr.QuantParams(1)), "is uint8, but .* int8"),
        (lambda: ops.constant([1], "int8"), "quant must be QuantParams"),
        (lambda: ops.conv2d(IMAGE, np.ones((1, 1, 1, 3)), stride=2), r"not \['stride'\]"),
        (lambda: ops.conv2d(IMAGE, np.ones((1, 1, 1, 3)), padding=[0, 1, 0, 1]), "top, bottom"),
        (lambda: ops.depthwise_conv2d(IMAGE, np.ones((6, 1, 1, 1)), groups=2), "differ: 3 and 2"),
        (lambda: ops.constant([1.5], qr.QuantParams(1)), "does not fit int8"),
        (lambda: ops.conv2d(X, np.ones((1, 1, 1, 3))), "needs rank 4"),
        (lambda: ops.conv2d(IMAGE, np.ones((1, 1, 1, 3)), layout="CHW"), "NHWC or NCHW"),
        (lambda: ops.conv2d(IMAGE, np.ones((1, 1, 1, 3)), strides=(1, 2, 3)), "one number or two"),
        (
            lambda: ops.conv2d(IMAGE, np.ones((4, 5, 1, 1)), layout="NCHW"),
            r"Conv2D in NCHW on float32\[1, 8, 8, 3\], .4, 5, 1, 1.",
        ),
        (lambda: ops.dense(ops.quantize(X, qr.QuantParams(1)), np.ones((1, 3))), "needs quant="),
        (lambda: ops.batch_norm(X, 1, 1, 1, 1, axis=2), "batch_norm on .*out of range"),
    ],
)
def test_a_mistake_gets_a_message_that_names_it(build, message):
    with pytest.raises(qr.QuantrefError, match=message):
        build()
