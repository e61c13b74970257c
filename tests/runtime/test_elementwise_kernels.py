"""The elementwise kernels against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref.arithmetic import Arithmetic, Quantizing, Rounding, Rule
from quantref.graph import Graph, apply, constant, variable
from quantref.ops import binary, unary
from quantref.ops.activation import RELU6, Activation
from quantref.ops.codes import DynamicQuantize
from quantref.ops.indexing import Select
from quantref.ops.movement import Reshape, Transpose
from quantref.ops.step import prepare
from quantref.runtime.cpu import instruction_sets
from quantref.runtime.cpu.elementwise.codes import byte_routine
from tests.support.operands import (
    CLAMPS,
    PRESETS,
    SEEDS,
    check_operator,
    check_outputs,
    random_input,
    random_params,
    shapes,
)

ACTIVATED = [binary.Add, binary.Subtract, binary.Multiply, binary.Divide]
COMPARISONS = [op() for op in binary.Comparison.__subclasses__()]
OTHER_PAIRS = [binary.Maximum(), binary.Minimum(), binary.SquaredDifference(), binary.PRelu()]
EXACT_FUNCTIONS = [
    *(unary.Abs(), unary.Negate(), unary.Sign(), unary.Square(), unary.Floor(), unary.Ceil()),
    *(unary.Round(), unary.Sqrt(), unary.Rsqrt(), unary.Reciprocal(), unary.HardSigmoid(0.2)),
    *(unary.Activate(RELU6), unary.Activate(Activation(slope=0.1))),
]
# Each with the absolute error that it may have besides its relative one.
APPROXIMATE_FUNCTIONS = {
    unary.Exp(): 1e-44,
    unary.Log(): 0,
    unary.Sin(): 1e-10,
    unary.Cos(): 1e-10,
    unary.Tan(): 1e-44,
    unary.Asin(): 1e-44,
    unary.Acos(): 0,
    unary.Atan(): 1e-44,
    unary.Softplus(): 2e-38,
    unary.Sigmoid(): 2e-38,
    unary.Silu(): 1e-35,
    unary.Tanh(): 1e-44,
    unary.Erf(): 1e-44,
    unary.Elu(0.7): 1e-44,
    unary.HardSwish(): 3e-7,
    unary.Gelu(): 1e-6,
    unary.Gelu(approximate=True): 1e-7,
}
PLAIN_DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "float16",
    "bfloat16",
    "float32",
]


@st.composite
def broadcasting(draw, count=2):
    """Shapes that broadcast together."""
    shape = draw(shapes(0, 5))
    kept = st.lists(st.booleans(), min_size=len(shape), max_size=len(shape))
    partial = kept.map(lambda axes: tuple(np.where(axes, shape, 1).tolist()))
    shorter = st.tuples(partial, st.integers(0, len(shape))).map(lambda pair: pair[0][pair[1] :])
    return [draw(st.just(shape) | partial | shorter) for _ in range(count)]


def random_pair(rng, pair, dtype, **options):
    return [random_input(rng, *each, dtype, **options) for each in zip("ab", pair, strict=True)]


def every_pair(rng, dtype):
    codes = np.arange(256, dtype=np.uint8).view(dtype)
    return [
        (variable(name, grid.shape, dtype, random_params(rng, dtype)), grid)
        for name, grid in zip("ab", np.meshgrid(codes, codes), strict=True)
    ]


@settings(max_examples=60)
@given(
    broadcasting(), st.sampled_from(["float32", "float32", "float16", "bfloat16"]), CLAMPS, SEEDS
)
def test_float_pairs_are_exact(pair, dtype, clamp, seed):
    operands = random_pair(np.random.default_rng(seed), pair, dtype, special=True)
    ops = [*(op(clamp) for op in ACTIVATED), *OTHER_PAIRS, *COMPARISONS, binary.FloorDivide()]
    outputs = [apply(op, operands[0][0], operands[1][0]) for op in ops[seed % 3 :: 3]]
    check_outputs(outputs, operands, tolerance=0)


@settings(max_examples=25)
@given(
    broadcasting(),
    st.sampled_from(["int8", "uint8", "int16", "uint16", "int32", "int64"]),
    CLAMPS,
    SEEDS,
)
def test_plain_integers_wrap(pair, dtype, clamp, seed):
    operands = random_pair(np.random.default_rng(seed), pair, dtype)
    ops = [op(clamp) if dtype == "int32" else op() for op in ACTIVATED[:3]]
    ops += [*OTHER_PAIRS[:2], *COMPARISONS]
    check_outputs([apply(op, operands[0][0], operands[1][0]) for op in ops], operands)


def test_logic():
    operands = random_pair(np.random.default_rng(0), [(5, 70), (70,)], "bool")
    (a, _), (b, _) = operands
    ops = [binary.LogicalAnd(), binary.LogicalOr(), binary.LogicalXor(), binary.Equal()]
    check_outputs([apply(unary.LogicalNot(), a), *(apply(op, a, b) for op in ops)], operands)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_exact_functions(dtype):
    x, array = random_input(np.random.default_rng(0), "x", (1000,), dtype, special=True)
    check_outputs([apply(op, x) for op in EXACT_FUNCTIONS], [(x, array)], tolerance=0)


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("op", APPROXIMATE_FUNCTIONS, ids=repr)
def test_functions_are_accurate_over_all_floats(op, isa, monkeypatch):
    monkeypatch.setenv("QUANTREF_ISA", isa)
    spread = np.arange(0, 0x7E000000, 200_003, dtype=np.uint32).view(np.float32)
    dense = np.linspace(0, 12, 20_001), np.linspace(12, 110, 2001)
    values = np.concatenate([spread, *dense, [np.inf, np.nan]], dtype=np.float32)
    values = np.concatenate([values, -values])
    x = variable("x", values.shape)
    interpreter = qr.Interpreter(Graph([x], [apply(op, x, name="y")]))
    with np.errstate(all="ignore"):
        expected = op.compute(values.astype(np.float64)).astype(np.float32)
    assert not interpreter.fallbacks(values)
    np.testing.assert_allclose(
        interpreter.run(values)["y"], expected, 1e-6, APPROXIMATE_FUNCTIONS[op]
    )


@pytest.mark.parametrize("exponent", [-1, -0.5, 0.5, 1, 2, 3, 4])
def test_powers(exponent):
    x = variable("x", (100,)), np.linspace(0.5, 3, 100, dtype=np.float32)
    check_operator(binary.Power(), [x, constant(np.array(exponent))], tolerance=1e-6)


@pytest.mark.parametrize("source", [*PLAIN_DTYPES, "int64"])
def test_casts(source):
    x, array = random_input(np.random.default_rng(0), "x", (3, 211), source)
    if "float" in source:
        array = (array.astype(np.float32) * 10.0 ** np.arange(-8, 6, 6)[:, None]).astype(source)
    targets = [*PLAIN_DTYPES, "int64"]
    if source == "int64":
        targets = [name for name in targets if not name.endswith("float16")]
    check_outputs([apply(unary.Cast(name), x) for name in targets], [(x, array)], tolerance=0)


def test_every_float16_converts_both_ways():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):
        ties = (halves[:-1].astype(np.float32) + halves[1:]) / 2
    for array, dtype in ((halves, "float32"), (np.append(ties, np.float32(65520)), "float16")):
        x = variable("x", array.shape, array.dtype)
        check_operator(unary.Cast(dtype), [(x, array)], tolerance=0)


@settings(max_examples=25)
@given(broadcasting(3), st.sampled_from([*PLAIN_DTYPES, "int64"]), SEEDS)
def test_select(three, dtype, seed):
    rng = np.random.default_rng(seed)
    operands = [random_input(rng, "c", three[0], "bool"), *random_pair(rng, three[1:], dtype)]
    check_operator(Select(), operands, tolerance=0)


@settings(max_examples=60)
@given(shapes(), st.sampled_from(["int8", "uint8", "int16", "uint16"]), st.data(), SEEDS)
def test_quantize_and_dequantize(shape, dtype, data, seed):
    rng = np.random.default_rng(seed)
    arithmetic = Arithmetic(
        "test", "", default=Rule(quantizing=data.draw(st.sampled_from(Quantizing)))
    )
    quant = random_params(rng, dtype)
    if data.draw(st.booleans()):
        axis = data.draw(st.integers(0, len(shape) - 1))
        each = [random_params(rng, dtype) for _ in range(shape[axis])]
        quant = qr.QuantParams([q.scale for q in each], [q.zero_point for q in each], dtype, axis)
    x, array = random_input(rng, "x", shape, "float32", special=True)
    ties = (rng.integers(-200, 200, shape) + 0.5) * quant.along(shape)[0]
    array = np.where(rng.random(shape) < 0.5, array, ties).astype(np.float32)
    codes = apply(unary.Quantize(), x, quant=quant)
    check_outputs([codes, apply(unary.Dequantize(), codes)], [(x, array)], arithmetic, tolerance=0)


@settings(max_examples=20)
@given(shapes(), st.sampled_from([0, 5, -5]), SEEDS)
def test_dynamic_quantize(shape, offset, seed):
    x, array = random_input(np.random.default_rng(seed), "x", shape, "float32")
    check_operator(DynamicQuantize(), [(x, array + offset)], tolerance=0)


@settings(max_examples=40)
@given(
    shapes(),
    st.sampled_from(["int8", "uint8", "int16"]),
    st.sampled_from(["int8", "uint8", "int16"]),
    st.sampled_from([unary.Quantize(), unary.Tanh(), unary.HardSwish(), unary.Activate(RELU6)]),
    st.sampled_from(PRESETS),
    SEEDS,
)
def test_tables(shape, source, target, op, preset, seed):
    rng = np.random.default_rng(seed)
    x = random_input(rng, "x", shape, source, quantized=True)
    check_operator(op, [x], preset, random_params(rng, target))


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("op", [*ACTIVATED[:3]], ids=lambda op: op.__name__)
@settings(max_examples=4)
@given(st.sampled_from(["int8", "uint8"]), CLAMPS, SEEDS)
def test_every_pair_of_bytes(op, preset, dtype, clamp, seed):
    rng = np.random.default_rng([seed, PRESETS.index(preset)])
    check_operator(op(clamp), every_pair(rng, dtype), preset, random_params(rng, dtype, 8))


@settings(max_examples=100)
@given(broadcasting(), st.sampled_from(["int8", "uint8", "int16"]), st.data(), SEEDS)
def test_pairs_of_codes(pair, dtype, data, seed):
    rng = np.random.default_rng(seed)
    ops = [op(data.draw(CLAMPS)) for op in ACTIVATED] + OTHER_PAIRS + COMPARISONS[:2]
    op = data.draw(st.sampled_from(ops))
    quant = None if op in COMPARISONS else random_params(rng, dtype, 8)
    operands = random_pair(rng, pair, dtype, quantized=True)
    check_operator(
        op, operands, data.draw(st.sampled_from(PRESETS)), quant, native=dtype != "int16"
    )


@settings(max_examples=30)
@given(st.sampled_from([binary.Divide(), binary.PRelu(), *COMPARISONS]), st.booleans(), SEEDS)
def test_pairs_of_int16_codes(op, has_one_scale, seed):
    rng = np.random.default_rng(seed)
    quants = [qr.QuantParams(10 ** rng.uniform(-5, -2), 0, "int16") for _ in range(3)]
    # Every width of a number, zero among them, meets every other.
    codes = rng.integers(-(2**15), 2**15, (2, 3000), "int16") >> rng.integers(
        0, 16, (2, 3000), "int16"
    )
    a = variable("a", (3000,), quant=quants[0]), codes[0]
    b = variable("b", (3000,), quant=quants[not has_one_scale]), codes[1]
    for preset in ("litert", "tflite-micro"):
        check_operator(op, [a, b], preset, None if op in COMPARISONS else quants[2])


@pytest.mark.parametrize("op", [binary.Mod(), binary.FloorMod()], ids=repr)
@pytest.mark.parametrize("octaves", [3, 13, 60])
def test_float_remainders_are_exact(op, octaves):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 5000)) * 2.0 ** rng.integers(-octaves, octaves, (2, 5000))
    a, b = a.astype(np.float32), (b + np.sign(b) * 2.0**-octaves).astype(np.float32)
    a[::3] = b[::3] * np.rint(a[::3] / b[::3])  # at a multiple, or next to one
    x, y = variable("a", a.shape), variable("b", b.shape)
    graph = Graph([x, y], [apply(op, x, y, name="y")])
    assert qr.Interpreter(graph).run({"a": a, "b": b})["y"].tobytes() == op.compute(a, b).tobytes()


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("reach", [1e-4, 8, 1e4])
def test_sums_and_products_under_any_rounding(rounding, reach):
    rng = np.random.default_rng(1)
    rules = {"Add": Rule("add", rounding), "Multiply": Rule("multiply", rounding)}
    for dtype in ("int8", "int16"):
        operands = random_pair(rng, [(3000,), (3000,)], dtype, quantized=True)
        if dtype == "int16":
            # With zero points far from 0, products pass 32 bits, and NumPy computes them.
            operands = [
                (
                    variable(x.name, (3000,), quant=qr.QuantParams(x.type.quant.scale, 9, dtype)),
                    array,
                )
                for x, array in operands
            ]
        quant = qr.QuantParams(reach / 2 ** np.iinfo(dtype).bits, 3, dtype)
        values = [value for value, _ in operands]
        outputs = [apply(op, *values, quant=quant) for op in (binary.Add(), binary.Multiply())]
        check_outputs(outputs, operands, Arithmetic("test", "", rules))


def test_most_sums_of_bytes_fit_a_line():
    rng = np.random.default_rng(0)
    fits = 0
    for _ in range(40):
        a, b, y = (qr.QuantParams(rng.uniform(0.02, 0.2), rng.integers(-20, 20)) for _ in range(3))
        total = apply(
            binary.Add(), variable("a", (1,), quant=a), variable("b", (1,), quant=b), quant=y
        )
        fits += (
            byte_routine(prepare(total.producer, Arithmetic("", "", default=Rule("add"))))
            is not None
        )
    assert fits >= 32


@settings(max_examples=30)
@given(broadcasting(12), st.data(), SEEDS)
def test_a_chain_keeps_every_bit(many, data, seed):
    rng = np.random.default_rng(seed)
    dtype = data.draw(st.sampled_from(["float32", "float16"]))
    operands = [random_input(rng, f"x{i}", shape, dtype) for i, shape in enumerate(many)]
    y = operands[0][0]
    for x, _ in operands[1:]:
        pair = (x, y) if data.draw(st.booleans()) else (y, x)
        y = apply(
            data.draw(st.sampled_from([op() for op in ACTIVATED[:3]] + OTHER_PAIRS[:2])), *pair
        )
        if data.draw(st.booleans()):
            y = apply(data.draw(st.sampled_from(EXACT_FUNCTIONS[:2])), y)
    check_outputs([y], operands, tolerance=0)


def test_a_chain_is_one_pass_up_to_a_value_with_two_readers():
    x = variable("x", (4, 50))
    shared = apply(unary.Exp(), apply(unary.Abs(), x))
    outputs = [apply(unary.Negate(), apply(unary.Sqrt(), shared)), apply(unary.Log(), shared)]
    layers = qr.Interpreter(Graph([x], outputs)).profile(np.ones((4, 50), np.float32), 1)
    assert sorted(layer.node.op.name for layer in layers) == ["Abs", "Log", "Sqrt"]


def test_only_a_tensor_that_nothing_reads_later_is_overwritten():
    x, array = random_input(np.random.default_rng(0), "x", (70, 70), "float32")
    first = apply(Transpose((1, 0)), x)
    view = apply(Reshape((4900,)), first)
    early = apply(Transpose((1, 0)), apply(unary.Abs(), first))
    late = apply(Reshape((70, 70)), apply(unary.Negate(), view))
    angles = apply(Transpose((1, 0)), apply(binary.Multiply(), x, constant(np.float32(1e4))))
    sines = apply(Transpose((1, 0)), apply(unary.Sin(), angles))
    check_outputs([apply(binary.Add(), early, late), sines], [(x, array)])


def test_more_alternating_axes_than_a_source_holds():
    rng = np.random.default_rng(0)
    check_operator(binary.Add(), random_pair(rng, [(2, 1) * 4, (1, 3) * 4], "float32"), tolerance=0)


def test_empty_tensors():
    rng = np.random.default_rng(0)
    check_operator(binary.Add(), random_pair(rng, [(0, 3), (3,)], "float32"))
    check_operator(unary.Tanh(), [random_input(rng, "x", (2, 0), "int8", quantized=True)])
