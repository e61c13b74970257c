"""The convolution and product kernels against their definitions."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref.arithmetic import Arithmetic, Rounding, Rule
from quantref.graph import Graph, apply, constant, variable
from quantref.ops.activation import LINEAR, RELU, RELU6, Activation
from quantref.ops.products import Conv2D, ConvTranspose2D, Dense, MatMul
from quantref.runtime.cpu import instruction_sets
from quantref.runtime.cpu.products import emit
from tests.support.kernels import assert_matches_definition, random_array

ACTIVATIONS = st.sampled_from([LINEAR, RELU, RELU6, Activation(slope=0.2)])
CHANNELS = st.sampled_from([1, 2, 3, 4, 7, 8, 12, 16, 17, 24, 29, 40])
PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))
SEEDS = st.integers(0, 2**32 - 1)
DTYPES = st.sampled_from(["float32", "uint8", "int8", "int8", "int16"])
RULES = st.builds(
    Rule,
    formula=st.just("product"),
    rounding=st.sampled_from(Rounding),
    multiplier_bits=st.sampled_from([32, 32, 16]),
    accumulator_bits=st.sampled_from([None, None, None, 16, 24]),
    saturate=st.sampled_from([False, False, True]),
)
PLAIN = Rule("product")


def some_params(rng, dtype, scale):
    info = np.iinfo(dtype)
    zero_point = rng.choice([info.min, info.max, rng.integers(info.min, info.max)])
    return qr.QuantParams(scale, zero_point, dtype)


def product_case(op, x_shape, w_shape, dtype, seed, *, fed=False, spread=None):
    """A graph of one product and its inputs. With `fed`, the weights and bias are inputs too."""
    rng = np.random.default_rng(seed)
    axis = op.channel_axis(qr.TensorType(w_shape))
    outputs = w_shape[axis]
    x_quant = w_quant = bias_quant = y_quant = None
    w, bias = random_array(rng, w_shape, "float32"), random_array(rng, outputs, "float32")
    if dtype != "float32":
        x_quant = some_params(rng, dtype, 0.02 if dtype != "int16" else 1e-4)
        if dtype == "uint8" or len(w_shape) == 3 or rng.random() < 0.3:
            w_quant = some_params(rng, "uint8" if dtype == "uint8" else "int8", 0.01)
        else:
            w_quant = qr.QuantParams(rng.uniform(0.002, 0.02, outputs), 0, "int8", axis)
        # Narrow weights take the byte path, middling ones split some taps, and wide ones words.
        spread = spread or rng.choice([0.3, 25, 40, 200])
        w = qr.quantize(w * spread * w_quant.along(w_shape)[0], w_quant)
        bias_dtype = "int64" if dtype == "int16" and rng.random() < 0.7 else "int32"
        bias_quant = qr.QuantParams(x_quant.scale * w_quant.scale, 0, bias_dtype, 0)
        bias = (bias * 300).astype(bias_dtype)
        y_scale = x_quant.scale * 0.01 * spread * np.sqrt(w.size / outputs) * rng.uniform(0.5, 3)
        y_quant = some_params(rng, dtype, y_scale)
    feeds = {"x": random_array(rng, x_shape, dtype)}
    inputs = [variable("x", x_shape, dtype, x_quant)]
    operands = [constant(w, w_quant), constant(bias, bias_quant)][: 1 + (rng.random() < 0.8)]
    if fed:
        feeds |= {f"p{i}": value.data for i, value in enumerate(operands)}
        kinds = [value.type for value in operands]
        operands = [variable(f"p{i}", k.shape, k.dtype, k.quant) for i, k in enumerate(kinds)]
        inputs += operands
    return Graph(inputs, [apply(op, inputs[0], *operands, quant=y_quant)]), feeds


def check(case, rule=PLAIN):
    assert_matches_definition(*case, Arithmetic("test", "", default=rule), native=False)


@st.composite
def windows(draw):
    """Attributes, a kernel size and an image size that they fit."""
    kernel, strides = draw(st.tuples(st.integers(1, 5), st.integers(1, 5))), draw(PAIRS)
    dilations = draw(st.just((1, 1)) | PAIRS)
    explicit = st.tuples(*[st.tuples(st.integers(0, 4), st.integers(0, 4))] * 2)
    padding = draw(st.sampled_from(["same", "valid", "full"]) | explicit)
    least = [
        1 if padding == "same" else (k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)
    ]
    size = [length + draw(st.integers(0, 11)) for length in least]
    attributes = {"strides": strides, "dilations": dilations, "padding": padding}
    return attributes | {"activation": draw(ACTIVATIONS)}, kernel, (draw(st.integers(1, 2)), *size)


@settings(max_examples=150)
@given(windows(), CHANNELS, CHANNELS, st.sampled_from([1, 1, 2, 3, 8]), DTYPES, RULES, SEEDS)
def test_convolution(window, channels, outputs, groups, dtype, rule, seed):
    attributes, kernel, size = window
    op = Conv2D(groups=groups, **attributes)
    shapes = (*size, channels * groups), (outputs * groups, *kernel, channels)
    check(product_case(op, *shapes, dtype, seed, fed=seed % 8 == 0), rule)


@settings(max_examples=150)
@given(windows(), CHANNELS, st.sampled_from([1, 1, 1, 2, 9]), DTYPES, RULES, SEEDS)
def test_depthwise_convolution(window, channels, multiplier, dtype, rule, seed):
    attributes, kernel, size = window
    op = Conv2D(groups=channels, **attributes)
    shapes = (*size, channels), (channels * multiplier, *kernel, 1)
    check(product_case(op, *shapes, dtype, seed, fed=seed % 8 == 0), rule)


@settings(max_examples=30)
@given(windows(), st.sampled_from([1, 3, 20]), st.booleans(), DTYPES, SEEDS)
def test_long_signal(window, channels, is_depthwise, dtype, seed):
    attributes, (_, taps), (images, _, width) = window
    groups = channels if is_depthwise else 1
    op = Conv2D(groups=groups, **attributes | {"padding": ((0, 0), (seed % 3, seed % 4))})
    shapes = (images, 1, 300 + width, channels), (channels, 1, taps, channels // groups)
    check(product_case(op, *shapes, dtype, seed))


@settings(max_examples=60)
@given(windows(), CHANNELS, CHANNELS, st.sampled_from([1, 2]), DTYPES, SEEDS)
def test_transposed_convolution(window, channels, outputs, groups, dtype, seed):
    attributes, kernel, (images, height, width) = window
    op = ConvTranspose2D(groups=groups, output_padding=(seed % 2, 0), **attributes)
    shapes = (
        (images, height + 8, width + 8, channels * groups),
        (outputs * groups, *kernel, channels),
    )
    check(product_case(op, *shapes, dtype, seed, fed=seed % 8 == 0))


@settings(max_examples=80)
@given(st.integers(0, 70), st.integers(0, 300), CHANNELS, ACTIVATIONS, DTYPES, RULES, SEEDS)
def test_dense(rows, depth, units, activation, dtype, rule, seed):
    shapes = (rows, depth), (units, depth)
    if depth or dtype == "float32":
        check(product_case(Dense(activation), *shapes, dtype, seed, fed=seed % 8 == 0), rule)


@settings(max_examples=80)
@given(
    st.data(), CHANNELS, CHANNELS, CHANNELS, st.sampled_from(["float32", "uint8", "int8"]), SEEDS
)
def test_batched_product(data, rows, depth, columns, dtype, seed):
    op = MatMul(data.draw(st.booleans()), data.draw(st.booleans()))
    x_batch, w_batch = data.draw(st.sampled_from([((3,), 3), ((2, 3), 3), ((), 2), ((4,), 1)]))
    x_shape = (*x_batch, *((depth, rows) if op.transpose_a else (rows, depth)))
    w_shape = (w_batch, *((columns, depth) if op.transpose_b else (depth, columns)))
    graph, feeds = product_case(op, x_shape, w_shape, dtype, seed, fed=True)
    x, w = graph.inputs[:2]
    graph = Graph([x, w], [apply(op, x, w, quant=graph.outputs[0].type.quant)])
    check((graph, {name: feeds[name] for name in ("x", "p0")}))


@pytest.fixture
def methods(monkeypatch):
    """The methods that layers choose."""
    chosen, choose = [], emit.choose_method

    def spy(*arguments):
        chosen.append(choose(*arguments))
        return chosen[-1]

    monkeypatch.setattr(emit, "choose_method", spy)
    return chosen


@pytest.mark.parametrize(
    ("dtype", "side"), [("float32", 2), ("float32", 4), ("int8", 2), ("uint8", 2)]
)
@pytest.mark.parametrize(
    "size", [(5, 3, 20, 21), (9, 13, 49, 40), (30, 17, 64, 24), (14, 14, 96, 35)]
)
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_winograd(methods, monkeypatch, dtype, side, size, padding):
    # Where dot products of bytes are cheap, as on Arm, the costs would not choose it.
    monkeypatch.setattr(
        "quantref.runtime.cpu.products.method._winograd_cost",
        lambda _, method, lanes: -(method.winograd == side),
    )
    height, width, channels, outputs = size
    shapes = (2, height, width, channels), (outputs, 3, 3, channels)
    check(product_case(Conv2D(padding=padding), *shapes, dtype, height, spread=200))
    assert all(method.winograd == side for method in methods)


def after_a_relu(op, x_shape, w):
    x = variable("x", x_shape)
    return Graph([x], [apply(op, qr.ops.relu(x), constant(w), name="y")])


@settings(max_examples=30)
@given(PAIRS, PAIRS, st.sampled_from([33, 48, 70, 130]), st.sampled_from([0, 1.5, 9]), st.data())
def test_zeros_after_a_relu_are_skipped(kernel, strides, outputs, offset, data):
    rng = np.random.default_rng(data.draw(SEEDS))
    shape = (*rng.integers(1, [3, 20, 20]).tolist(), data.draw(st.sampled_from([16, 48, 128])))
    op = Conv2D(strides, (2, 1), "same", activation=data.draw(ACTIVATIONS))
    graph = after_a_relu(op, shape, random_array(rng, (outputs, *kernel, shape[3]), "float32"))
    with mock.patch.object(emit, "_call", wraps=emit._call) as call:
        check((graph, {"x": random_array(rng, shape, "float32") - offset}))
    assert all(each.args[2].sparse for each in call.call_args_list)


def test_a_zero_still_meets_an_infinite_weight():
    w = np.ones((80, 32), np.float32)
    w[5, 7] = np.inf
    y = qr.Interpreter(after_a_relu(Dense(), (9, 32), w)).run(np.zeros((9, 32), np.float32))["y"]
    assert np.isnan(y).sum(0).tolist() == [9 * (channel == 5) for channel in range(80)]


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize("stride", [1, 2])
@settings(max_examples=5)
@given(st.integers(5, 12), st.sampled_from([5, 8, 15, 140]), st.integers(32, 80), st.data())
def test_sliding_depthwise(dtype, kernel, stride, height, width, channels, data):
    padding = data.draw(st.sampled_from(["same", "valid", "full", ((7, 0), (0, 9))]))
    op = Conv2D(
        strides=(stride, stride),
        padding=padding,
        groups=channels,
        activation=data.draw(ACTIVATIONS),
    )
    shapes = (2, height, width, channels), (channels, kernel, kernel, 1)
    check(product_case(op, *shapes, dtype, data.draw(SEEDS)))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("weight", [-128, -65, 65, 127])
def test_bytes_stay_exact_where_pairs_would_saturate(methods, dtype, weight):
    w = np.ones((32, 256), np.int8)
    w[::5, 8:12] = weight
    x = variable("x", (7, 256), quant=qr.QuantParams(1, 0, dtype))
    y = apply(Dense(), x, constant(w, qr.QuantParams(1)), quant=qr.QuantParams(1, 0, "int32"))
    check((Graph([x], [y]), {"x": np.full((7, 256), np.iinfo(dtype).max, dtype)}))
    assert any(method.kind.name == "BYTES" for method in methods) or instruction_sets() == [
        "portable"
    ]


@settings(max_examples=30)
@given(st.sampled_from([1, 3]), st.sampled_from([2, 3, 6, 16]), CHANNELS, SEEDS)
def test_saturating_pairs(kernel, channels, outputs, seed):
    shapes = (1, 6, 7, channels), (outputs, kernel, kernel, channels)
    graph, feeds = product_case(Conv2D(padding="same"), *shapes, "int8", seed, spread=200)
    if not graph.nodes[0].inputs[1].type.quant.zero_point.any():
        check((graph, feeds), Rule("product", Rounding.FLOAT32, saturate_pairs=True))


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("activation", [LINEAR, RELU])
@pytest.mark.parametrize("exponents", [(-3, 1), (-15, -1), (-15, -13), (-17, -14), (-30, -8)])
def test_every_step_of_the_output_falls_on_the_right_sum(rounding, activation, exponents):
    """Each bias lies just under a step, and the 256 rows carry the sum across it."""
    rng = np.random.default_rng(0)
    count = 2000
    scales = 2 ** rng.uniform(*exponents, count)
    scales[::10] = 2 ** np.ceil(np.log2(scales[::10]) + 1e-9).clip(None, -2)  # exact ties
    scales = scales.astype(np.float32)
    steps = rng.integers(-140, 140, count) + 0.5 * (rounding != Rounding.FLOOR)
    bias = np.clip(steps / scales - rng.integers(1, 255, count), -(2**31), 2**31 - 300)
    x = variable("x", (256, 1), quant=qr.QuantParams(1, 0, "uint8"))
    w = constant(np.ones((count, 1), np.int8), qr.QuantParams(scales, 0, "int8", 0))
    b = constant(bias.astype(np.int32), qr.QuantParams(scales, 0, "int32", 0))
    y = apply(Dense(activation), x, w, b, quant=qr.QuantParams(1, 128, "uint8"))
    feeds = {"x": np.arange(256, dtype=np.uint8)[:, None]}
    check((Graph([x], [y]), feeds), Rule("product", rounding))


@pytest.mark.parametrize("rounding", [Rounding.DOUBLE, Rounding.FLOAT32, Rounding.FLOAT64])
def test_accumulators_wrap_at_32_bits(rounding):
    x = variable("x", (3, 40_000), quant=qr.QuantParams(1, 0, "uint8"))
    w = constant(np.full((9, 40_000), 255, np.uint8), qr.QuantParams(1, 0, "uint8"))
    graph = Graph([x], [apply(Dense(), x, w, quant=qr.QuantParams(2**24, 0, "int8"))])
    feeds = {"x": np.full((3, 40_000), 255, np.uint8)}
    check((graph, feeds), Rule("product", rounding))
    [result] = qr.Interpreter(graph).run(feeds).values()
    assert (result == round((255 * 255 * 40_000 - 2**32) / 2**24)).all()


@pytest.mark.parametrize("fed", [False, True])
def test_plain_bytes_give_their_int32_sums(fed):
    rng = np.random.default_rng(0)
    feeds = {"x": random_array(rng, (2, 5, 37), "uint8"), "w": random_array(rng, (37, 21), "int8")}
    x = variable("x", (2, 5, 37), "uint8")
    w = variable("w", (37, 21), "int8") if fed else constant(feeds.pop("w"))
    check((Graph([x, w][: 1 + fed], [apply(MatMul(), x, w)]), feeds))


def test_nan_passes_through_a_fused_relu():
    graph, feeds = product_case(Dense(RELU), (4, 16), (16, 16), "float32", 0)
    feeds["x"][1, 3] = np.nan
    [result] = qr.Interpreter(graph).run(feeds).values()
    assert np.isnan(result).all(axis=1).tolist() == [False, True, False, False]
