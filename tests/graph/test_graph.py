"""Building, cutting, printing and pickling graphs."""

import pickle
import sys

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.graph import State

X = ops.variable("x", ("n", 4))


def test_the_printer_shows_types_quantization_and_changed_attributes():
    w = ops.constant(np.ones((2, 4), "int8"), qr.QuantParams([0.5, 0.25], axis=0), name="w")
    codes = ops.quantize(X, qr.QuantParams(0.5, 3), name="codes")
    y = ops.dense(codes, w, activation="relu6", quant=qr.QuantParams(2), name="y")
    graph = qr.Graph(X, ops.split(ops.relu(ops.dequantize(y)), 2, axis=1))
    assert str(graph).splitlines() == [
        "graph main(%x: float32[n, 4]):",
        "  %codes: int8[n, 4]{scale=0.5, zero_point=3} = Quantize(%x)",
        "  const %w: int8[2, 4]{scale=0.25..0.5, zero_point=0, axis=0}",
        "  %y: int8[n, 2]{scale=2, zero_point=0} = Dense(%codes, %w, activation=relu6)",
        "  %dequantize_0: float32[n, 2] = Dequantize(%y)",
        "  %activate_0: float32[n, 2] = Activate(%dequantize_0, activation=relu)",
        "  %split_0: float32[n, 1], %split_1: float32[n, 1] = Split(%activate_0, sizes=2, axis=1)",
        "  return %split_0, %split_1",
    ]


def test_the_printer_shows_state_and_constant_outputs():
    total = ops.variable("total", (4,))
    update = ops.add(total, total, name="doubled")
    graph = qr.Graph([], ops.constant(1.0, name="one"), states=[State(total, update)])
    assert "  state %total: float32[4], next %doubled\n" in str(graph)
    assert str(graph).endswith("  const %one: float32[]\n  return %one")


def test_a_name_cannot_break_a_line_or_steer_a_terminal():
    x = ops.variable("a\nb\x1b[2J", (1,))
    lines = str(qr.Graph(x, ops.exp(x, name="größe"), name="\a")).split("\n")
    assert len(lines) == 3
    assert all(line.isprintable() for line in lines)
    assert "%größe" in lines[1]


def test_names_are_unique_and_the_ends_keep_theirs():
    inner = ops.exp(ops.tanh(ops.abs(X, name="y"), name="x"), name="exp_0")
    graph = qr.Graph(X, ops.exp(ops.exp(inner), name="y"))
    assert [value.name for value in graph.activations] == ["x", "y_0", "x_0", "exp_0", "exp_1", "y"]


def test_a_graph_holds_only_what_its_outputs_need():
    graph = qr.Graph(X, [ops.exp(ops.abs(X, name="size")), ops.tanh(X)])
    assert [node.op.name for node in graph.with_outputs(["size"]).nodes] == ["Abs"]
    tail = graph.replace(inputs=[graph.values["size"]], outputs=graph.outputs[0])
    assert [node.op.name for node in tail.nodes] == ["Exp"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: qr.Graph([], ops.exp(X)), "'x' is used, but is not among the graph's inputs"),
        (lambda: qr.Graph(X, [np.ones(3)]), "values from qr.ops, not ndarray"),
        (lambda: qr.Graph([X, ops.variable("x", (1,))], X), "a name of its own"),
        (lambda: qr.Graph(X, X).with_outputs(["z"]), "no tensor named 'z'"),
    ],
)
def test_a_bad_graph_is_refused(build, message):
    with pytest.raises(qr.QuantrefError, match=message):
        build()


def chain(length):
    y = X
    for _ in range(length // 4):
        y = ops.negate(ops.multiply(ops.relu(ops.subtract(1, y)), -1))
    return qr.Graph(X, y)


def load_print_and_run(graph, folder):
    qr.save(graph, folder / "chain.onnx")
    loaded = qr.load(folder / "chain.onnx")
    assert str(loaded).count("\n") > len(graph.nodes)
    [result] = qr.Interpreter(loaded).run(np.array([[0, 0.25, 1, 3]], "float32")).values()
    assert result.tolist() == [[0, 0.25, 1, 1]]


def test_a_chain_of_20000_nodes_needs_no_recursion(tmp_path):
    load_print_and_run(pickle.loads(pickle.dumps(chain(20_000))), tmp_path)


def test_work_grows_linearly_with_a_chain(tmp_path):
    def calls_for(length):
        calls = 0

        def count(*_):
            nonlocal calls
            calls += 1

        sys.setprofile(count)
        try:
            load_print_and_run(chain(length), tmp_path)
        finally:
            sys.setprofile(None)
        return calls

    load_print_and_run(chain(8), tmp_path)
    assert calls_for(400) < 5.1 * calls_for(80)
