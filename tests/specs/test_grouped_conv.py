"""Grouped convolution on signed codes, with the numbers of NNAPI's specification."""

from typing import NamedTuple

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from tests.support.backends import each_backend, evaluate

pytestmark = [each_backend, pytest.mark.parametrize("layout", ["NHWC", "NCHW"])]

LIMITS = {None: (-np.inf, np.inf), "relu": (0, np.inf), "relu1": (-1, 1), "relu6": (0, 6)}


class Problem(NamedTuple):
    x: np.ndarray
    w: np.ndarray
    bias: list
    y: np.ndarray
    groups: int
    padding: object


SMALL = Problem(
    np.reshape([1, 2, 3, 4, 5, 6, 6, 5, 4, 3, 2, 1, 2, 3, 3, 3, 3, 3], (1, 3, 3, 2)),
    np.reshape([1, 2, 2, 1, 4, 3, 2, 1], (2, 2, 2, 1)),
    [10, -33.5],
    np.reshape([33, -0.5, 33, 7.5, 31, 4.5, 27, -9.5], (1, 2, 2, 2)),
    groups=2,
    padding=0,
)
LARGE_WEIGHTS = Problem(
    np.reshape([1, 2, 3, 4, 4, 3, 2, 1, 2, 3, 3, 3], (1, 3, 2, 2)),
    np.reshape([100, 20, 1, 200, 10, 2, 200, 30, 1, 100, 20, 3], (2, 2, 3, 1)),
    [500, -1000],
    np.reshape([567, -873, 1480, -160, 608, -840, 1370, -10, 543, -907, 760, -310], (1, 3, 2, 2)),
    groups=2,
    padding="same",
)
THREE_GROUPS = Problem(
    np.array(
        [
            [
                [[1, 2, 3, 4, 55, 4, 3, 2, 1], [5, 4, 3, 2, 11, 2, 3, 4, 5]],
                [[2, 3, 2, 3, 22, 3, 2, 3, 2], [1, 0, 2, 1, 33, 1, 2, 0, 1]],
            ]
        ]
    ),
    np.reshape([1, 2, 3, 2, 1, 0, 2, 3, 3, 6, 6, 6, 9, 8, 5, 2, 1, 1], (6, 1, 1, 3)),
    [10, -20, 30, -40, 50, -60],
    np.array(
        [
            [
                [[24, -16, 215, 338, 98, -51], [32, -6, 73, 50, 134, -45]],
                [[24, -13, 111, 128, 102, -51], [17, -18, 134, 170, 73, -55]],
            ]
        ]
    ),
    groups=3,
    padding="same",
)


def arranged(array, layout):
    return array if layout == "NHWC" else np.moveaxis(array, 3, 1)


def check_codes(problem, x_quant, w_quant, y_quant, layout, backend, activation=None):
    """The expected codes are rounded floats, so an integer kernel may be one step away."""
    x_quant, y_quant = qr.QuantParams(*x_quant), qr.QuantParams(*y_quant)
    w_quant = qr.QuantParams(*w_quant, axis=0)
    image = qr.quantize(arranged(problem.x, layout), x_quant)
    x = ops.variable("x", image.shape, quant=x_quant)
    w = ops.constant(qr.quantize(arranged(problem.w, layout), w_quant), w_quant)
    bias = np.round(problem.bias / (x_quant.scale * w_quant.scale)).astype("int32")
    options = {"groups": problem.groups, "padding": problem.padding, "activation": activation}
    y = evaluate(
        ops.conv2d(x, w, bias, layout=layout, quant=y_quant, **options), {x: image}, backend
    )
    expected = qr.quantize(arranged(problem.y, layout).clip(*LIMITS[activation]), y_quant)
    assert (y.dtype, y.shape) == (np.int8, expected.shape)
    assert np.abs(y.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("problem", [SMALL, LARGE_WEIGHTS, THREE_GROUPS])
@pytest.mark.parametrize("activation", LIMITS)
def test_floats(problem, activation, layout, backend):
    image, w = (arranged(array, layout).astype("float32") for array in (problem.x, problem.w))
    x = ops.variable("x", image.shape)
    options = {"groups": problem.groups, "padding": problem.padding, "activation": activation}
    y = evaluate(ops.conv2d(x, w, problem.bias, layout=layout, **options), {x: image}, backend)
    np.testing.assert_array_equal(y, arranged(problem.y, layout).clip(*LIMITS[activation]))


@pytest.mark.parametrize("activation", LIMITS)
@pytest.mark.parametrize(
    ("w_scale", "y_scale"),
    [(0.25, 0.5), (0.25, 0.05), ([0.25, 0.5], 0.5), ([0.25, 0.5], 0.1)],
    ids=["per-tensor", "multiplier-over-1", "per-channel", "per-channel-multiplier-over-1"],
)
def test_each_activation(w_scale, y_scale, activation, layout, backend):
    check_codes(SMALL, (0.25, -28), (w_scale, 0), (y_scale, -48), layout, backend, activation)


@pytest.mark.parametrize("w_quant", [(1.0, -128), ([2.0, 2.5], 0)])
def test_same_padding_with_an_even_kernel(w_quant, layout, backend):
    check_codes(LARGE_WEIGHTS, (0.25, 0), w_quant, (10.0, -28), layout, backend)


@pytest.mark.parametrize("w_quant", [(0.25, -128), ([0.25, 0.3] * 3, 0)])
def test_several_channels_in_each_group(w_quant, layout, backend):
    check_codes(THREE_GROUPS, (0.5, -128), w_quant, (2.0, -68), layout, backend)
