"""Activations, normalization and attention as exporters spell them."""

import math

import numpy as np
import pytest

from quantref import ops
from tests.support.random_graphs import operators, optimized

X = ops.variable("x", (3, 7, 16))


def gelu(x, root=2**0.5):
    return ops.multiply(ops.multiply(x, ops.add(ops.erf(ops.divide(x, root)), 1)), 0.5)


def tanh_gelu(x):
    cubic = ops.add(x, ops.multiply(0.044715, ops.power(x, 3)))
    gate = ops.add(1, ops.tanh(ops.multiply(math.sqrt(2 / math.pi), cubic)))
    return ops.multiply(ops.multiply(0.5, x), gate)


def hard_swish(x, top=6):
    return ops.divide(ops.multiply(x, ops.clip(ops.add(x, 3), 0, top)), 6)


def layer_norm(x, axis=-1, variance_axis=-1, by_rsqrt=False):
    centered = ops.subtract(x, ops.mean(x, axis, keep_dims=True))
    variance = ops.add(ops.mean(ops.power(centered, 2), variance_axis, keep_dims=True), 1e-3)
    if by_rsqrt:
        standard = ops.multiply(ops.rsqrt(variance), centered)
    else:
        standard = ops.divide(centered, ops.sqrt(variance))
    return ops.add(ops.multiply(standard, np.linspace(1, 2, 16)), np.linspace(-1, 1, 16))


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (gelu(X), "Gelu()"),
        (tanh_gelu(X), "Gelu(approximate=True)"),
        (ops.multiply(ops.sigmoid(X), X), "Silu()"),
        (hard_swish(X), "HardSwish()"),
        (ops.multiply(X, ops.hard_sigmoid(X)), "HardSwish()"),
        (layer_norm(X), "LayerNorm(axes=(2,), epsilon=0.001)"),
        (layer_norm(X, by_rsqrt=True), "LayerNorm(axes=(2,), epsilon=0.001)"),
    ],
)
def test_a_spelled_out_operator_is_recognized(y, expected):
    [node] = optimized(X, y).nodes
    shown = {k: round(v, 6) if isinstance(v, float) else v for k, v in node.op.attributes().items()}
    assert f"{node.op.name}({', '.join(f'{k}={v}' for k, v in shown.items())})" == expected


@pytest.mark.parametrize(
    ("y", "lookalike"),
    [
        (gelu(X, root=1.41), "Gelu"),
        (hard_swish(X, top=7), "HardSwish"),
        (ops.clip(ops.multiply(X, ops.hard_sigmoid(X, 0.2)), high=1e6), "HardSwish"),
        (ops.multiply(ops.sigmoid(ops.multiply(X, 1.702)), X), "Silu"),
    ],
)
def test_a_near_miss_is_left_alone(y, lookalike):
    assert lookalike not in operators(optimized(X, y))


def test_a_mean_over_other_axes_is_not_absorbed():
    assert operators(optimized(X, layer_norm(X, axis=1))) == ["Mean", "Subtract", "LayerNorm"]


QUERIES, KEYS = ops.variable("q", (1, 2, 9, 4)), ops.variable("k", (1, 2, 9, 4))
MASK = ops.variable("mask", (1, 1, 1, 9))


def scaled_scores(factor=0.5):
    return ops.divide(ops.matmul(QUERIES, ops.transpose(KEYS, (0, 1, 3, 2))), 1 / factor)


def scaled_operands(factor=0.5):
    merged = ops.transpose(ops.reshape(KEYS, (2, 9, 4)), (0, 2, 1))
    keys = ops.reshape(merged, (1, 2, 4, 9))
    return ops.matmul(ops.multiply(QUERIES, factor), ops.multiply(0.7, keys))


@pytest.mark.parametrize("scores", [scaled_scores, scaled_operands])
@pytest.mark.parametrize("softmax", [ops.softmax, ops.log_softmax])
def test_a_softmax_takes_the_factors_of_attention(softmax, scores):
    y = softmax(scores(), beta=3.0)
    names = [name for name in operators(optimized([QUERIES, KEYS], y)) if name != "Reshape"]
    assert names == ["MatMul", y.producer.op.name]


@pytest.mark.parametrize("scores", [scaled_scores, scaled_operands])
def test_with_a_mask_one_factor_remains_on_the_queries(scores):
    graph = optimized([QUERIES, KEYS, MASK], ops.softmax(ops.add(scores(), MASK)))
    names = [name for name in operators(graph) if name != "Reshape"]
    assert names == ["Multiply", "MatMul", "Add", "Softmax"]
    assert graph.nodes[0].inputs[0].name == "q"


@pytest.mark.parametrize("factor", [-0.5, 1e-20])
def test_a_negative_or_extreme_factor_stays(factor):
    assert "Divide" in operators(optimized([QUERIES, KEYS], ops.softmax(scaled_scores(factor))))
