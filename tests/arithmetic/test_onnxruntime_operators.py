"""One-operator models, with pairs and as QLinear operators, against the real onnxruntime."""

import os

import numpy as np
import pytest

import quantref as qr
from tests.support.ort_models import (
    PRESETS,
    Builder,
    Params,
    assert_same_bytes,
    load,
    random_codes,
    random_params,
    random_scale,
    session,
)

CASES = int(os.environ.get("QUANTREF_CASES", "8"))

presets = pytest.mark.parametrize("preset", PRESETS)
dtypes = pytest.mark.parametrize("dtype", ["uint8", "int8"])
styles = pytest.mark.parametrize("style", ["QDQ", "QOperator"])


def cases():
    return ((np.random.default_rng(seed), Builder()) for seed in range(CASES))


def every_code(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype)


def plain(builder, style, kind, operands, y, **attributes):
    """An operator on (codes, params) inputs, in either style."""
    if style == "QDQ":
        reals = [builder.paired_input(*operand) for operand in operands]
        return builder.pair(builder.node(kind, *reals, **attributes), y)
    stored = [item for codes, params in operands for item in (builder.input(codes), params)]
    return builder.node(f"QLinear{kind}", *stored, y, **attributes)


def weight_params(rng, dtype, channels, axis):
    scales = [random_scale(rng, 0.01) for _ in range(channels)]
    middle = 0 if dtype == "int8" else 128
    zero_point = middle + int(rng.integers(-9, 10)) * int(rng.integers(2))
    return Params(scales if rng.integers(2) else scales[0], zero_point, dtype, axis)


def output_params(rng, x, depth):
    """Parameters under which few sums of `depth` products clip."""
    scale = random_scale(rng, x.scale * 0.01 * 150 * np.sqrt(depth))
    return Params(scale, int(rng.integers(100, 156)) + np.iinfo(x.dtype).min, x.dtype)


def bias_params(x, w):
    return Params(x.arrays[0] * w.arrays[0], 0, "int32")


def convolution(rng, builder, style, dtype, weight_dtype):
    groups = int(rng.choice([1, 1, 2, 3, 16]))
    depth, width = int(rng.choice([1, 1, 2, 3, 4, 7, 8])), int(rng.choice([1, 1, 2, 5, 8, 16]))
    rank = int(rng.choice([1, 2, 2, 2]))
    kernel, strides, dilations = (rng.integers(1, top, rank).tolist() for top in (5, 3, 3))
    attributes = {"group": groups, "strides": strides, "dilations": dilations}
    attributes["pads"] = rng.integers(0, 3, 2 * rank).tolist()
    codes = random_codes(rng, (2, groups * depth, *rng.integers(7, 16, rank)), dtype)
    weights = random_codes(rng, (groups * width, depth, *kernel), weight_dtype)
    x, w = random_params(rng, dtype), weight_params(rng, weight_dtype, len(weights), 0)
    y = output_params(rng, x, weights[0].size)
    biases = [rng.integers(-5000, 5000, len(weights), np.int32)][: rng.integers(2)]
    if style == "QOperator":
        operands = builder.input(codes), x, weights, w, y, *biases
        return builder.node("QLinearConv", *operands, **attributes)
    reals = [builder.paired_input(codes, x), builder.dequantize(weights, w)]
    reals += [builder.dequantize(bias, bias_params(x, w)) for bias in biases]
    return builder.pair(builder.node("Conv", *reals, **attributes), y)


@presets
@styles
@pytest.mark.parametrize("dtypes", [("uint8", "int8"), ("uint8", "uint8"), ("int8", "int8")])
def test_convolution(preset, style, dtypes):
    # The exact mode cannot load a literal s8s8 operator, which the default mode sums exactly.
    is_literal_signed = style == "QOperator" and dtypes[0] == "int8"
    for rng, builder in cases():
        y = convolution(rng, builder, style, *dtypes)
        oracle = session(builder.model(y), "default") if is_literal_signed else None
        assert_same_bytes(builder, y, preset, oracle)


@presets
@dtypes
@pytest.mark.parametrize("is_requantized", [True, False])
@pytest.mark.parametrize("kind", ["MatMul", "Gemm"])
def test_matrix_product_between_pairs(preset, dtype, kind, is_requantized):
    for rng, builder in cases():
        rows, depth, units = rng.integers(1, (40, 300, 40))
        batch = (2,) * int(rng.integers(3)) if kind == "MatMul" else ()
        is_transposed = kind == "Gemm" and rng.integers(2)
        x, w = random_params(rng, dtype), weight_params(rng, "int8", units, int(not is_transposed))
        weights = random_codes(rng, (units, depth) if is_transposed else (depth, units), "int8")
        reals = [builder.paired_input(random_codes(rng, (*batch, rows, depth), dtype), x)]
        reals.append(builder.dequantize(weights, w))
        if kind == "Gemm":
            bias = rng.integers(-5000, 5000, units, np.int32)
            reals.append(builder.dequantize(bias, bias_params(x, w)))
        y = builder.node(kind, *reals, **({"transB": 1} if is_transposed else {}))
        if is_requantized:
            y = builder.pair(y, output_params(rng, x, depth))
        assert_same_bytes(builder, y, preset)


@presets
@dtypes
def test_product_of_two_activations(preset, dtype):
    for rng, builder in cases():
        rows, depth, columns = rng.integers(1, 60, 3)
        a, b = random_params(rng, dtype), random_params(rng, dtype, 0.01)
        operands = [
            (random_codes(rng, (2, 3, rows, depth), dtype), a),
            (random_codes(rng, (3, depth, columns), dtype), b),
        ]
        y = plain(builder, "QDQ", "MatMul", operands, output_params(rng, a, depth))
        assert_same_bytes(builder, y, preset)


def literal_product(seed, kind, weight_offset=0):
    """A u8s8 operator, or with an offset of 128 the u8u8 one that means the same."""
    rng, builder = np.random.default_rng(seed), Builder()
    rows, depth, units = rng.choice([1, 2, 9]), rng.integers(2, 300), rng.integers(1, 40)
    x, w = random_params(rng, "uint8"), weight_params(rng, "int8", units, 1)
    codes = builder.input(random_codes(rng, (rows, depth), "uint8"))
    weights = random_codes(rng, (depth, units), "int8")
    if weight_offset:
        weights = (weights.astype(int) + weight_offset).astype(np.uint8)
        w = Params(w.scale, w.zero_point + weight_offset)
    y = output_params(rng, x, depth)
    if kind == "MatMulInteger":
        return builder, builder.node(kind, codes, weights, x.arrays[1], w.arrays[1])
    biases = [rng.integers(-5000, 5000, units, np.int32)] if kind == "QGemm" else []
    return builder, builder.node(kind, codes, x, weights, w, *biases, y)


@presets
@pytest.mark.parametrize("kind", ["QLinearMatMul", "QGemm", "MatMulInteger"])
def test_literal_matrix_product(preset, kind):
    for seed in range(CASES):
        oracle = None
        if preset == "onnxruntime" and kind == "QLinearMatMul":
            # No session option keeps this operator from saturating.
            twin, y = literal_product(seed, kind, 128)
            oracle = session(twin.model(y), preset)
        assert_same_bytes(*literal_product(seed, kind), preset, oracle)


def share_unlike_the_exact_mode(builder, y, preset):
    graph = load(builder.model(y))
    exact, other = (
        qr.Interpreter(graph, arithmetic=name).run(builder.feeds)[y]
        for name in ("onnxruntime", preset)
    )
    return np.mean(exact != other)


def test_saturation_changes_full_range_products():
    assert share_unlike_the_exact_mode(*literal_product(0, "QGemm"), "onnxruntime-avx2") > 0.2


def constant_addition(rng, builder, dtype):
    x = builder.paired_input(random_codes(rng, (64, 256), dtype), random_params(rng, dtype))
    addend = builder.dequantize(every_code(dtype), random_params(rng, dtype))
    return builder.pair(builder.node("Add", x, addend), random_params(rng, dtype, 0.1))


@presets
@dtypes
def test_adding_a_constant(preset, dtype):
    for rng, builder in cases():
        assert_same_bytes(builder, constant_addition(rng, builder, dtype), preset)


def test_the_exact_mode_folds_int8_constants_unlike_a_default_session():
    additions = ((builder, constant_addition(rng, builder, "int8")) for rng, builder in cases())
    assert any(share_unlike_the_exact_mode(*each, "onnxruntime-vnni") for each in additions)


@presets
@styles
@dtypes
@pytest.mark.parametrize("kind", ["Add", "Mul"])
def test_binary_on_all_codes(preset, style, dtype, kind):
    """Both operands in full, then each in turn broadcast along the last axis."""
    column = every_code(dtype)[:, None]
    full = np.tile(column, 256)
    layouts = [(full, full.T.copy()), (column, column.T), (column.T, column)]
    for seed, (rng, builder) in enumerate(cases()):
        operands = [(codes, random_params(rng, dtype)) for codes in layouts[seed % 3]]
        y = random_params(rng, dtype, 0.1 if kind == "Add" else 0.3)
        assert_same_bytes(builder, plain(builder, style, kind, operands, y), preset)


@dtypes
@pytest.mark.parametrize("kind", ["Sub", "Div", "Max", "Min", "PRelu"])
def test_binary_in_float(dtype, kind):
    full = np.tile(every_code(dtype)[:, None], 256)
    for rng, builder in cases():
        a, b, y = (random_params(rng, dtype) for _ in range(3))
        # 0 / 0 has no code.
        second = np.where(b.zero_point == full.T, full.T ^ 1, full.T)
        result = plain(builder, "QDQ", kind, [(full, a), (second, b)], y)
        assert_same_bytes(builder, result, "onnxruntime")


UNARY = [
    *((style, kind) for style in ("QDQ", "QOperator") for kind in ("Sigmoid", "LeakyRelu")),
    *(("QDQ", kind) for kind in ("Relu", "HardSigmoid", "HardSwish", "Abs", "Neg", "Identity")),
    *(("QDQ", kind) for kind in ("Sqrt", "Clip")),
]


@presets
@dtypes
@pytest.mark.parametrize(("style", "kind"), UNARY)
def test_unary_on_all_codes(preset, dtype, style, kind):
    for rng, builder in cases():
        x, y = random_params(rng, dtype), random_params(rng, dtype)
        if "Sigmoid" in kind:
            y = Params(1 / rng.choice([250, 255, 256]), np.iinfo(dtype).min, dtype)
        if kind == "Sqrt":
            x = Params(x.scale, np.iinfo(dtype).min, dtype)
        attributes = {"alpha": rng.choice([0.1, 0.25, 0.3])} if kind == "LeakyRelu" else {}
        if kind == "Clip":
            real = builder.paired_input(every_code(dtype), x)
            result = builder.pair(builder.node(kind, real, np.float32(-1), np.float32(2.5)), y)
        else:
            result = plain(builder, style, kind, [(every_code(dtype), x)], y, **attributes)
        assert_same_bytes(builder, result, preset)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
def test_quantize_and_dequantize_on_ties(dtype):
    for rng, builder in cases():
        params = random_params(rng, dtype)
        halves = np.arange(-600, 600, dtype=np.float32) / 2 * np.float32(params.scale)
        x = np.concatenate([halves, np.nextafter(halves, np.inf), np.nextafter(halves, -np.inf)])
        builder.opset = 21
        assert_same_bytes(builder, builder.pair(builder.input(x), params), "onnxruntime")


@presets
@styles
@dtypes
@pytest.mark.parametrize("window", ["sliding", "whole", "global"])
def test_average_pool(preset, style, dtype, window):
    for rng, builder in cases():
        size = rng.integers(4, 11, 2).tolist()
        x = random_params(rng, dtype)
        y = x if rng.integers(2) else random_params(rng, dtype)
        attributes = {"kernel_shape": size} if window == "whole" else {}
        if window == "sliding":
            attributes = {
                "kernel_shape": rng.integers(2, 4, 2).tolist(),
                "strides": rng.integers(1, 3, 2).tolist(),
                "pads": rng.integers(0, 2, 4).tolist(),
                "count_include_pad": int(rng.integers(2)),
                "ceil_mode": int(rng.integers(2)),
            }
        kind = "GlobalAveragePool" if window == "global" else "AveragePool"
        operands = [(random_codes(rng, (2, 100, *size), dtype), x)]
        assert_same_bytes(builder, plain(builder, style, kind, operands, y, **attributes), preset)


@presets
@dtypes
def test_max_pool(preset, dtype):
    for rng, builder in cases():
        x = random_params(rng, dtype)
        y = x if rng.integers(2) else random_params(rng, dtype)
        operands = [(random_codes(rng, (1, 5, 9, 8), dtype), x)]
        attributes = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
        result = plain(builder, "QDQ", "MaxPool", operands, y, **attributes)
        assert_same_bytes(builder, result, preset)


@presets
@styles
@dtypes
def test_softmax(preset, style, dtype):
    for rng, builder in cases():
        codes = random_codes(rng, (3, rng.integers(2, 50), rng.integers(2, 600)), dtype)
        x = random_params(rng, dtype, rng.choice([0.01, 0.1, 1]))
        y = Params(1 / rng.choice([200.5, 255, 256]), np.iinfo(dtype).min, dtype)
        attributes = {"axis": int(rng.choice([0, 1, -1]))}
        attributes |= {"opset": 13} if style == "QOperator" else {}
        result = plain(builder, style, "Softmax", [(codes, x)], y, **attributes)
        assert_same_bytes(builder, result, preset)


@presets
@dtypes
@pytest.mark.parametrize("maxima", [2, 6, 12, 14])
def test_softmax_on_ties(preset, dtype, maxima):
    """Equal maxima share an odd number of half steps, so the last bit of each float decides."""
    limits = np.iinfo(dtype)
    for rng, builder in cases():
        codes = np.full((1, maxima + rng.integers(9)), limits.min, dtype)
        codes[0, :maxima] = limits.max
        steps = maxima // 2 * (2 * rng.integers(2, 18) + 1)
        x = Params(rng.uniform(0.15, 0.3), 0, dtype)
        y = Params(1 / (steps + 0.5), limits.min + rng.integers(4), dtype)
        result = plain(builder, "QOperator", "Softmax", [(codes, x)], y, opset=13)
        assert_same_bytes(builder, result, preset)


@presets
@styles
@dtypes
def test_concatenation(preset, style, dtype):
    for rng, builder in cases():
        y = random_params(rng, dtype)
        parts = [(every_code(dtype), x) for x in (random_params(rng, dtype), y) * 2]
        if style == "QDQ":
            result = plain(builder, style, "Concat", parts, y, axis=0)
        else:
            stored = [item for codes, x in parts for item in (builder.input(codes), x)]
            result = builder.node("QLinearConcat", y, *stored, axis=0)
        assert_same_bytes(builder, result, preset)


@presets
@styles
@dtypes
def test_where(preset, style, dtype):
    for rng, builder in cases():
        a, b, y = (random_params(rng, dtype) for _ in range(3))
        condition, codes = builder.input(rng.random((4, 256)) < 0.5), every_code(dtype)
        if style == "QDQ":
            reals = builder.paired_input(codes, a), builder.paired_input(codes, b)
            result = builder.pair(builder.node("Where", condition, *reals), y)
        else:
            stored = builder.input(codes), a, builder.input(codes), b
            result = builder.node("QLinearWhere", condition, *stored, y)
        assert_same_bytes(builder, result, preset)
