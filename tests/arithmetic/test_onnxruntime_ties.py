"""Output scales on either side of a change in onnxruntime's result.

Random scales almost never show the order of float32 operations. These do.
"""

import os

import numpy as np
import pytest

from tests.support.ort_models import Builder, Params, assert_same_bytes, random_codes, session

CASES = int(os.environ.get("QUANTREF_CASES", "4"))
SHAPE = (1, 16, 4, 5)

UNARY = ("Sigmoid", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "GlobalAveragePool")
BINARY = ("Add", "Sub", "Mul", "MatMul")


def model(kind, seed, y_scale):
    rng, builder = np.random.default_rng(seed), Builder()

    def operand(shape=SHAPE):
        params = Params(rng.uniform(0.01, 0.04), rng.integers(100, 156))
        return builder.paired_input(random_codes(rng, shape, "uint8"), params)

    operands = [operand()]
    if kind in BINARY:
        operands.append(operand((5, 3) if kind == "MatMul" else SHAPE))
    if kind == "Conv":
        weights = random_codes(rng, (8, 16, 1, 1), "int8")
        operands.append(builder.dequantize(weights, Params(rng.uniform(1e-3, 2e-3, 8), 0, "int8")))
    attributes = {"kernel_shape": [3, 3]} if kind == "AveragePool" else {}
    result = builder.node(kind, *operands, **attributes)
    return builder, builder.quantize(result, Params(y_scale, rng.integers(60, 130)))


def scales_around_a_tie(kind, seed):
    start = np.float32(np.random.default_rng(seed).uniform(0.008, 0.03))

    def scale(ulps):
        return (start.view(np.int32) + np.int32(ulps)).view(np.float32)

    def codes(ulps):
        builder, y = model(kind, seed, scale(ulps))
        return session(builder.model(y), "onnxruntime").run(None, builder.feeds)[0].tobytes()

    first, low, high = codes(0), 0, 2**20
    assert codes(high) != first
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if codes(middle) == first else (low, middle)
    return scale(low), scale(high)


@pytest.mark.parametrize("kind", [*UNARY, *BINARY, "Conv", "AveragePool"])
def test_the_result_changes_at_the_same_scale(kind):
    for seed in range(CASES):
        for scale in scales_around_a_tie(kind, seed):
            assert_same_bytes(*model(kind, seed, scale), "onnxruntime")
