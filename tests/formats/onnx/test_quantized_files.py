"""Quantized files as onnxruntime's tools write them, and 4-bit and blocked weights."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import quantref as qr
from tests.support.onnx_text import (
    assert_like_onnxruntime,
    normal,
    parse,
    rewritten,
    run_onnxruntime,
)
from tests.support.ort_models import Builder, Params, load, random_codes, session
from tests.support.ort_quantize import quantize_with_onnxruntime
from tests.support.runtimes import run_litert

NETWORK = """
network (float[N, 3, 8, 8] x) => (float[N, 5] y) {
    features = Conv <pads = [1, 1, 1, 1]> (x, w, b)
    gate = Sigmoid (features)
    gated = Mul (features, gate)
    leaky = LeakyRelu <alpha = 0.1> (features)
    total = Add (gated, leaky)
    joined = Concat <axis = 1> (total, gate)
    largest = MaxPool <kernel_shape = [2, 2]> (joined)
    smooth = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (largest)
    pooled = GlobalAveragePool (smooth)
    flat = Flatten (pooled)
    hidden = MatMul (flat, matrix)
    y = Gemm <transB = 1> (hidden, dense, bias)
}
"""
FEEDS = [{"x": normal(batch, 3, 8, 8)} for batch in (1, 3)]


@pytest.fixture
def float_file(tmp_path):
    shapes = {"w": (4, 3, 3, 3), "b": (4,), "matrix": (8, 6), "dense": (5, 6), "bias": (5,)}
    model = parse(NETWORK, 19, **{name: normal(*shape) / 3 for name, shape in shapes.items()})
    onnx.save(model, tmp_path / "float.onnx")
    return tmp_path / "float.onnx"


def operators(model):
    return {node.op_type for node in model.graph.node}


@pytest.mark.parametrize("style", ["QDQ", "QOperator"])
def test_statically_quantized_network(float_file, style):
    path = float_file.with_name("int8.onnx")
    if style == "QDQ":
        quantize_with_onnxruntime(float_file, path, FEEDS)
    else:
        # Unsigned weights: with signed ones, QLinearMatMul saturates on some CPUs.
        quantize_with_onnxruntime(float_file, path, FEEDS, style, weights="uint8")
        kinds = "Conv Sigmoid Mul LeakyRelu Add Concat AveragePool GlobalAveragePool MatMul"
        assert operators(onnx.load(path)) >= {f"QLinear{kind}" for kind in kinds.split()}
    assert_like_onnxruntime(onnx.load(path), *FEEDS)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamically_quantized_network(float_file, per_channel):
    path = float_file.with_name("dynamic.onnx")
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_dynamic(float_file, path, per_channel=per_channel, weight_type=unsigned)
    model = onnx.load(path)
    assert operators(model) >= {"DynamicQuantizeLinear", "ConvInteger", "MatMulInteger"}
    assert_like_onnxruntime(model, *FEEDS)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("zero_points", [(), (7,)])
def test_integer_product_with_zero_points(dtype, zero_points):
    rng, builder = np.random.default_rng(0), Builder()
    x, x_zero = random_codes(rng, (2, 3, 20), dtype), random_codes(rng, (), dtype)
    w, w_zero = random_codes(rng, (20, 7), dtype), random_codes(rng, zero_points, dtype)
    y = builder.node("MatMulInteger", builder.input(x), w, builder.input(x_zero), w_zero)
    result = qr.Interpreter(load(builder.model(y))).run(builder.feeds)[y]
    expected = (x.astype(np.int32) - x_zero) @ (w.astype(np.int32) - w_zero)
    np.testing.assert_array_equal(result, expected, strict=True)


def test_an_integer_input_takes_the_parameters_that_dequantize_it():
    builder = Builder()
    y = builder.dequantize(builder.input(np.arange(6, dtype=np.uint8)), Params(0.25, 3))
    graph = assert_like_onnxruntime(builder.model(y), builder.feeds)
    assert graph.inputs[0].type.quant == qr.QuantParams(0.25, 3, "uint8")


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
@pytest.mark.parametrize(
    ("attributes", "scales"),
    [
        ("axis = 0", ()),
        ("axis = 1", (5,)),
        ("axis = 0, block_size = 16", (3, 5)),
        ("axis = 1, block_size = 2", (37, 3)),
    ],
)
def test_narrow_and_blocked_weights(dtype, attributes, scales):
    rng, limits = np.random.default_rng(0), ml_dtypes.iinfo(dtype)
    codes, zero = (rng.integers(limits.min, limits.max + 1, n) for n in ((37, 5), scales))
    # The Neg keeps onnxruntime from quantizing x for a fused product.
    model = parse(
        f"""g (float[N, 37] x) => (float[] y) {{
            w = DequantizeLinear <{attributes}> (codes, scale, zero)
            minus = Neg (w)
            y = MatMul (x, minus)
        }}""",
        codes=codes.astype(dtype),
        scale=rng.uniform(0.01, 0.1, scales).astype(np.float32),
        zero=np.asarray(zero).astype(dtype),
    )
    graph = assert_like_onnxruntime(model, {"x": normal(3, 37)})
    assert graph.values["codes"].type.dtype == dtype


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("extra", ["", ", zero"])
def test_matmul_n_bits(bits, extra):
    rng = np.random.default_rng(bits)
    text = f"""g (float[N, 40] x) => (float[] y) {{
        y = com.microsoft.MatMulNBits <K = 40, N = 6, bits = {bits}, block_size = 16>
            (x, packed, scale {extra})
    }}"""
    model = parse(
        text,
        packed=random_codes(rng, (6, 3, 2 * bits), "uint8"),
        scale=rng.uniform(0.01, 0.1, (6, 3)).astype(np.float32),
        zero=random_codes(rng, (6, 2 if bits == 4 else 3), "uint8"),
    )
    assert_like_onnxruntime(model, {"x": normal(3, 40)}, rewrite=False)


def test_linear_resizing_of_codes_is_within_a_step_and_unverified():
    builder, params = Builder(), Params(0.05, 100)
    codes = builder.quantize(builder.input(normal(1, 2, 5, 5)), params)
    y = builder.node("Resize", codes, "", np.float32([1, 1, 2, 3]), mode="linear")
    interpreter = qr.Interpreter(load(builder.model(y)))
    [expected] = run_onnxruntime(builder.model(y), builder.feeds)
    assert np.abs(interpreter.run(builder.feeds)[y] - expected.astype(int)).max() <= 1
    assert [node.op.name for node in interpreter.unverified()] == ["Resize2D"]


def test_a_stock_session_loads_a_rewritten_int8_pair_before_a_reshape():
    builder = Builder()
    x = builder.pair(builder.input(normal(2, 3)), Params(0.05, 3, "int8"))
    model = builder.model(builder.node("Exp", builder.node("Unsqueeze", x, np.int64([0]))))
    original, copy = (session(each, "default") for each in (model, rewritten(load(model))))
    np.testing.assert_array_equal(copy.run(None, builder.feeds), original.run(None, builder.feeds))


def test_reflection_between_pairs_converts_to_tflite():
    builder, params = Builder(), Params(0.05, 3, "int8")
    x = builder.pair(builder.input(normal(3, 4)), params)
    y = builder.pair(builder.node("Pad", x, np.int64([1, 2, 1, 0]), mode="reflect"), params)
    [expected] = run_onnxruntime(builder.model(y), builder.feeds)
    np.testing.assert_array_equal(run_litert(load(builder.model(y)), builder.feeds)[y], expected)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamically_quantized_lstm(tmp_path, per_channel):
    text = """
    memory (float[T, 2, 6] x) => (float[T, 2, 2, 5] y) {
        y = LSTM <hidden_size = 5, direction = "bidirectional"> (x, w, r, b)
    }
    """
    shapes = {"w": (2, 20, 6), "r": (2, 20, 5), "b": (2, 40)}
    model = parse(text, 17, **{name: normal(*shape) / 2 for name, shape in shapes.items()})
    path, feeds = tmp_path / "lstm.onnx", {"x": normal(7, 2, 6)}
    quantization.quantize_dynamic(
        model, path, per_channel=per_channel, weight_type=quantization.QuantType.QUInt8
    )
    small = onnx.load(path)
    assert "DynamicQuantizeLSTM" in operators(small)
    [expected] = run_onnxruntime(small, feeds)
    actual = qr.Interpreter(load(small)).run(feeds)["y"]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.ptp(expected))
