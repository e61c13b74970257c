"""Random graphs with pairs, against onnxruntime.

Scales are powers of two, so float operators are exact and any difference is one of folding: only
an integer product saturates, and only an integer addition rounds after adding the zero point.
"""

import os

import numpy as np
import pytest

import quantref as qr
from tests.support.ort_models import PRESETS, Builder, Params, load, random_codes, session

CASES = int(os.environ.get("QUANTREF_CASES", "40"))
SHAPE = (1, 4, 6, 6)


class RandomModel(Builder):
    def __init__(self, seed, dtype):
        super().__init__()
        self.rng, self.dtype = np.random.default_rng(seed), dtype
        self.tensors = [self.paired_input(random_codes(self.rng, SHAPE, dtype), self.params())]
        layers = [self.convolution, self.convolution, self.addition, self.dense]
        for _ in range(self.rng.integers(2, 6)):
            self.tensors.append(self.finish(self.rng.choice(layers)()))

    def params(self, zero_point=None):
        zero_point = self.rng.integers(60, 200) if zero_point is None else zero_point
        scale = 2.0 ** self.rng.integers(-5, -3)
        return Params(scale, zero_point + np.iinfo(self.dtype).min, self.dtype)

    def weights(self, *shape):
        return self.dequantize(random_codes(self.rng, shape, "int8"), Params(2**-7, 0, "int8"))

    def moved(self, x, hides_pair=True):
        match self.rng.integers(12):
            case 0:
                return self.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
            case 1:
                return self.node("Transpose", x, perm=[0, 1, 3, 2])
            case 2:
                return self.node("Slice", x, [5], [-7], [3], [-1])
            case 3 if hides_pair:
                return self.node("Gather", x, [1, 0, 3, 2], axis=1)
            case 4:
                return self.node("Identity", x)
        return x

    def convolution(self):
        biases = [np.float32(self.rng.integers(-9, 9, 4) / 8)][: self.rng.integers(2)]
        x = self.moved(self.tensors[-1])
        return self.node("Conv", x, self.weights(4, 4, 1, 1), *biases)

    def dense(self):
        # Without a pair in sight, onnxruntime would take its approximate weight-only kernel.
        y = self.node("MatMul", self.moved(self.tensors[-1], hides_pair=False), self.weights(6, 6))
        bias = np.float32(self.rng.integers(-9, 9, 6) / 8)
        return self.node("Add", y, bias) if self.rng.integers(2) else y

    def addition(self):
        return self.node("Add", self.moved(self.tensors[-1]), str(self.rng.choice(self.tensors)))

    def finish(self, y):
        has_relu = self.rng.integers(2)
        y = self.moved(self.node("Relu", y) if has_relu else y)
        return self.pair(y, self.params(0 if has_relu and self.rng.integers(4) else None))


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_folds_what_onnxruntime_folds(preset, dtype):
    different = []
    for seed in range(CASES):
        builder = RandomModel(seed, dtype)
        name = builder.tensors[-1]
        model = builder.model(name)
        [expected] = session(model, preset).run(None, builder.feeds)
        interpreter = qr.Interpreter(load(model), arithmetic=preset, threads=1)
        result = interpreter.run(builder.feeds)[name]
        np.testing.assert_array_equal(interpreter.trace(builder.feeds)[name], result)
        if not np.array_equal(result, expected):
            different.append(seed)
    assert not different
