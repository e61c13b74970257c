"""A malformed type or node is refused before anything runs or is allocated."""

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.graph import apply
from quantref.ops.activation import Activation
from quantref.ops.movement import Transpose
from quantref.ops.normalization import Softmax
from quantref.ops.products import Conv2D
from quantref.ops.unary import Activate

X = ops.variable("x", (2, 3))
IMAGE = ops.variable("image", (1, 8, 8, 3))
FILTERS = ops.constant(np.ones((4, 3, 3, 3), "float32"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([2, -1],), "negative dimension"),
        (([1] * 33,), "rank of 33"),
        (([2**16, 2**16],), "over the limit"),
        (([0, 2**31],), "over the limit"),
        (([2], "U3"), "holds numbers"),
        (([2], "float33"), "not a dtype"),
        (([2], np.dtype("float32").newbyteorder()), "byte order"),
        (([2], "int8", qr.QuantParams([1, 2, 3], axis=0)), "scale count differ: 2 and 3"),
        (([2], "int8", qr.QuantParams([1, 2], axis=1)), "axis 1 is out of range"),
    ],
)
def test_a_bad_type(arguments, message):
    with pytest.raises(qr.QuantrefError, match=message):
        qr.TensorType(*arguments)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        (Softmax(), [X, X], "takes 1 operands, not 2"),
        (Conv2D(), [IMAGE], "takes 2 to 3 operands, not 1"),
        (Softmax(axis=1.0), [X], "axis must be an integer, not 1.0"),
        (Softmax(beta=float("nan")), [X], "beta must be a number"),
        (Transpose([1, 0]), [X], r"perm must be \(an integer, ...\)"),
        (Transpose((0, 0)), [X], "does not permute"),
        (Activate(Activation(low="0")), [X], "low must be a number"),
        (Conv2D(strides=(1,)), [IMAGE, FILTERS], r"strides must be \(an integer, an integer\)"),
        (Conv2D(strides=(0, 1)), [IMAGE, FILTERS], "strides and dilations must lie in 1"),
        (Conv2D(padding="some"), [IMAGE, FILTERS], "padding must be 'valid' or"),
        (Conv2D(padding=((0, 2**20), (0, 0))), [IMAGE, FILTERS], "over the limit for this image"),
        (Conv2D(dilations=(4, 1)), [IMAGE, FILTERS], "window of 9 does not fit a length of 8"),
        (Conv2D(groups=3), [IMAGE, FILTERS], "do not split into 3 groups"),
    ],
)
def test_a_bad_node_is_named_with_its_operands(op, inputs, message):
    with pytest.raises(qr.QuantrefError, match=rf"{op.name} 'y' on float32\[.*{message}"):
        apply(op, *inputs, name="y")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ops.less(X, X, quant=qr.QuantParams(1)), "bool result cannot hold int8 codes"),
        (lambda: ops.flatten(X, quant=qr.QuantParams(1)), "float32 result cannot hold int8"),
        (lambda: ops.split(X, 2**20), "parts"),
        (lambda: ops.tile(X, (2**20, 2**20)), "over the limit"),
        (lambda: ops.max_pool2d(IMAGE, 1000, padding="same"), "far larger than the image"),
        (lambda: ops.max_pool2d(IMAGE, 2, padding=2), "covers only padding"),
    ],
)
def test_a_result_that_cannot_be_is_refused(build, message):
    with pytest.raises(qr.QuantrefError, match=message):
        build()
