"""One declaration is all that an operator needs."""

import runpy
from pathlib import Path

import numpy as np

import quantref as qr
from quantref.graph import Kind, Operator, TensorType
from quantref.ops import declaration
from quantref.ops.builders.generic import implied_builder
from tests.support.backends import each_backend, evaluate

DOCS = Path(__file__).parents[2] / "docs"


@each_backend
def test_a_new_operator_builds_prints_and_runs_on_floats_and_codes(backend, monkeypatch):
    monkeypatch.setattr(declaration, "OPERATORS", {})

    @declaration.operator
    class Roll(Operator):
        """Elements move along the last axis, and wrap around."""

        accepts = Kind.NUMBER
        shift: int = 1

        def infer(self, x: TensorType) -> TensorType:
            return x

        def compute(self, x: np.ndarray) -> np.ndarray:
            return np.roll(x, self.shift, -1)

    for dtype, quant in [("float16", None), ("int8", qr.QuantParams(0.1, 5))]:
        x = qr.ops.variable("x", ("n",), dtype, quant)
        y = implied_builder(Roll)(x, shift=2)
        assert "Roll(%x, shift=2)" in str(qr.Graph(x, y))
        assert evaluate(y, {x: np.arange(3).astype(dtype)}, backend).tolist() == [1, 2, 0]


def test_the_manual_lists_the_operators_as_they_are_declared():
    page = (DOCS / "operators.md").read_text()
    updated = runpy.run_path(str(DOCS / "operator_table.py"))["updated"]
    assert page == updated(page), "run: python docs/operator_table.py"
