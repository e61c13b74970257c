"""Under int16 activations, the bias type chooses the kernel even where there is no bias."""

import numpy as np
import pytest

import quantref as qr
from quantref.formats.tflite import read, write
from quantref.formats.tflite.records import type_code
from tests.support.kernels import random_array
from tests.support.runtimes import open_runtime
from tests.support.tflite_files import Fed, OneOperation, assert_same_tensors

WINDOW = {"StrideH": 1, "StrideW": 1, "Padding": 1}
# LiteRT refuses a CONV_2D without a bias. TFLite Micro's 32-bit TRANSPOSE_CONV is unverified.
LAYERS = [
    *(("FULLY_CONNECTED", preset) for preset in ("litert", "xnnpack", "tflite-micro")),
    *(("TRANSPOSE_CONV", preset) for preset in ("litert", "xnnpack")),
    ("CONV_2D", "tflite-micro"),
]


def layer_without_bias(name, bias_type):
    rng = np.random.default_rng(0)
    pixel = () if name == "FULLY_CONNECTED" else (1, 1)
    x = Fed(random_array(rng, (50, *pixel, 8), "int16"), qr.QuantParams(0.0011, 0, "int16"))
    w = qr.ops.constant(random_array(rng, (40, *pixel, 8), "int8"), qr.QuantParams(0.013))
    shape = (50, *pixel, 40)
    operands = [list(shape), w, x] if name == "TRANSPOSE_CONV" else [x, w, None]
    options = {"QuantizedBiasType": type_code(bias_type), **(WINDOW if pixel else {})}
    layer = OneOperation(name, operands, options, (qr.QuantParams(0.0057, 0, "int16"),))
    return layer.file([shape]), layer.feeds


@pytest.mark.parametrize("bias_type", ["float32", "int32", "int64"])
@pytest.mark.parametrize(("name", "preset"), LAYERS)
def test_a_layer_without_a_bias(name, bias_type, preset):
    """float32 is the option's default, which says nothing."""
    data, feeds = layer_without_bias(name, bias_type)
    expected = open_runtime(preset, data).run(feeds)
    graph = read(data)
    assert_same_tensors(qr.Interpreter(graph, arithmetic=preset).run(feeds), expected)
    assert_same_tensors(open_runtime(preset, write(graph)).run(feeds), expected)
