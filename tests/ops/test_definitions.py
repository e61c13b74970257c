"""Every operator against its worked examples, in each element type that it declares."""

import contextlib

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.graph import Kind
from quantref.graph.dims import Symbolic
from quantref.graph.verifier import kind_of
from quantref.ops.builders.generic import builder_name
from quantref.ops.declaration import declared_operators
from tests.support.backends import each_backend, evaluate, run_on
from tests.support.operator_examples import EXAMPLES

each_example = pytest.mark.parametrize(
    "example",
    [pytest.param(each, id=name) for name, examples in EXAMPLES.items() for each in examples],
)
each_operator = pytest.mark.parametrize("name", declared_operators())


def assert_results(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-6, strict=True)


@each_operator
def test_an_operator_has_an_example_a_description_and_a_builder(name):
    declaration = declared_operators()[name]
    assert name in EXAMPLES
    assert callable(getattr(ops, builder_name(declaration)))


@each_backend
@each_example
def test_example(example, backend):
    assert_results(run_on(backend, example.build, *example.operands), example.results)


@each_example
def test_constant_operands_give_the_same(example):
    outputs = example.build(*map(ops.constant, example.operands))
    assert_results(evaluate(outputs, {}, "numpy"), example.results)


@each_example
def test_named_dimensions_give_the_same(example):
    """Only the first operand's are named, since weights must have a fixed shape."""
    inputs, lengths = [], {}
    for index, operand in enumerate(example.operands):
        names = {f"d{axis}": length for axis, length in enumerate(operand.shape) if index == 0}
        inputs.append(ops.variable(f"x{index}", list(names) or operand.shape, operand.dtype))
        lengths |= names
    outputs = example.build(*inputs)
    for value, result in zip(outputs, example.results, strict=True):
        dims = [d.substituted(lengths) if isinstance(d, Symbolic) else d for d in value.type.shape]
        assert all(d in (n, qr.graph.UNKNOWN) for d, n in zip(dims, result.shape, strict=True))
    feeds = dict(zip(inputs, example.operands, strict=True))
    assert_results(evaluate(outputs, feeds, "numpy"), example.results)


ELEMENTS = {
    Kind.FLOAT: ["float32", "float16", "bfloat16"],
    Kind.QUANTIZED: [qr.QuantParams(0.25, -3), qr.QuantParams(0.25, 99, "uint8")],
    Kind.INTEGER: ["int32", "uint8"],
    Kind.BOOL: ["bool"],
}
