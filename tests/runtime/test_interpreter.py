"""What `Interpreter.run` takes, and the plans that it keeps."""

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.ops.movement import Tile
from quantref.runtime.backend import MAX_PLANS
from tests.support import digits
from tests.support.backends import each_backend

A, B = np.float32([[1, -2, 3], [-4, 5, -6]]), np.float32([10, 20])


def scaler(rows="n"):
    a, b = ops.variable("a", (rows, 3)), ops.variable("b", (rows,))
    return qr.Graph([a, b], ops.multiply(a, ops.expand_dims(b, 1), name="y"))


@pytest.mark.parametrize("rows", ["n", 2])
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (A, r"2 inputs: pass a dict with \['a', 'b'\]"),
        ({"a": A}, r"inputs are \['a', 'b'\], but it was given \['a'\]"),
        ({"a": A, "c": B}, r"given \['a', 'c'\]"),
        ({"a": A, "b": B, "c": B}, r"given \['a', 'b', 'c'\]"),
        ({"a": A.tolist(), "b": B}, "'a' must be an array, not list"),
        ({"a": A, "b": None}, "'b' must be an array, not NoneType"),
        ({"a": A.astype("float64"), "b": B}, "'a' must be float32, not float64: cast"),
        ({"a": A.view("int32"), "b": B}, "'a' must be float32, not int32"),
        ({"a": A.astype(">f4"), "b": B}, "'a' must be float32, not >f4"),
        ({"a": A.T, "b": B}, r"'a' must have shape .*not \[3, 2\]"),
        ({"a": A[None], "b": B}, r"'a' must have shape .*not \[1, 2, 3\]"),
        ({"a": A, "b": B[:1]}, r"'b' must have shape .*2.*not \[1\]"),
    ],
)
def test_a_wrong_input_is_named_before_and_after_a_good_run(rows, inputs, message):
    interpreter = qr.Interpreter(scaler(rows))
    for _ in range(2):
        with pytest.raises(qr.QuantrefError, match=message):
            interpreter.run(inputs)
        assert interpreter.run({"a": A, "b": B})["y"].tolist() == (A * B[:, None]).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"graph": "model.onnx"}, r"qr\.load"),
        ({"backend": "cuda"}, "cpu, numpy, opencl"),
        ({"arithmetic": "litret"}, "litert"),
        ({"threads": 0}, "threads"),
        ({"threads": 1.5}, "threads"),
        ({"device": 0}, "opencl"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(qr.QuantrefError, match=message):
        qr.Interpreter(**{"graph": scaler()} | arguments)


@each_backend
def test_any_arrangement_in_memory_is_read_and_left_alone(backend):
    interpreter = qr.Interpreter(scaler(2), backend)
    misaligned = np.frombuffer(b"\0" + A.tobytes(), np.float32, offset=1).reshape(A.shape)
    backwards = A[::-1, ::-1].copy()[::-1, ::-1]
    for a in (A, misaligned, np.asfortranarray(A), backwards, np.ma.array(A)):
        result = interpreter.run({"b": np.broadcast_to(np.float32(2), 2), "a": a})["y"]
        assert result.tolist() == (2 * A).tolist()
        assert a.tolist() == A.tolist()


@each_backend
def test_outputs_that_need_no_work_are_still_fresh_arrays(backend):
    x, fixed = ops.variable("x", (2, 3)), ops.constant(B.copy(), name="fixed")
    graph = qr.Graph(x, [x, fixed, ops.reshape(x, (6,), name="flat"), ops.nonzero(x)])
    for cut in (graph, graph.replace(outputs=graph.outputs[:3])):
        interpreter, given = qr.Interpreter(cut, backend), A.copy()
        for _ in range(2):
            results = interpreter.run(given)
            assert results["fixed"].tolist() == B.tolist()
            results["x"][:] = results["fixed"][:] = 0
            assert results["flat"].tolist() == given.ravel().tolist() == A.ravel().tolist()


def counting_plans(interpreter, monkeypatch):
    plans, compile = [], interpreter.backend.compile

    def spy(graph, steps):
        plans.append(graph)
        return compile(graph, steps)

    monkeypatch.setattr(interpreter.backend, "compile", spy)
    return plans


def test_the_latest_shapes_keep_their_plans(monkeypatch):
    interpreter = qr.Interpreter(scaler())
    plans = counting_plans(interpreter, monkeypatch)

    def new_plans(*lengths):
        plans.clear()
        for rows in lengths:
            b = np.arange(rows, dtype="float32")
            y = interpreter.run({"a": np.ones((rows, 3), "float32"), "b": b})["y"]
            assert y.tolist() == [[row] * 3 for row in range(rows)]
        return len(plans)

    assert new_plans(*range(MAX_PLANS)) == MAX_PLANS
    assert new_plans(*range(MAX_PLANS)) == 0
    assert new_plans(MAX_PLANS, 1) == 1
    assert new_plans(0) == 1


def test_a_trace_does_not_disturb_runs():
    interpreter, inputs = qr.Interpreter(scaler()), {"a": A, "b": B}
    assert list(interpreter.run(inputs)) == ["y"]
    assert {"a", "b", "y"} < interpreter.trace(inputs).keys()
    assert list(interpreter.trace(inputs, "b")) == ["b"]
    assert list(interpreter.run(inputs)) == ["y"]
    with pytest.raises(qr.QuantrefError, match="no tensor named 'z'"):
        interpreter.trace(inputs, ["y", "z"])


def test_each_stage_after_a_shape_from_data_is_planned_alone(monkeypatch):
    """So their count can pass Python's depth of recursion, and the work stays linear."""
    y = x = ops.variable("x", (5,), "int64")
    for _ in range(1100):
        y = ops.add(ops.reshape(ops.nonzero(y), (-1,)), 1)
    interpreter = qr.Interpreter(qr.Graph(x, y), "numpy")
    plans = counting_plans(interpreter, monkeypatch)
    [result] = interpreter.run(np.array([0, 7, 0, 7, 7])).values()
    assert result.tolist() == [1, 2, 3]
    assert sum(len(graph.nodes) for graph in plans) <= 2200


def test_data_may_not_contradict_a_declared_shape():
    x, repeats = ops.variable("x", (2,)), ops.variable("repeats", (1,), "int32")
    tiled = ops.late(x, repeats, op=Tile((1,)), fields=["repeats"], shapes=[[4]])
    [tiled] = tiled if isinstance(tiled, tuple) else [tiled]
    interpreter = qr.Interpreter(qr.Graph([x, repeats], ops.negate(tiled, name="y")))
    assert interpreter.run({"x": B, "repeats": np.int32([2])})["y"].tolist() == [-10, -20] * 2
    with pytest.raises(qr.QuantrefError, match=r"float32\[6\].*declares float32\[4\]"):
        interpreter.run({"x": B, "repeats": np.int32([3])})


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_a_repeated_trace_gives_the_same_tensors_in_new_arrays(target):
    graph = digits.read(digits.ours(target))
    feeds = next(qr.feeds_for(graph, digits.images(1)))
    interpreter = qr.Interpreter(graph)
    first, second = interpreter.trace(feeds), interpreter.trace(feeds)
    assert list(first) == list(second)
    for key, array in first.items():
        np.testing.assert_array_equal(second[key], array, strict=True)
        assert not any(np.shares_memory(second[key], other) for other in (array, *feeds.values()))
