"""Depthwise convolution, with the vectors, shapes and tolerances of MACE's tests."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import quantref as qr
from quantref import ops
from tests.support.backends import each_backend, evaluate, run_on
from tests.support.convolution import convolved

pytestmark = each_backend

# Batch, multiplier, channels, height, width, kernel size, padding and stride.
SHAPES = pytest.mark.parametrize(
    "case",
    [
        (1, 1, 1024, 7, 7, 3, "valid", 1),
        (1, 1, 1024, 7, 7, 3, "same", 1),
        (1, 1, 1024, 7, 7, 3, "full", 1),
        (1, 2, 1024, 7, 7, 3, "same", 1),
        (1, 2, 1024, 7, 7, 3, "same", 2),
        (1, 1, 512, 14, 14, 3, "same", 1),
        (1, 1, 512, 14, 13, 5, "same", 2),
        (1, 1, 256, 28, 28, 3, "same", 1),
        (1, 1, 128, 56, 56, 3, "same", 2),
        (3, 1, 128, 56, 56, 3, "same", 2),
    ],
    ids=str,
)


def problem(batch, multiplier, channels, height, width, kernel, padding, stride):
    """An image, filters and biases, and the options of their convolution."""
    random = np.random.default_rng(0)
    outputs = channels * multiplier
    shapes = (batch, height, width, channels), (outputs, kernel, kernel, 1), (outputs,)
    arrays = [random.standard_normal(shape, "float32") for shape in shapes]
    return *arrays, {"padding": padding, "strides": (stride, stride)}


def depthwise(backend, x, w, bias, layout="NHWC", **options):
    """Operands and result are channels-last, whichever layout the graph has."""
    if layout == "NCHW":
        x, w = np.moveaxis(x, 3, 1), np.moveaxis(w, 3, 1)
    y = run_on(backend, lambda x: ops.depthwise_conv2d(x, w, bias, layout=layout, **options), x)
    assert y.dtype == x.dtype
    return np.moveaxis(y, 1, 3) if layout == "NCHW" else y


def assert_similar(expected, actual, tolerance):
    assert qr.metrics.cosine_similarity(expected, actual) >= 1 / (1 + tolerance)
    # A cosine cannot see a wrong overall scale.
    assert np.linalg.norm(actual.astype(float)) == pytest.approx(np.linalg.norm(expected), 0.01)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("dtype", "rtol", "atol"), [("float32", 1e-5, 0), ("float16", 1e-3, 1e-3)])
def test_float_vector(dtype, rtol, atol, layout, backend):
    x = np.outer(range(1, 10), [1, 2]).reshape(1, 3, 3, 2).astype(dtype)
    w = np.outer([1, 2], range(1, 5)).reshape(2, 2, 2, 1).astype(dtype)
    expected = [37.1, 148.2, 47.1, 188.2, 67.1, 268.2, 77.1, 308.2]
    y = depthwise(backend, x, w, [0.1, 0.2], layout)
    assert_allclose(y, np.reshape(expected, (1, 2, 2, 2)), rtol, atol)


@pytest.mark.parametrize("arithmetic", ["litert", "mace"])
def test_uint8_vector(arithmetic, backend):
    pixels = [31, 98, 1, 54, 197, 172, 70, 146, 255, 71, 24, 182, 28, 78, 85, 96, 180, 59]
    taps = [212, 239, 110, 170, 216, 91, 162, 161, 255, 2, 10, 120, 183, 101, 100, 33, 137, 51]
    x = ops.variable("x", (1, 3, 3, 2), quant=qr.QuantParams(0.00735299, 86, "uint8"))
    filters = np.array(taps, "uint8").reshape(1, 3, 3, 2).swapaxes(0, 3)
    w = ops.constant(filters, qr.QuantParams(0.0137587, 120, "uint8"))
    bias = ops.constant([2, 2], qr.QuantParams(0.000101168, 0, "int32"))
    y = ops.depthwise_conv2d(x, w, bias, quant=qr.QuantParams(0.013241, 0, "uint8"))
    feeds = {x: np.array(pixels, "uint8").reshape(1, 3, 3, 2)}
    assert evaluate(y, feeds, backend, arithmetic=arithmetic).tolist() == [[[[255, 21]]]]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 1e-2)])
@pytest.mark.parametrize(("kernel", "stride"), [(5, 2), (3, 1), (3, 2)])
@pytest.mark.parametrize("multiplier", [1, 3])
def test_same_padding(multiplier, kernel, stride, dtype, tolerance, layout, backend):
    *arrays, options = problem(1, multiplier, 3, 10, 10, kernel, "same", stride)
    arrays = [np.abs(array) for array in arrays]
    y = depthwise(backend, *(array.astype(dtype) for array in arrays), layout, **options)
    assert_allclose(y, convolved(*arrays, groups=3, **options), tolerance)


@pytest.mark.parametrize("size", [(4, 4), (128, 128), (107, 113)], ids=str)
@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernel", [2, 3, 4])
def test_fused_leaky_relu(kernel, stride, padding, size, backend):
    *arrays, options = problem(1, 1, 32, *size, kernel, padding, stride)
    sums = convolved(*arrays, groups=32, **options)
    expected = np.maximum(sums, 0.1 * sums)
    for dtype, rtol, atol in [("float32", 1e-5, 1e-4), ("float16", 1e-2, 1e-2)]:
        operands = (array.astype(dtype) for array in arrays)
        y = depthwise(backend, *operands, activation=ops.Activation(slope=0.1), **options)
        assert y.shape == expected.shape
        assert np.all(np.abs(y - expected) <= atol + rtol * np.abs(expected))


@SHAPES
def test_quantized_shapes(case, backend):
    image, filters, bias, options = problem(*case)
    expected = convolved(image, filters, bias, groups=image.shape[3], **options)
    x_quant, w_quant, y_quant = (
        qr.QuantParams.from_range(array.min(), array.max(), "uint8", non_zero=True)
        for array in (image, filters, expected)
    )
    w = ops.constant(qr.quantize(filters, w_quant), w_quant)
    bias = qr.quantize(bias, qr.QuantParams(x_quant.scale * w_quant.scale, 0, "int32"))
    x = ops.variable("x", image.shape)
    y = ops.depthwise_conv2d(ops.quantize(x, x_quant), w, bias, quant=y_quant, **options)
    result = evaluate(ops.dequantize(y), {x: image}, backend, arithmetic="mace")
    assert_similar(expected, result, 0.01)


@SHAPES
def test_bfloat16_shapes(case, backend):
    *arrays, options = problem(*case)
    # MACE casts by dropping the low bits.
    truncated = [(array.view("uint32") >> 16).astype("uint16").view("bfloat16") for array in arrays]
    y = depthwise(backend, *truncated, "NCHW", **options)
    assert_similar(convolved(*arrays, groups=case[2], **options), y, 1e-4)
