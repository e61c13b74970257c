"""Definitions that run as NumPy's compiled loops keep the bits that NumPy gives them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref import ops
from quantref.graph import Kind, apply
from quantref.ops import binary, unary
from quantref.ops.activation import RELU6, Activation
from quantref.ops.declaration import declared_operators
from tests.support.operands import (
    SEEDS,
    check_operator,
    check_outputs,
    random_input,
    random_params,
    shapes,
)

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
KINDS = dict.fromkeys(INTEGERS, Kind.INTEGER) | {"float64": Kind.FLOAT, "bool": Kind.BOOL}
ELEMENTWISE = [
    op()
    for op in declared_operators().values()
    if issubclass(op, unary.Unary | binary.Binary)
    and op not in (unary.Cast, unary.Quantize, unary.Erf, unary.Gelu)
] + [unary.Activate(RELU6), unary.Activate(Activation(slope=0.3)), binary.Divide(RELU6)]
RARE_FUNCTIONS = "sinh cosh asinh acosh atanh log1p expm1 is_nan is_inf"


def hard_input(rng, name, shape, dtype):
    """With the values at which processors trap or wrap."""
    x, array = random_input(rng, name, shape, dtype, special=True)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        edges = np.array(
            [info.min, info.max, 0, 1, 2, 7, max(-1, info.min), max(-3, info.min)], dtype
        )
        array = np.where(rng.random(shape) < 0.5, rng.choice(edges, shape), array)
    return x, array


def some_axes(rank):
    return st.lists(st.integers(0, rank - 1), unique=True).map(tuple)


@pytest.mark.parametrize("dtype", KINDS)
@pytest.mark.parametrize("pair", [[(5, 1001), (5, 1001)], [(7, 1), (3,)], [(70,), ()]], ids=str)
def test_every_elementwise_operator_in_every_type(dtype, pair):
    rng = np.random.default_rng(0)
    operands = [hard_input(rng, name, shape, dtype) for name, shape in zip("ab", pair, strict=True)]
    values = [value for value, _ in operands]
    outputs = [
        apply(op, *values[: 1 + isinstance(op, binary.Binary)])
        for op in ELEMENTWISE
        if KINDS[dtype] in op.accepts and not (op == binary.Power() and dtype in INTEGERS)
    ]
    # Only NumPy itself turns floats into uint64.
    check_outputs(outputs, operands, tolerance=0, native=dtype != "uint64")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_rare_functions_of_floats(dtype):
    rng = np.random.default_rng(0)
    a, b = (hard_input(rng, name, (3, 700), dtype) for name in "ab")
    outputs = [getattr(ops, name)(a[0]) for name in RARE_FUNCTIONS.split()]
    outputs += [f(a[0], b[0]) for f in (ops.atan2, ops.power, ops.mod, ops.floor_mod)]
    check_outputs([*outputs, ops.power(a[0], 2.5)], [a, b], tolerance=0)


@pytest.mark.parametrize("source", KINDS)
def test_casts(source):
    x = hard_input(np.random.default_rng(0), "x", (300,), source)
    targets = [name for name in (*KINDS, "float32") if (source, name) != ("float64", "uint64")]
    with np.errstate(over="ignore"):
        check_outputs([ops.cast(x[0], name) for name in targets], [x], tolerance=0)


@settings(max_examples=40)
@given(shapes(), st.sampled_from([*INTEGERS[:-1], "float64"]), st.data(), SEEDS)
def test_reductions(shape, dtype, data, seed):
    x = random_input(np.random.default_rng(seed), "x", shape, dtype)
    axes, keep = data.draw(some_axes(len(shape))), data.draw(st.booleans())
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    reductions = ops.sum, ops.mean, ops.reduce_product, ops.reduce_max, ops.reduce_min
    outputs = [reduction(x[0], axes, keep_dims=keep) for reduction in reductions]
    outputs += [f(x[0], axis, keep_dims=keep, last=seed % 2) for f in (ops.argmax, ops.argmin)]
    outputs.append(ops.cumsum(x[0], axis, exclusive=keep, reverse=seed % 2))
    check_outputs(outputs, [x], tolerance=1e-14)


@settings(max_examples=40)
@given(
    shapes() | st.just((2, 20_000)), st.sampled_from(["int8", "uint8", "int16"]), st.data(), SEEDS
)
def test_codes_without_an_integer_rule(shape, dtype, data, seed):
    """A fine output scale shows a float's last bits."""
    rng = np.random.default_rng(seed)
    x = random_input(rng, "x", shape, dtype, quantized=True)
    axis, fine = data.draw(st.integers(0, len(shape) - 1)), qr.QuantParams(2**-15, 0, "int16")
    outputs = [f(x[0], axis, quant=fine) for f in (ops.softmax, ops.l2_normalize, ops.cumsum)]
    outputs += [f(x[0], (axis,), quant=fine) for f in (ops.sum, ops.mean, ops.reduce_product)]
    outputs.append(ops.log_softmax(x[0], axis, quant=random_params(rng, "int16", 30)))
    size, beta = data.draw(st.integers(1, 6)), data.draw(st.sampled_from([0.5, 0.75]))
    outputs.append(ops.local_response_norm(x[0], size, beta=beta, axis=axis, quant=fine))
    check_outputs(outputs, [x], qr.Arithmetic("plain", ""))


@settings(max_examples=20)
@given(shapes(), st.sampled_from(["float32", "float16", "float64"]), st.data(), SEEDS)
def test_normalizations(shape, dtype, data, seed):
    rng = np.random.default_rng(seed)
    x, axis = random_input(rng, "x", shape, dtype), data.draw(st.integers(0, len(shape) - 1))
    vectors = [random_input(rng, name, (shape[axis],), dtype) for name in "gbmv"]
    *first, variance = (value for value, _ in vectors)
    outputs = list(ops.batch_norm(x[0], *first, ops.abs(variance), axis=axis))
    if dtype == "float64":
        outputs += [f(x[0], axis) for f in (ops.softmax, ops.log_softmax, ops.l2_normalize)]
        outputs.append(ops.layer_norm(x[0], axes=(axis,)))
    check_outputs(outputs, [x, *vectors], tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int32", "uint32", "int64"])
@pytest.mark.parametrize(
    ("equation", "sizes"),
    [
        ("ihd,jhd->hij", [(5, 3, 19), (7, 3, 19)]),
        ("...ij,...jk", [(2, 1, 4, 9), (3, 9, 17)]),
        ("ij,j->i", [(6, 5), (5,)]),
        ("i,j->ji", [(6,), (5,)]),
        ("abc,cd->d", [(2, 3, 4), (4, 5)]),
        ("ij,ij->", [(3, 1), (3, 4)]),
        ("ijk->ki", [(2, 3, 4)]),
        ("ij,jk", [(1, 1), (1, 1)]),
    ],
)
def test_einsum(dtype, equation, sizes):
    rng = np.random.default_rng(0)
    operands = [random_input(rng, f"x{i}", shape, dtype) for i, shape in enumerate(sizes)]
    y = ops.einsum(*(value for value, _ in operands), equation=equation)
    check_outputs([y], operands, tolerance=1e-6 if dtype == "float32" else 1e-14)


@settings(max_examples=30)
@given(shapes(3, 3), st.sampled_from(["float64", "int16", "int32", "codes"]), st.data(), SEEDS)
def test_wide_matrix_products(sizes, dtype, data, seed):
    rng, (rows, depth, columns) = np.random.default_rng(seed), sizes
    batches = data.draw(st.sampled_from([((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,))]))
    turned, is_coded = data.draw(st.booleans()), dtype == "codes"
    matrices = (rows, depth), (columns, depth) if turned else (depth, columns)
    operands = [
        random_input(
            rng, name, (*batch, *matrix), "int16" if is_coded else dtype, quantized=is_coded
        )
        for name, batch, matrix in zip("ab", batches, matrices, strict=True)
    ]
    quant = random_params(rng, "int16", 64 * depth) if is_coded else None
    y = ops.matmul(operands[0][0], operands[1][0], transpose_b=turned, quant=quant)
    check_outputs([y], operands, "litert", tolerance=1e-14)


@pytest.mark.parametrize("dtype", ["float64", "int8", "uint16", "int32", "int64"])
def test_pooling_and_resizing(dtype):
    x = random_input(np.random.default_rng(0), "x", (2, 7, 9, 3), dtype)
    pools = ops.max_pool2d, ops.average_pool2d
    outputs = [pool(x[0], (3, 2), strides=(2, 1), padding="same") for pool in pools]
    outputs += [ops.resize2d(x[0], (11, 5), method) for method in ("linear", "cubic")]
    check_outputs(outputs, [x], tolerance=0)


def test_what_cannot_be_traced_runs_in_numpy():
    rng = np.random.default_rng(0)
    a, b = (random_input(rng, name, (4, 4), "int32") for name in "ab")
    outputs = [ops.power(a[0], b[0]), ops.einsum(a[0], equation="ii->i")]
    graph = qr.Graph([a[0], b[0]], outputs)
    assert len(qr.Interpreter(graph).fallbacks({"a": a[1], "b": b[1]})) == 2
    check_outputs(outputs, [a, b], native=False)


def test_a_product_of_floats_in_another_order_never_becomes_codes():
    rng = np.random.default_rng(0)
    a, b = (random_input(rng, name, (9, 40), "int8", quantized=True) for name in "ab")
    y = ops.einsum(a[0], b[0], equation="ij,kj->ik", quant=random_params(rng, "int16", 99))
    assert qr.Interpreter(qr.Graph([a[0], b[0]], [y])).fallbacks({"a": a[1], "b": b[1]})


@settings(max_examples=30)
@given(shapes(), st.sampled_from(["int8", "int16"]), st.data(), SEEDS)
def test_running_products_of_codes(shape, dtype, data, seed):
    rng = np.random.default_rng(seed)
    zero_point = 0 if dtype == "int16" else rng.integers(-128, 128)
    scale = 4 / np.iinfo(dtype).max
    x = ops.variable("x", shape, quant=qr.QuantParams(scale, zero_point, dtype))
    op = ops.reductions.ReduceProduct(data.draw(some_axes(len(shape))))
    array = random_input(rng, "x", shape, dtype)[1]
    check_operator(op, [(x, array)], "litert", qr.QuantParams(4 * scale, zero_point, dtype))
