"""Constants, dead code, views and shape arithmetic."""

import numpy as np

import quantref as qr
from quantref import ops
from quantref.passes import optimize, specialize
from tests.support.random_graphs import ARITHMETIC, operators, optimized


def test_constants_fold_and_dead_code_goes():
    x = ops.variable("x", (2, 3))
    kept, _ = ops.split(ops.sqrt(ops.range(0, 6, dtype="float32")), 2)
    graph = optimized(x, ops.subtract(x, kept))
    assert operators(graph) == ["Subtract"]
    np.testing.assert_allclose(graph.nodes[0].inputs[1].data, np.sqrt([0, 1, 2]))


def test_quantized_constants_fold_with_the_arithmetic_of_the_run():
    halves = ops.quantize([0.5, 2.5], qr.QuantParams(1.0))
    folded = {name: optimized([], halves, qr.PRESETS[name]) for name in ("litert", "onnxruntime")}
    assert folded["litert"].outputs[0].data.tolist() == [1, 3]
    assert folded["onnxruntime"].outputs[0].data.tolist() == [0, 2]


def test_folding_does_not_inflate_a_model():
    graph = optimize(qr.Graph([], ops.broadcast_to(1.0, (2**13, 2**13))), ARITHMETIC)
    assert operators(graph) == ["BroadcastTo"]


def test_operators_that_change_nothing_go():
    x = ops.variable("x", (2, 3))
    y = ops.cast(ops.tile(ops.dropout(ops.identity(x)), (1, 1)), "float32")
    y = ops.slice(ops.pad(ops.concatenate([y]), [(0, 0), (0, 0)]), [0], [9])
    assert operators(optimized(x, ops.tanh(y))) == ["Tanh"]


def test_operators_that_keep_only_the_shape_stay():
    x = ops.variable("x", (2, 3))
    y = ops.slice(ops.pad(x, [(1, -1), (0, 0)]), [None], [None], [-1])
    assert operators(optimized(x, y)) == ["Pad", "Slice"]


def test_views_and_transposes_merge():
    x = ops.variable("x", (2, 3, 4))
    y = ops.transpose(ops.transpose(x, (1, 2, 0)), (0, 2, 1))
    y = ops.transpose(ops.expand_dims(ops.flatten(y), 0), (1, 0, 2))
    assert operators(optimized(x, y)) == ["Transpose", "Reshape"]


def test_shape_arithmetic_folds_once_shapes_are_known():
    x = ops.variable("x", ("n", "t", 6))
    leading = ops.slice(ops.shape_of(x), [0], [2])
    graph = qr.Graph(x, ops.reshape(x, ops.concatenate([leading, [2, -1]])))
    fixed = specialize(graph, [(4, 5, 6)], ARITHMETIC)
    assert operators(fixed) == ["Reshape"]
    assert fixed.outputs[0].type.shape == (4, 5, 2, 3)


def test_named_dimensions_in_attributes_become_numbers():
    x = ops.variable("x", ("n", "t", 6))
    n, t, _ = x.type.shape
    graph = qr.Graph(x, ops.reshape(x, (n * t, 6), name="y"))
    data = np.arange(60, dtype="float32").reshape(2, 5, 6)
    np.testing.assert_array_equal(qr.Interpreter(graph).run(data)["y"], data.reshape(10, 6))
