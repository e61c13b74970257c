"""An ONNX file under the preset of a runtime that would get it from a converter."""

import numpy as np
import pytest

import quantref as qr
from quantref import QuantParams, ops
from tests.support.ort_models import Builder, Params, load, random_codes
from tests.support.runtimes import open_runtime


@pytest.mark.parametrize("preset", ["litert", "tflite-micro", "xnnpack"])
def test_a_residual_block_has_the_bytes_of_its_tflite_twin(preset):
    rng = np.random.default_rng(0)
    codes, weights = (random_codes(rng, shape, "int8") for shape in ((1, 4, 9, 9), (4, 4, 3, 3)))
    x_quant, w_quant, hidden_quant, y_quant = (0.05, 3), (0.002, 0), (0.04, -70), (0.07, -9)

    builder = Builder()
    x = builder.paired_input(codes, Params(*x_quant, "int8"))
    w = builder.dequantize(weights, Params(*w_quant, "int8"))
    hidden = builder.node("Relu", builder.node("Conv", x, w, pads=[1] * 4))
    total = builder.node("Add", builder.pair(hidden, Params(*hidden_quant, "int8")), x)
    name = builder.quantize(total, Params(*y_quant, "int8"))
    interpreter = qr.Interpreter(load(builder.model(name)), arithmetic=preset)

    x = ops.variable("x", (1, 9, 9, 4), "int8", quant=QuantParams(*x_quant))
    w = ops.constant(weights.transpose(0, 2, 3, 1), QuantParams(*w_quant))
    hidden = ops.conv2d(x, w, padding="same", activation="relu", quant=QuantParams(*hidden_quant))
    twin = qr.Graph([x], [ops.add(hidden, x, quant=QuantParams(*y_quant), name="y")])
    expected = open_runtime(preset, twin).run(codes.transpose(0, 2, 3, 1).copy())["y"]

    result = interpreter.run(builder.feeds)[name]
    np.testing.assert_array_equal(result.transpose(0, 2, 3, 1), expected)
    assert not interpreter.unverified()
