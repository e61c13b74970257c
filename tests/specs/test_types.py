"""Type inference, printing and build-time errors, as TVM's operator tests require them."""

import re

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.graph import UNKNOWN, symbol
from quantref.runtime.backend import MAX_PLANS
from tests.support.backends import each_backend, evaluate

FLOATS = pytest.mark.parametrize("dtype", ["float16", "float32"])


def printed(inputs, outputs):
    return str(qr.Graph(inputs, outputs))


def mentioning(*parts):
    return ".*".join(map(re.escape, parts))


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "floor_divide", "floor_mod"]
)
def test_broadcasting_keeps_a_named_dimension(name):
    a, b = ops.variable("a", (5, "n", 5)), ops.variable("b", ("n", 1))
    y = getattr(ops, name)(a, b)
    assert y.type == a.type
    assert f"{name.title().replace('_', '')}(%a, %b)" in printed([a, b], y)


def test_unknown_dimensions_broadcast():
    a = ops.variable("a", (None, None, 1, "n"))
    b = ops.variable("b", (1, 7, None, "m"))
    assert ops.add(a, b).type.shape == (UNKNOWN, 7, UNKNOWN, UNKNOWN)


@FLOATS
def test_expand_dims_keeps_named_dimensions(dtype):
    x = ops.variable("x", ("n", "t", 100), dtype)
    y = ops.expand_dims(x, axis=2)
    assert y.type == qr.TensorType(("n", "t", 1, 100), dtype)
    assert "ExpandDims(%x, axes=(2,))" in printed(x, y)


def test_concatenation_adds_dimensions():
    a, b = (ops.variable(name, ("n", "t", 100)) for name in "ab")
    joined = ops.concatenate((a, b), axis=-1)
    assert joined.type == qr.TensorType(("n", "t", 200))
    assert "axis=-1" in printed([a, b], joined)
    assert ops.concatenate((ops.exp(a), b), axis=2).type == joined.type
    t = symbol("t")
    assert ops.concatenate((a, b), axis=1).type == qr.TensorType(("n", t + t, 100))


@FLOATS
def test_dropout_keeps_its_type_and_prints_its_rate(dtype):
    x = ops.variable("x", ("n", "t", "d"), dtype)
    y = ops.dropout(x, rate=0.75)
    assert y.type == x.type
    assert "Dropout(%x, rate=0.75)" in printed(x, y)


@FLOATS
def test_a_bias_takes_its_type_from_x(dtype):
    x, bias = ops.variable("x", (10, 2, 3, 4), dtype), ops.parameter("bias")
    y = ops.bias_add(x, bias)
    assert (y.type, bias.type) == (x.type, qr.TensorType((2,), dtype))
    assert "axis=" not in printed([x, bias], y)


@pytest.mark.parametrize("axis", [0, 1, -1, -3])
def test_a_scalar_takes_no_bias(axis):
    with pytest.raises(qr.QuantrefError, match=f"bias_add .*axis {axis} is out of range"):
        ops.bias_add(1, 2, axis=axis)


@FLOATS
@pytest.mark.parametrize(("axis", "channels"), [(1, 2), (0, 3), (-1, 5)])
def test_batch_norm_has_three_outputs(axis, channels, dtype):
    x = ops.variable("x", (3, 2, 5), dtype)
    vectors = [ops.parameter(name) for name in ("gamma", "beta", "mean", "variance")]
    outputs = ops.batch_norm(x, *vectors, axis=axis, center=False, scale=False)
    vector = qr.TensorType((channels,), dtype)
    assert [value.type for value in outputs] == [x.type, vector, vector]
    assert {value.type for value in vectors} == {vector}
    assert "center=False, scale=False" in printed([x, *vectors], outputs)


def test_matmul_types():
    x, w = ops.variable("x", ("n", "c", "h", "k")), ops.variable("w", (2, "k"))
    y = ops.matmul(x, w, units=2, transpose_b=True)
    assert y.type == qr.TensorType(("n", "c", "h", 2))
    assert "transpose_b=True, units=2" in printed([x, w], y)
    x, w = ops.variable("x", ("n", "c", 2, "h")), ops.variable("w", ("rows", "columns"))
    assert ops.matmul(x, w, transpose_a=True).type == qr.TensorType(("n", "c", "h", "columns"))


def test_dense_types():
    x, w = ops.variable("x", ("n", "c", "h", "k")), ops.variable("w", (2, "k"))
    y = ops.dense(x, w, units=2)
    assert y.type == qr.TensorType(("n", "c", "h", 2))
    assert "Dense(%x, %w, units=2)" in printed([x, w], y)
    x, w = ops.variable("x", ("n", "c", "h", 2)), ops.variable("w", ("rows", "columns"))
    assert ops.dense(x, w).type == qr.TensorType(("n", "c", "h", "rows"))


@pytest.mark.parametrize(
    ("builder", "options", "shape"),
    [
        (ops.dense, {}, (2, 7)),
        (ops.matmul, {}, (7, 2)),
        (ops.matmul, {"transpose_b": True}, (2, 7)),
    ],
)
def test_weights_take_their_type_from_units(builder, options, shape):
    x, w = ops.variable("x", ("n", "c", "h", 7), "float16"), ops.parameter("w")
    assert builder(x, w, units=2, **options).type == qr.TensorType(("n", "c", "h", 2), "float16")
    assert w.type == qr.TensorType(shape, "float16")


@pytest.mark.parametrize(
    ("layout", "image", "filters"),
    [("NHWC", ("n", 9, 9, 6), (4, 3, 5, 3)), ("NCHW", ("n", 6, 9, 9), (4, 3, 3, 5))],
)
def test_filters_take_their_type_from_channels_and_kernel_size(layout, image, filters):
    x, w, bias = ops.variable("x", image), ops.parameter("w"), ops.parameter("bias")
    ops.conv2d(x, w, bias, channels=4, kernel_size=(3, 5), groups=2, layout=layout)
    assert (w.type.shape, bias.type.shape) == (filters, (4,))


def test_a_parameter_keeps_the_type_of_its_first_use():
    w = ops.parameter("w")
    ops.dense(ops.variable("x", (1, 7)), w, units=2)
    with pytest.raises(qr.QuantrefError, match=mentioning("Dense", "[1, 8]", "[2, 7]")):
        ops.dense(ops.variable("z", (1, 8)), w, units=2)


def test_a_use_that_implies_no_shape_is_refused():
    with pytest.raises(qr.QuantrefError, match="shape of 'w' does not follow"):
        ops.dense(ops.variable("x", (1, 7)), ops.parameter("w"))


def test_dense_mixes_dtypes():
    x, w = ops.variable("x", ("n", "c", "h", "k"), "uint8"), ops.parameter("w", "int8")
    y = ops.dense(x, w, units=2, out_dtype="uint8")
    assert y.type == qr.TensorType(("n", "c", "h", 2), "uint8")
    assert w.type == qr.TensorType((2, "k"), "int8")
    assert "units=2" in printed([x, w], y)


@pytest.mark.parametrize(
    ("build", "name", "first", "second"),
    [
        (lambda a, b: ops.concatenate([a, b], axis=0), "Concatenate", [2, 5], [2, 3]),
        (ops.matmul, "MatMul", [2, 2, 2, 2], [3, 2]),
        (ops.dense, "Dense", [2, 2, 2, 2], [2, 3]),
        (lambda a, b: ops.dense(a, b, units=4), "Dense", [1, 3], [2, 3]),
        (ops.add, "Add", [2, 5], [2, 3]),
        (ops.bias_add, "bias_add", [2, 5], [3]),
        (ops.conv2d, "Conv2D", [1, 8, 8, 3], [4, 3, 3, 2]),
    ],
)
def test_a_mismatch_names_the_operator_and_both_shapes(build, name, first, second):
    with pytest.raises(qr.QuantrefError, match=mentioning(name, str(first), str(second))):
        build(ops.variable("a", first), ops.variable("b", second))


@each_backend
def test_an_equality_of_named_dimensions_is_checked_when_preparing(backend):
    x, w = ops.variable("x", ("m", "k"), "int16"), ops.variable("w", ("k", 32), "int16")
    y = ops.bitserial_dense(x, w, units=32)
    assert y.type == qr.TensorType(("m", 32), "int16")

    def run(k):
        feeds = {x: np.ones((3, k), "int16"), w: np.ones((k, 32), "int16")}
        return evaluate(y, feeds, backend)

    np.testing.assert_array_equal(run(32), np.full((3, 32), 32))
    with pytest.raises(qr.QuantrefError, match=mentioning("BitserialDense", "[3, 64]", "[64, 32]")):
        run(64)


@each_backend
def test_one_interpreter_serves_changing_shapes(backend, monkeypatch):
    x = ops.variable("x", ("n", "t"))
    graph = qr.Graph(x, ops.relu(ops.concatenate([x, ops.negate(x)], axis=1), name="y"))
    interpreter = qr.Interpreter(graph, backend)
    compiled, compile_plan = [], interpreter.backend.compile

    def counting(*arguments):
        compiled.append(arguments)
        return compile_plan(*arguments)

    monkeypatch.setattr(interpreter.backend, "compile", counting)

    def compiles_for(length):
        before, data = len(compiled), np.arange(2 * length, dtype="float32").reshape(2, -1) - 3
        expected = np.maximum(np.hstack([data, -data]), 0)
        np.testing.assert_array_equal(interpreter.run(data)["y"], expected)
        return len(compiled) - before

    assert [compiles_for(length) for length in (1, 2, 1, 2)] == [1, 1, 0, 0]
    assert all(compiles_for(length) for length in range(3, 3 + MAX_PLANS))
    assert compiles_for(1) == 1
