"""An addition and the activation after it become one operator, as Paddle's pass test requires."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref import ops
from tests.support.backends import each_backend


@each_backend
@settings(max_examples=23)
@example(batch=1)
@example(batch=50)
@given(batch=st.integers(1, 50))
def test_add_and_relu_run_as_one_step(batch, backend):
    a, b = (ops.variable(name, (batch, 3, 100, 100)) for name in "ab")
    interpreter = qr.Interpreter(qr.Graph([a, b], ops.relu(ops.add(a, b), name="y")), backend)
    [step] = interpreter.steps()
    assert (step.node.op.name, step.node.op.activation) == ("Add", ops.Activation(low=0))
    first, second = np.random.default_rng(batch).random((2, *a.type.shape), "float32") - 0.5
    result = interpreter.run({"a": first, "b": second})["y"]
    assert np.array_equal(result, np.maximum(first + second, 0))
