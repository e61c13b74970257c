"""Numbers at which the real runtimes overflow or abort have one answer on every backend."""

import numpy as np
import pytest

import quantref as qr
from quantref import QuantParams, ops
from tests.support.backends import each_backend, evaluate


def wrapped(total):
    return (total + 2**31) % 2**32 - 2**31


@each_backend
@pytest.mark.parametrize("arithmetic", ["litert", "xnnpack", "onnxruntime"])
@pytest.mark.parametrize("layer", ["dense", "convolution", "depthwise"])
@pytest.mark.parametrize("cause", ["products", "bias"])
def test_an_accumulator_wraps_at_32_bits(backend, arithmetic, layer, cause):
    side, bias = (200, -1000) if cause == "products" else (2, 2**31 - 1000)
    unit = QuantParams(1, 0, "uint8")
    x = ops.variable("x", (1, side**2 * 2) if layer == "dense" else (1, side, side, 2), quant=unit)
    shape = {"dense": (2, side**2 * 2), "convolution": (2, side, side, 2)}
    w = np.full(shape.get(layer, (2, side, side, 1)), 255, "uint8")
    operands = (
        x,
        ops.constant(w, unit),
        ops.constant(np.int32([bias] * 2), QuantParams(1, 0, "int32")),
    )
    output = QuantParams(2**24, 128, "uint8")
    if layer == "dense":
        y = ops.dense(*operands, quant=output)
    else:
        y = ops.conv2d(*operands, groups=1 + (layer == "depthwise"), quant=output)
    total = 255 * 255 * w[0].size + bias
    assert wrapped(total) != total
    result = evaluate(y, {x: np.full(x.type.dims, 255, "uint8")}, backend, arithmetic=arithmetic)
    assert result.ravel().tolist() == [128 + round(wrapped(total) / 2**24)] * 2


@each_backend
@pytest.mark.parametrize("arithmetic", ["litert", "tflite-micro", "xnnpack", "onnxruntime"])
@pytest.mark.parametrize("length", [512, 513, 4096, 4097, 70_000])
@pytest.mark.parametrize("dtypes", [("uint8", "uint8"), ("int8", "int8"), ("int8", "int16")])
def test_softmax_of_many_equal_logits(backend, arithmetic, length, dtypes):
    limits = np.iinfo(dtypes[1])
    output = QuantParams(2.0**-limits.bits, limits.min, dtypes[1])
    x = ops.variable("x", (1, length), quant=QuantParams(0.1, 0, dtypes[0]))
    feeds = {x: np.full(x.type.dims, 7, dtypes[0])}
    result = evaluate(ops.softmax(x, quant=output), feeds, backend, arithmetic=arithmetic)
    # The nearest code, or either one at a tie.
    assert np.abs(qr.dequantize(result, output) - 1 / length).max() <= output.scale / 2


@each_backend
@pytest.mark.parametrize("bias", [2**40, 2**50, 2**62])
def test_a_64_bit_sum_saturates_however_large(backend, bias):
    unit = QuantParams(1, 0, "int16")
    x = ops.variable("x", (1, 4), quant=unit)
    w = ops.constant(np.ones((2, 4), "int8"), QuantParams(0.7))
    biases = ops.constant(np.int64([bias, -bias]), QuantParams(0.7, 0, "int64"))
    y = ops.dense(x, w, biases, quant=unit)
    assert evaluate(y, {x: np.ones((1, 4), "int16")}, backend).tolist() == [[32767, -32768]]


@each_backend
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_a_cast_of_what_no_integer_holds(backend, dtype):
    x = ops.variable("x", (5,))
    feeds = {x: np.float32([np.nan, np.inf, -np.inf, 1e30, 2.0**63])}
    expected = -(2**63) if dtype == "int64" else 0
    assert evaluate(ops.cast(x, dtype), feeds, backend).tolist() == [expected] * 5
