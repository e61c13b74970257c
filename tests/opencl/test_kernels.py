"""Every OpenCL kernel against its definition."""

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.arithmetic import Arithmetic, Rounding, Rule
from quantref.ops.declaration import OPERATORS
from quantref.ops.unary import Unary
from tests.arithmetic.test_tflite_operators import ENTRIES
from tests.support.opencl import STYLES, assert_matches_definition, needs_opencl, styled
from tests.support.opencl_cases import CASES
from tests.support.quantized_nodes import draw_case

pytestmark = needs_opencl

EDGES = np.float32([0, -0.0, 1, -1, 0.5, -2.5, 3, -7, 1e-40, 1e-8, 30, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize(
    "style", [pytest.param(s, marks=() if s == "native" else pytest.mark.slow) for s in STYLES]
)
@pytest.mark.parametrize("name", CASES)
def test_case(name, style):
    with styled(style):
        assert_matches_definition(*CASES[name]())


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "key"), ENTRIES)
def test_every_verified_rule(preset, key):
    for seed in range(4):
        case = draw_case(key, seed, dyadic=seed % 2 == 1)
        assert_matches_definition(case.graph, case.inputs, preset, native=False)


@pytest.mark.parametrize("repeats", [1, pytest.param(400, marks=pytest.mark.slow)])
def test_float_functions_on_zeros_infinities_and_nans(repeats):
    """On a large tensor, each has a program of its own that works on vectors."""
    from quantref.runtime.opencl.sources import enum

    grid = np.meshgrid(np.tile(EDGES, repeats), EDGES)
    feeds = dict(zip("ab", grid, strict=True))
    a, b = (ops.variable(name, array.shape) for name, array in feeds.items())
    for name in enum("real_functions", "Function").keys() - {"Quantize", "Cast"}:
        declared = OPERATORS[name]
        inputs = [a] if issubclass(declared, Unary) else [a, b]
        graph = qr.Graph([a, b], [qr.graph.apply(declared(), *inputs)])
        interpreter = qr.Interpreter(graph, "opencl")
        assert not interpreter.fallbacks(feeds)
        [actual], [expected] = (
            i.run(feeds).values() for i in (interpreter, qr.Interpreter(graph, "numpy"))
        )
        np.testing.assert_allclose(actual, expected, 2e-6, 1e-7, err_msg=name, strict=True)


@pytest.mark.parametrize("rounding", list(qr.arithmetic.Quantizing))
def test_quantizing_on_and_beside_ties(rounding):
    quant = qr.QuantParams(0.037, -5)
    ties = (np.arange(-300, 300) / 2 * quant.scale).astype(np.float32)
    values = np.concatenate([np.nextafter(ties, -99), ties, np.nextafter(ties, 99), EDGES])
    x = ops.variable("x", values.shape)
    arithmetic = Arithmetic("test", "", default=Rule("real", quantizing=rounding))
    assert_matches_definition(qr.Graph([x], [ops.quantize(x, quant)]), values, arithmetic)


def test_float64_rescaling_rounds_its_product_first():
    """With a factor such as 1/6, products fall just short of a tie, and then round to it."""
    sums = np.arange(-128, 128, dtype=np.int8)[:, None]
    x = ops.variable("x", sums.shape, quant=qr.QuantParams(1))
    w = ops.constant(np.ones((64, 1), np.int8), qr.QuantParams(np.arange(1, 65), axis=0))
    outputs = [ops.dense(x, w, quant=qr.QuantParams(scale)) for scale in (6, 14, 98, 2**-20, 2**70)]
    arithmetic = Arithmetic("test", "", default=Rule("product", Rounding.FLOAT64))
    assert_matches_definition(qr.Graph([x], outputs), sums, arithmetic)


def test_long_sums_are_exact_and_wrap():
    codes = np.full((3, 40_000), 255, np.uint8)
    x = ops.variable("x", codes.shape, quant=qr.QuantParams(1, 0, "uint8"))
    w = ops.constant(np.full((9, 40_000), 255, np.uint8), qr.QuantParams(1, 0, "uint8"))
    y = ops.dense(x, w, quant=qr.QuantParams(1, 0, "int32"))
    assert_matches_definition(
        qr.Graph([x], [y]), codes, Arithmetic("t", "", default=Rule("product"))
    )


def test_a_long_float_sum_stays_accurate():
    values = np.random.default_rng(0).uniform(0, 1, 3_000_000).astype(np.float32)
    x = ops.variable("x", values.shape)
    assert_matches_definition(qr.Graph([x], [ops.mean(x, 0)]), values, tolerance=1e-6)
