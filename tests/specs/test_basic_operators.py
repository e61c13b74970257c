"""The results that TVM's basic operator tests require, on every backend."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import quantref as qr
from quantref import ops
from quantref.passes import optimize
from tests.support.backends import each_backend, evaluate, run_on

pytestmark = each_backend

FLOATS = pytest.mark.parametrize("dtype", ["float16", "float32"])
RTOL = {"float16": 1e-3, "float32": 1e-5}

UNARY = {
    "log": np.log,
    "exp": np.exp,
    "erf": special.erf,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "relu": lambda x: x * (x > 0),
    "cos": np.cos,
    "sin": np.sin,
    "tan": np.tan,
    "atan": np.arctan,
}
BINARY = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "floor_divide": np.floor_divide,
    "floor_mod": np.mod,
}


def uniform(*shape, dtype="float32", low=0.05):
    return np.random.default_rng([len(shape), *shape]).uniform(low, 1, shape).astype(dtype)


@FLOATS
@pytest.mark.parametrize("name", UNARY)
def test_unary(name, dtype, backend):
    x = uniform(10, 4, dtype=dtype, low=0.05 if name in ("log", "sqrt", "rsqrt") else -1)
    y = run_on(backend, getattr(ops, name), x)
    assert y.dtype == dtype
    assert_allclose(y, UNARY[name](x.astype(float)), RTOL[dtype])


@FLOATS
@pytest.mark.parametrize("name", BINARY)
def test_binary(name, dtype, backend):
    a, b = uniform(5, 10, 5, dtype=dtype, low=-1), uniform(10, 1, dtype=dtype)
    b[::2] *= -1
    y = run_on(backend, getattr(ops, name), a, b)
    assert y.dtype == dtype
    assert_allclose(y, BINARY[name](a.astype(float), b.astype(float)), RTOL[dtype], 1e-7)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_floor_mod_has_the_sign_of_the_divisor(dtype, backend):
    a, b = np.array([7, -7, 7, -7], dtype), np.array([3, 3, -3, -3], dtype)
    assert run_on(backend, ops.floor_mod, a, b).tolist() == [1, 2, -2, -1]
    assert run_on(backend, ops.floor_divide, a, b).tolist() == [2, -3, -3, 2]


@FLOATS
@pytest.mark.parametrize(("axis", "count", "shape"), [(2, 2, (3, 10, 1, 1)), (-3, 1, (1, 3, 10))])
def test_expand_dims(axis, count, shape, dtype, backend):
    x = uniform(3, 10, dtype=dtype)
    y = run_on(backend, ops.expand_dims, x, axis=axis, count=count)
    assert_array_equal(y, x.reshape(shape), strict=True)


@FLOATS
def test_bias_add_with_an_inferred_bias(dtype, backend):
    x, bias = ops.variable("x", (10, 2, 3, 4), dtype), ops.parameter("bias")
    data, offsets = uniform(10, 2, 3, 4, dtype=dtype), uniform(2, dtype=dtype)
    y = evaluate(ops.bias_add(x, bias), {x: data, bias: offsets}, backend)
    assert_array_equal(y, data + offsets[:, None, None], strict=True)


@FLOATS
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(name, axis, dtype, backend):
    x = uniform(10, 4, dtype=dtype)
    y = run_on(backend, getattr(ops, name), x, axis=axis)
    assert_allclose(y, getattr(special, name)(x.astype(float), axis), RTOL[dtype])


@FLOATS
def test_concatenate_and_add_a_scalar(dtype, backend):
    a, offset = uniform(10, 5, dtype=dtype), uniform(dtype=dtype)
    y = run_on(backend, lambda a, b, c: ops.add(ops.concatenate((a, b), axis=1), c), a, -a, offset)
    assert_array_equal(y, np.hstack([a, -a]) + offset, strict=True)


def test_dropout_drops_nothing(backend):
    x = uniform(4, 5, 6)
    assert_array_equal(run_on(backend, ops.dropout, x, rate=0.5), x)
    assert_array_equal(evaluate(ops.dropout(x, rate=0.5), {}, backend), x)


@FLOATS
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(("center", "scale"), [(True, True), (True, False), (False, True)])
def test_batch_norm(center, scale, axis, dtype, backend):
    x = uniform(4, 5, 6, dtype=dtype)
    vectors = uniform(4, x.shape[axis], dtype=dtype)
    y, *statistics = run_on(
        backend, ops.batch_norm, x, *vectors, axis=axis, center=center, scale=scale
    )
    gamma, beta, mean, variance = vectors.astype(float)
    standard = (np.moveaxis(x, axis, -1) - mean) / np.sqrt(variance + 1e-5)
    expected = standard * (gamma if scale else 1) + (beta if center else 0)
    assert_allclose(np.moveaxis(y, axis, -1), expected, RTOL[dtype], 1e-6)
    assert_array_equal(statistics, vectors[2:])


def test_batch_norm_of_constants_folds_to_what_it_computes(backend):
    arrays = [uniform(4, 5, 6), *uniform(4, 5)]
    folded = optimize(qr.Graph([], ops.batch_norm(*arrays)), qr.PRESETS["litert"])
    assert not folded.nodes
    for value, result in zip(folded.outputs, run_on(backend, ops.batch_norm, *arrays), strict=True):
        assert_allclose(value.data, result, 1e-7)


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("batches", [((), ()), ((2, 3), ()), ((2, 1), (3,))])
def test_matmul(batches, transpose_a, transpose_b, backend):
    a, b = uniform(*batches[0], 10, 5), uniform(*batches[1], 5, 2)
    operands = a.mT if transpose_a else a, b.mT if transpose_b else b
    y = run_on(backend, ops.matmul, *operands, transpose_a=transpose_a, transpose_b=transpose_b)
    assert_allclose(y, a.astype(float) @ b, 1e-5)


@FLOATS
def test_dense(dtype, backend):
    x, w = uniform(3, 10, 5, dtype=dtype), uniform(2, 5, dtype=dtype)
    assert_allclose(run_on(backend, ops.dense, x, w), x.astype(float) @ w.T, RTOL[dtype])


@pytest.mark.parametrize(("dtype", "out_dtype"), [("float32", "float32"), ("int8", "int32")])
def test_dense_with_one_value_as_both_operands(dtype, out_dtype, backend):
    x = np.random.default_rng(0).integers(-128, 128, (32, 64))
    y = run_on(backend, lambda x: ops.dense(x, x, out_dtype=out_dtype), x.astype(dtype))
    assert_array_equal(y, (x @ x.T).astype(out_dtype), strict=True)


@pytest.mark.parametrize("out_dtype", ["int32", "int16", "uint8", "float32"])
def test_dense_of_uint8_and_int8(out_dtype, backend):
    random = np.random.default_rng(1)
    x, w = random.integers(0, 256, (2, 3, 4, 37)), random.integers(-128, 128, (2, 37))
    y = run_on(backend, ops.dense, x.astype("uint8"), w.astype("int8"), out_dtype=out_dtype)
    assert_array_equal(y, (x @ w.T).astype(out_dtype), strict=True)


def test_dense_of_halves_can_sum_beyond_their_range(backend):
    x = np.full((1, 8), 300, "float16")
    assert run_on(backend, ops.dense, x, x, out_dtype="float32").tolist() == [[720000]]


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("unipolar", [False, True])
@pytest.mark.parametrize(
    ("bits", "word"), [((1, 1), "uint32"), ((2, 3), "uint8"), ((8, 8), "uint64")]
)
def test_bitserial_dense(bits, word, unipolar, is_packed, backend):
    random = np.random.default_rng(2)
    x, w = (random.integers(-500, 500, (rows, 128), "int16") for rows in (3, 5))
    weights = ops.pack_bit_planes(w, bits[1], word) if is_packed else w
    options = {"data_bits": bits[0], "weight_bits": bits[1], "pack_dtype": word}
    y = run_on(backend, ops.bitserial_dense, x, weights, units=5, unipolar=unipolar, **options)
    low_x, low_w = x.astype(int) % 2 ** bits[0], w.astype(int) % 2 ** bits[1]
    levels = 2 * low_w - (2 ** bits[1] - 1) if unipolar else low_w
    assert_array_equal(y, (low_x @ levels.T).astype("int16"), strict=True)
