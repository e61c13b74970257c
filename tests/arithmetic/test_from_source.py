"""The presets that were read from source, against the steps of those sources in plain Python."""

import numpy as np
import pytest

import quantref as qr
from quantref import PRESETS, QuantParams
from quantref.ops.activation import RELU6
from quantref.ops.binary import Add, Multiply, Subtract
from quantref.ops.movement import Concatenate
from quantref.ops.pooling import AveragePool2D
from quantref.ops.products import Conv2D, Dense
from quantref.ops.reductions import Mean
from quantref.ops.step import prepare
from quantref.ops.unary import Activate
from quantref.ops.window import Window
from tests.support.kernels import assert_matches_definition
from tests.support.quantized_nodes import Case, Draw, draw_case
from tests.support.roundings import times

UNRUN = ("nnapi", "cmsis-nn", "cmsis-nn-single", "mace", "tvm")
CODES = np.arange(-128, 128, dtype=np.int8)
UNIT = QuantParams(1)

scaled = np.vectorize(times)


@pytest.mark.parametrize("preset", UNRUN)
@pytest.mark.parametrize(
    "key",
    [
        *(f"{name}:int8,int8,int32,int8" for name in ("Conv2D", "DepthwiseConv2D", "Dense")),
        *(f"{name}:int8" for name in ("Add", "Subtract", "Multiply", "PRelu", "Mean", "Relu6")),
        *(f"{name}:int8" for name in ("Softmax", "Sigmoid", "HardSwish", "Concatenate")),
    ],
)
def test_results_are_near_real_arithmetic_and_never_called_verified(preset, key):
    case = draw_case(key, 1)
    if key in ("Mean:int8", "Relu6:int8"):
        # Some of these runtimes pass the input's quantization on.
        case = Case(case.op, case.operands, case.operands[0][1])
    real = case.evaluate(qr.Arithmetic("real", "real values"))
    assert np.abs(case.evaluate(PRESETS[preset]).astype(int) - real).max() <= 1
    assert "not run" in PRESETS[preset].version
    assert qr.Interpreter(case.graph, arithmetic=preset).unverified()
    assert_matches_definition(case.graph, case.inputs, preset, native=False)


@pytest.mark.parametrize(
    ("preset", "rounding"),
    [
        ("nnapi", "double"),
        ("cmsis-nn", "double"),
        ("cmsis-nn-single", "single"),
        ("mace", "double"),
        ("tvm", "single"),
    ],
)
def test_convolution(preset, rounding):
    operands = [(CODES.reshape(1, 16, 16, 1), UNIT), (np.ones((1, 1, 1, 1), np.int8), UNIT)]
    result = Case(Conv2D(), operands, QuantParams(4)).evaluate(PRESETS[preset])
    np.testing.assert_array_equal(result.ravel(), scaled(CODES, 0.25, rounding))


def test_mace_rounds_a_dense_layer_after_adding_the_zero_point():
    operands = [(np.int8([[-3], [-1], [1]]), UNIT), (np.int8([[1]]), UNIT)]
    result = Case(Dense(), operands, QuantParams(2, 10)).evaluate(PRESETS["mace"])
    assert result.ravel().tolist() == [9, 10, 11]


@pytest.mark.parametrize(
    ("shape", "rounding"), [((256,), "single"), ((1, 256), "single"), ((1,), "double")]
)
def test_cmsis_nn_leaves_broadcasts_to_tflite_micro(shape, rounding):
    case = Case(Multiply(), [(CODES, UNIT), (np.ones(shape, np.int8), UNIT)], QuantParams(4), 2)
    result = case.evaluate(PRESETS["cmsis-nn-single"])
    np.testing.assert_array_equal(result.ravel(), scaled(CODES, 0.25, rounding))


def test_nnapi_subtracts_with_a_negated_multiplier():
    # This ratio puts every odd code on a tie of the first rounding.
    ratio = 0.25 + 2.0**-22
    operands = [(CODES, UNIT), (CODES, QuantParams(2 * ratio))]
    numbers = prepare(Case(Subtract(), operands, UNIT, 2).node, PRESETS["nnapi"]).numbers
    fine = CODES.astype(int) << 20
    np.testing.assert_array_equal(-numbers.b_rescale.apply(fine), scaled(fine, -ratio, "double"))


def test_tvm_rounds_each_addend():
    one = np.int8([1]), UNIT
    case = Case(Add(), [one, one], QuantParams(2), 2)
    assert (case.evaluate(PRESETS["tvm"]), case.evaluate(PRESETS["litert"])) == (2, 1)


def test_tvm_clamps_before_it_rescales():
    case = Case(Activate(RELU6), [(np.int8([-1, 1, 9]), QuantParams(2.5))], QuantParams(0.5))
    assert case.evaluate(PRESETS["tvm"]).tolist() == [0, 5, 10]


def test_tvm_requantizes_what_it_concatenates():
    case = Case(Concatenate(0), [(CODES, QuantParams(0.5)), (CODES, UNIT)], UNIT, 2)
    expected = [*scaled(CODES, 0.5, "single"), *CODES]
    assert case.evaluate(PRESETS["tvm"]).tolist() == expected


@pytest.mark.parametrize("count", [1, 2, 6, 49, 64, 1000])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_means_of_codes(count, dtype):
    params = QuantParams(0.1, 5, dtype)
    x = Draw(count).codes((300, 1, count, 1), dtype)
    sums = x.sum((1, 2), int, keepdims=True)
    mean = Case(Mean((1, 2), True), [(x, params)], params)
    pool = Case(AveragePool2D(Window((1, count))), [(x, params)], params)
    np.testing.assert_array_equal(mean.evaluate(PRESETS["mace"]), (sums + count // 2) // count)
    for case, preset in ((mean, "nnapi"), (mean, "tvm"), (pool, "tvm")):
        np.testing.assert_array_equal(case.evaluate(PRESETS[preset]), np.trunc(sums / count))
