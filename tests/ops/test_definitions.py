"""Every operator against its worked examples, in each element type that it declares."""

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.graph import Kind, make_node
from quantref.graph.dims import Symbolic
from quantref.ops.builders.generic import builder_name
from quantref.ops.declaration import declared_operators
from quantref.ops.products import Product
from tests.support.backends import BACKENDS, each_backend, evaluate, run_on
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
    assert not declaration.__doc__.startswith(f"{name}("), "that is a dataclass's own docstring"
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
RTOL = {"float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}


def with_elements(name, element):
    """The operator of the first example, on operands of another element type."""
    example = EXAMPLES[name][0]
    inputs = [ops.variable("", each.shape, each.dtype) for each in example.operands]
    node = example.build(*inputs)[0].producer
    arrays = dict(zip(inputs, example.operands, strict=True))
    quant = element if isinstance(element, qr.QuantParams) else None
    feeds = {}
    for index, value in enumerate(node.inputs):
        array = arrays.get(value, example.operands[0] if value.data is None else value.data)
        is_index = index == 1 and name.startswith(("Gather", "Scatter", "Late"))
        if is_index or array.dtype != example.operands[0].dtype:
            feeds[ops.variable(f"x{index}", array.shape, array.dtype)] = array
            continue
        with np.errstate(invalid="ignore"):
            array = qr.quantize(array, quant) if quant else array.astype(element)
        feeds[ops.variable(f"x{index}", array.shape, array.dtype, quant)] = array
    needs_quant = isinstance(node.op, Product) or name == "Quantize"
    quants = [quant or node.output.type.quant] if needs_quant else []
    return make_node(node.op, list(feeds), quants=quants).outputs, feeds


WITH_OPERANDS = [name for name, examples in EXAMPLES.items() if examples[0].operands]


@pytest.mark.parametrize("backend", BACKENDS[1:])
@pytest.mark.parametrize("name", WITH_OPERANDS)
def test_each_declared_element_type_runs_as_defined(name, backend):
    for kind in declared_operators()[name].accepts:
        for element in ELEMENTS[kind]:
            outputs, feeds = with_elements(name, element)
            results = (evaluate(outputs, feeds, each) for each in (backend, "numpy"))
            for value, actual, expected in zip(outputs, *results, strict=True):
                assert actual.dtype == expected.dtype == value.type.dtype
                rtol = RTOL.get(actual.dtype.name, 0)
                pair = actual.astype(float), expected.astype(float)
                np.testing.assert_allclose(*pair, rtol, rtol / 10, err_msg=str(element))


@pytest.mark.parametrize("name", [n for n in WITH_OPERANDS if ~declared_operators()[n].accepts])
def test_any_other_element_type_is_refused(name):
    for kind in ~declared_operators()[name].accepts:
        with pytest.raises(qr.QuantrefError, match=f"{name} on .*first operand must be"):
            with_elements(name, ELEMENTS[kind][0])
