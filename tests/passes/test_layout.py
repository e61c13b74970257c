"""A channels-first network keeps a transpose only at each end."""

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from tests.support.random_graphs import operators, optimized

BETWEEN = {
    "unary": ops.sigmoid,
    "per channel": lambda x: ops.prelu(x, np.linspace(0, 1, 4).reshape(4, 1, 1)),
    "per column": lambda x: ops.maximum(x, np.linspace(0, 1, 6)),
    "residual": lambda x: ops.add(x, ops.tanh(x)),
    "gate": lambda x: ops.multiply(x, ops.sigmoid(ops.mean(x, (2, 3), keep_dims=True))),
    "concatenate": lambda x: ops.concatenate([x, ops.tanh(x)], axis=1),
    "split": lambda x: ops.multiply(*ops.split(x, 2, axis=1)),
    "slice": lambda x: ops.slice(x, (0, 1, 2), (1, 3, 5)),
    "pad": lambda x: ops.pad(x, [(0, 0), (1, 0), (2, 1), (0, 3)], mode="edge"),
    "tile": lambda x: ops.tile(x, (1, 2, 1, 3)),
    "softmax": lambda x: ops.softmax(x, axis=1),
    "instance norm": lambda x: ops.layer_norm(x, axes=(2, 3)),
    "select": lambda x: ops.select(ops.greater(x, 0.5), x, 0),
    "pool": lambda x: ops.max_pool2d(x, 2, layout="NCHW"),
    "resize": lambda x: ops.resize2d(x, (7, 9), layout="NCHW"),
    "depth to space": lambda x: ops.depth_to_space(x, 2, layout="NCHW"),
}


def convolved(x, **options):
    w = np.random.default_rng(0).uniform(-1, 1, (4, x.type.shape[1], 3, 3))
    return ops.conv2d(x, w, padding="same", layout="NCHW", **options)


@pytest.mark.parametrize("name", BETWEEN)
def test_no_transpose_is_left_inside(name):
    x = ops.variable("x", (2, 3, 5, 6))
    first, *inside, last = operators(optimized(x, convolved(BETWEEN[name](convolved(x)))))
    assert first == last == "Transpose"
    assert "Transpose" not in inside


@pytest.mark.parametrize("keep_dims", [False, True])
def test_a_classifier_needs_none_at_its_end(keep_dims):
    x = ops.variable("x", (2, 3, 5, 6))
    y = ops.dense(ops.flatten(ops.mean(convolved(x), (2, 3), keep_dims)), np.ones((7, 4)))
    assert operators(optimized(x, y)).count("Transpose") == 1


def test_patches_become_tokens_by_a_view():
    x = ops.variable("x", (2, 3, 5, 6))
    y = ops.transpose(ops.reshape(convolved(x), (2, 4, 30)), (0, 2, 1))
    assert operators(optimized(x, y)) == ["Transpose", "Conv2D", "Reshape"]


def test_named_dimensions_do_not_stop_it():
    x = ops.variable("x", ("n", 3, "h", "w"))
    steps = qr.Interpreter(qr.Graph(x, convolved(ops.relu(convolved(x))))).steps()
    assert [step.node.op.name for step in steps] == ["Transpose", "Conv2D", "Conv2D", "Transpose"]
