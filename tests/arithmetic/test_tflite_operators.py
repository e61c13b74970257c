"""One-operator models against LiteRT's reference kernels, TFLite Micro and XNNPACK.

The cases come from the presets' own tables, so no entry can say "verified" without being run.
QUANTREF_CASES sets the number of seeds.
"""

import os
from dataclasses import replace

import numpy as np
import pytest

import quantref as qr
from quantref.arithmetic import PRESETS
from quantref.formats.tflite import read, write
from quantref.ops.activation import LINEAR, RELU6
from quantref.ops.binary import Add, Multiply, Subtract
from quantref.ops.normalization import Softmax
from quantref.ops.pooling import AveragePool2D, MaxPool2D
from quantref.ops.products import Conv2D, Dense
from quantref.ops.step import prepare, rule_key
from quantref.ops.unary import Activate
from quantref.ops.window import Window
from tests.support.quantized_nodes import Case, draw_case
from tests.support.runtimes import open_runtime

CASES = int(os.environ.get("QUANTREF_CASES", "3"))
RUNTIMES = ("litert", "tflite-micro", "xnnpack")


def is_tested_with_files(key, rule):
    """tests/formats/tflite holds these rules to the runtimes."""
    return rule.formula == "hybrid" or key.startswith(("Lstm", "DetectBoxes"))


ENTRIES = [
    (preset, key)
    for preset in RUNTIMES
    for key, rule in PRESETS[preset].rules.items()
    if rule.verified and not is_tested_with_files(key, rule)
]


def verified_cases(key, arithmetic, dyadic):
    """The first cases that compute by this entry, and that it claims to be exact on."""
    found = []
    for seed in range(40 * CASES):
        case = draw_case(key, seed, dyadic)
        if rule_key(case.node, arithmetic) == key and prepare(case.node, arithmetic).verified:
            found.append(case)
        if len(found) == CASES:
            return found
    pytest.fail(f"too few random cases reach {key}")


def in_runtime(case, preset):
    return open_runtime(preset, case.graph).run(case.inputs)["y"]


@pytest.mark.parametrize(("preset", "key"), ENTRIES)
def test_each_verified_rule_gives_the_runtimes_bytes(preset, key):
    arithmetic = PRESETS[preset]
    plain, dyadic = (verified_cases(key, arithmetic, flag) for flag in (False, True))
    near_ties = [each for case in plain[::2] if case.free for each in case.around_a_tie(arithmetic)]
    stretched = [case.stretched(power) for case in plain[:1] if case.free for power in (-6, 6)]
    stretched = [case for case in stretched if prepare(case.node, arithmetic).verified]
    for case in (*plain, *dyadic, *near_ties, *stretched):
        expected = in_runtime(case, preset)
        np.testing.assert_array_equal(case.evaluate(arithmetic), expected, case.op, strict=True)

    # And as a user meets it: from the file, through every pass, on the compiled kernels.
    case = dyadic[0]
    interpreter = qr.Interpreter(read(write(case.graph)), arithmetic=preset, threads=1)
    np.testing.assert_array_equal(interpreter.run(case.inputs)["y"], in_runtime(case, preset))
    assert not interpreter.unverified()


def beyond_six(output):
    """Cases that clamp to six."""
    params = qr.QuantParams(0.05)
    high, low = (np.full((1, 2, 2, 4), code, np.int8) for code in (127, -128))
    x, w = (high, params), (high, qr.QuantParams(0.002))
    yield from (Case(kind(RELU6), [x, x], output, 2) for kind in (Add, Multiply))
    yield Case(Subtract(RELU6), [x, (low, params)], output, 2)
    yield Case(Conv2D(activation=RELU6), [x, w], output)
    yield Case(Dense(RELU6), [(high[0, 0], params), (high[0, 0], w[1])], output)
    yield Case(Activate(RELU6), [x], output)
    for kind in (MaxPool2D, AveragePool2D):
        yield Case(kind(Window((2, 2)), activation=RELU6), [(high, output)], output)


@pytest.mark.parametrize("preset", RUNTIMES)
def test_activation_limits_on_rounding_ties(preset):
    random = np.random.default_rng(0)
    for _ in range(10 * CASES):
        scale = np.float32(6 / (random.integers(20, 120) + 0.5))
        scale = np.nextafter(scale, random.choice(np.float32([0, scale, 1])))
        for case in beyond_six(qr.QuantParams(scale, random.integers(-128, 0))):
            result = case.evaluate(PRESETS[preset])
            np.testing.assert_array_equal(result, in_runtime(case, preset), case.op)


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        ("litert", "tflite-micro", "Dense:int8,int8,int32,int8"),
        ("litert", "tflite-micro", "Dense:int16,int8,int64,int16"),
        ("litert", "tflite-micro", "Softmax:int16"),
        ("litert", "xnnpack", "Conv2D:int8,int8,int32,int8"),
        ("litert", "xnnpack", "Add:int8,int8"),
        ("litert", "xnnpack", "Multiply:int8,int8"),
        ("litert", "xnnpack", "Mean:int8"),
        ("litert", "xnnpack", "Quantize:float32,int8"),
        ("tflite-micro", "xnnpack", "Dense:int8,int8,int32,int8"),
    ],
)
def test_presets_differ_where_their_runtimes_do(first, second, key):
    for seed in range(40):
        case = draw_case(key, seed, dyadic=seed % 2)
        if not all(prepare(case.node, PRESETS[name]).verified for name in (first, second)):
            continue
        theirs = in_runtime(case, first) != in_runtime(case, second)
        ours = case.evaluate(PRESETS[first]) != case.evaluate(PRESETS[second])
        np.testing.assert_array_equal(ours, theirs)
        if theirs.any():
            return
    pytest.fail("the runtimes agreed on every case")


@pytest.mark.parametrize(
    ("key", "power"), [("Sum:int8", -18), ("Abs:int16", -18), ("Less:int8,int8", 6)]
)
def test_scales_that_break_the_runtime_are_not_called_verified(key, power):
    case = draw_case(key, 8).stretched(power)
    assert np.any(case.evaluate(PRESETS["litert"]) != in_runtime(case, "litert"))
    assert qr.Interpreter(case.graph, arithmetic="litert").unverified()


def equal_logits(length, y_dtype):
    limits = np.iinfo(y_dtype)
    x = np.zeros((2, length), np.int8), qr.QuantParams(0.1)
    return Case(Softmax(), [x], qr.QuantParams(2.0**-limits.bits, limits.min, y_dtype))


@pytest.mark.parametrize("preset", ["litert", "tflite-micro"])
def test_softmax_of_the_most_equal_logits_that_the_runtimes_survive(preset):
    case = equal_logits(511, "int8")
    np.testing.assert_array_equal(case.evaluate(PRESETS[preset]), in_runtime(case, preset))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("y_dtype", ["int8", "int16"])
@pytest.mark.parametrize("length", [512, 513, 1001, 4096, 8192, 50_000])
def test_softmax_of_more_equal_logits_is_their_share(backend, y_dtype, length):
    """The runtimes' 32-bit shift aborts from 512 on, and their sum overflows from 4,096."""
    case = equal_logits(length, y_dtype)
    result = qr.Interpreter(case.graph, backend, "litert").run(case.inputs)["y"]
    steps = result.astype(int) - case.output.zero_point
    assert np.abs(steps - 1 / (length * case.output.scale)).max() <= 0.5


@pytest.mark.parametrize("preset", RUNTIMES)
def test_sums_wrap_at_32_bits_as_in_the_runtime(preset):
    case = draw_case("Conv2D:int8,int8,int32,int8", 0)
    x, w, (bias, bias_quant) = case.operands
    op = replace(case.op, activation=LINEAR)
    scale = float(np.max(bias_quant.scale)) * 2**25
    case = Case(op, [x, w, (np.full_like(bias, 2**31 - 1), bias_quant)], qr.QuantParams(scale))
    result = case.evaluate(PRESETS[preset])
    assert result.min() < 0 < result.max()
    np.testing.assert_array_equal(result, in_runtime(case, preset))
