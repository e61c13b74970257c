"""Convolutions of every kind, geometry and element type, against real arithmetic in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import quantref as qr
from quantref import ops
from tests.support.backends import each_backend, evaluate, run_on
from tests.support.convolution import convolved

pytestmark = each_backend

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: x.clip(0),
    "relu1": lambda x: x.clip(-1, 1),
    "relu6": lambda x: x.clip(0, 6),
    ops.Activation(slope=0.25): lambda x: np.maximum(x, x / 4),
}


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def problems(draw):
    """An image, filters and biases, and the options of their convolution."""
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    groups, depth, multiplier = (draw(st.integers(1, 3)) for _ in range(3))
    kernel, dilations, margin = draw(pairs(1, 4)), draw(pairs(1, 2)), draw(pairs(1, 5))
    size = (np.subtract(kernel, 1) * dilations + margin).tolist()
    explicit = st.tuples(pairs(0, 3), pairs(0, 3))
    options = {
        "strides": draw(pairs(1, 3)),
        "dilations": dilations,
        "padding": draw(st.sampled_from(["valid", "same", "full"]) | explicit),
        "groups": groups,
    }
    outputs = groups * multiplier
    shapes = (2, *size, groups * depth), (outputs, *kernel, depth), (outputs,)
    return *(random.standard_normal(shape, "float32") for shape in shapes), options


@pytest.mark.parametrize(
    ("dtype", "rtol"), [("float32", 1e-5), ("float16", 2**-10), ("bfloat16", 2**-7)]
)
@settings(max_examples=25)
@given(problem=problems(), activation=st.sampled_from(list(ACTIVATIONS)))
def test_floats(problem, activation, dtype, rtol, backend):
    *arrays, options = problem
    x, w, bias = (array.astype(dtype) for array in arrays)
    y = run_on(backend, lambda x: ops.conv2d(x, w, bias, activation=activation, **options), x)
    assert y.dtype == dtype
    expected = ACTIVATIONS[activation](convolved(x, w, bias, **options))
    assert_allclose(y.astype(float), expected, rtol, 2e-5)


@pytest.mark.parametrize(
    ("x_dtype", "w_dtype", "per_channel"),
    [
        ("uint8", "uint8", False),
        ("int8", "int8", False),
        ("int8", "int8", True),
        ("int16", "int8", True),
    ],
)
@settings(max_examples=20)
@given(
    problem=problems(),
    activation=st.sampled_from(list(ACTIVATIONS)),
    zoom=st.sampled_from([1, 500]),
)
def test_codes(problem, activation, zoom, x_dtype, w_dtype, per_channel, backend):
    """A zoom of 500 puts the effective multiplier above 1."""
    image, filters, bias, options = problem
    is_wide = x_dtype == "int16"
    x_quant = qr.QuantParams.from_range(-2, 4, x_dtype, symmetric=is_wide)
    y_quant = qr.QuantParams.from_range(-9 / zoom, 5 / zoom, x_dtype, symmetric=is_wide)
    if per_channel:
        limits = np.abs(filters).max((1, 2, 3))
        w_quant = qr.QuantParams.from_range(-limits, limits, w_dtype, symmetric=True, axis=0)
    else:
        w_quant = qr.QuantParams.from_range(-4, 2, w_dtype)
    b_quant = qr.QuantParams(x_quant.scale * w_quant.scale, 0, "int32", axis=0)
    quants = x_quant, w_quant, b_quant
    codes = list(map(qr.quantize, (image / zoom, filters, bias / zoom), quants))
    x, w = ops.variable("x", image.shape, quant=x_quant), ops.constant(codes[1], w_quant)
    y = ops.conv2d(x, w, codes[2], activation=activation, quant=y_quant, **options)
    real = ACTIVATIONS[activation](convolved(*map(qr.dequantize, codes, quants), **options))
    assert_allclose(
        evaluate(y, {x: codes[0]}, backend), qr.quantize(real, y_quant).astype(int), 0, 1
    )


@settings(max_examples=30)
@given(problem=problems())
def test_a_transposed_convolution_is_the_adjoint(problem, backend):
    image, filters, _, options = problem
    forward = convolved(image, filters, **options)
    gradient = np.random.default_rng(0).standard_normal(forward.shape, "float32")
    grouped = filters.reshape(options["groups"], -1, *filters.shape[1:])
    w = grouped.swapaxes(1, 4).reshape(image.shape[3], *filters.shape[1:3], -1)
    size = image.shape[1:3]
    back = run_on(backend, lambda x: ops.conv_transpose2d(x, w, size=size, **options), gradient)
    assert back.shape == image.shape
    assert np.vdot(back.astype(float), image) == pytest.approx(np.vdot(forward, gradient), abs=1e-3)
