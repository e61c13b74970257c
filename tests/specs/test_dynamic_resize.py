"""Resizing to a size that arrives at run time, as TVM's tests require it."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import quantref as qr
from quantref import ops
from tests.support.backends import each_backend, run_on

HALF = Fraction(1, 2)
POSITIONS = {
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), new - 1),
}


def cubic(distance):
    return np.polyval([1.25, -2.25, 0, 1] if distance <= 1 else [-0.75, 3.75, -6, 3], distance)


def interpolation_matrix(old, new, method, coordinates):
    """Row i holds the weight of each input index in output i. Positions are exact."""
    matrix = np.zeros((new, old))
    for i in range(new):
        position = POSITIONS[coordinates](i, old, new)
        below = math.floor(position)
        if method == "nearest":
            taps = {math.floor(position + HALF) if coordinates == "align_corners" else below: 1}
        elif method == "linear":
            taps = {j: 1 - abs(position - j) for j in (below, below + 1)}
        else:
            taps = {j: cubic(float(abs(position - j))) for j in range(below - 1, below + 3)}
        for j, weight in taps.items():
            matrix[i, min(max(j, 0), old - 1)] += weight
    return matrix


def resized(x, size, method, coordinates, layout="NHWC"):
    lengths = x.shape[1:3] if layout == "NHWC" else x.shape[2:]
    pairs = zip(lengths, size, strict=True)
    rows, columns = (interpolation_matrix(*pair, method, coordinates) for pair in pairs)
    equation = "nhwc,yh,xw->nyxc" if layout == "NHWC" else "nchw,yh,xw->ncyx"
    return np.einsum(equation, x, rows, columns, optimize=True)


@pytest.mark.parametrize(
    ("layout", "shape"), [("NCHW", ("n", "c", None, None)), ("NHWC", ("n", None, None, "w"))]
)
def test_height_and_width_are_unknown(layout, shape):
    x, size = ops.variable("x", ("n", "c", "h", "w"), "int8"), ops.variable("size", (2,), "int8")
    assert ops.resize2d(x, size, layout=layout).type == qr.TensorType(shape, "int8")


@each_backend
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("how", [("linear", "align_corners"), ("nearest", "asymmetric")], ids=str)
@pytest.mark.parametrize(("shape", "factor"), [((1, 4, 4, 4), 2), ((2, 8, 17, 20), 7)])
def test_whole_factors(shape, factor, how, layout, backend):
    x = np.random.default_rng(0).random(shape, "float32")
    size = factor * np.array(shape[1:3] if layout == "NHWC" else shape[2:], "int64")
    y = run_on(backend, lambda x, size: ops.resize2d(x, size, *how, layout=layout), x, size)
    assert_allclose(y, resized(x, size.tolist(), *how, layout), 1e-4, 1e-6)


@each_backend
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("coordinates", POSITIONS)
@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
def test_one_interpreter_follows_the_size(method, coordinates, layout, backend):
    x, size = ops.variable("x", (2, 5, 6, 7)), ops.variable("size", (2,), "int32")
    y = ops.resize2d(x, size, method, coordinates, layout=layout, name="y")
    interpreter = qr.Interpreter(qr.Graph([x, size], y), backend)
    data = np.random.default_rng(1).random((2, 5, 6, 7), "float32")
    for lengths in [(12, 10), (4, 2), (12, 10)]:
        result = interpreter.run({"x": data, "size": np.array(lengths, "int32")})["y"]
        assert_allclose(result, resized(data, lengths, method, coordinates, layout), 1e-4, 2e-6)


@each_backend
def test_plain_integers_are_cast_and_not_rounded(backend):
    x = np.array([0, 7], "int8").reshape(1, 1, 2, 1)
    size = np.array([1, 5], "int8")
    y = run_on(backend, ops.resize2d, x, size, coordinates="align_corners")
    assert y.ravel().tolist() == [0, 1, 3, 5, 7]


@each_backend
@pytest.mark.parametrize("size", [(0, 4), (4, -1), (2**20, 2**20)])
def test_a_bad_size_is_refused(size, backend):
    with pytest.raises(qr.QuantrefError, match="Resize2D"):
        run_on(backend, ops.resize2d, np.ones((1, 2, 2, 1), "float32"), np.array(size))
