"""Graphs of one operator, each in a small and a large size, in float32 and in 8 bits."""

from dataclasses import dataclass
from functools import partial

import numpy as np

import quantref as qr
from quantref import QuantParams, ops

IMAGES = {"small": (1, 9, 11, 20), "large": (1, 60, 80, 72)}
ROWS = {"small": (6, 50), "large": (900, 333)}


@dataclass(frozen=True)
class Operands:
    """Makes the tensors of one case. `dtype` is float32, float16, int8, uint8 or int16."""

    dtype: str
    size: str

    def quant(self, scale, zero_point):
        if "float" in self.dtype:
            return None
        if self.dtype == "int16":
            return QuantParams(scale / 256, 0, "int16")
        return QuantParams(scale, zero_point + 128 * (self.dtype == "uint8"), self.dtype)

    def input(self, shape, name="x", scale=0.043):
        return ops.variable(name, shape, self.dtype, self.quant(scale, -3))

    @property
    def image(self):
        return self.input(IMAGES[self.size])

    @property
    def rows(self):
        return self.input(ROWS[self.size])

    @property
    def channels(self):
        return IMAGES[self.size][3]

    @property
    def result(self):
        return self.quant(0.117, 5)

    @property
    def probabilities(self):
        return QuantParams(2**-15, 0, "int16") if self.dtype == "int16" else self.quant(2**-8, -128)

    def weights(self, x, *shape):
        """Weights whose first axis is the outputs, and a bias."""
        rng = np.random.default_rng(0)
        if x.type.quant is None:
            real = (rng.normal(0, 0.05, each).astype(self.dtype) for each in (shape, shape[0]))
            return [ops.constant(array) for array in real]
        scales = rng.uniform(1e-3, 2e-3, shape[0]).astype(np.float32)
        wide = "int64" if self.dtype == "int16" else "int32"
        return [
            ops.constant(rng.integers(-127, 128, shape, np.int8), QuantParams(scales, axis=0)),
            ops.constant(
                rng.integers(-999, 999, shape[0], wide),
                QuantParams(scales * x.type.quant.scale, 0, wide, axis=0),
            ),
        ]


def convolution(o, kernel=3, channels=None, outputs=None, groups=1, build=ops.conv2d, **options):
    channels = channels or o.channels
    x = o.input((*IMAGES[o.size][:3], channels))
    weights = o.weights(x, outputs or o.channels, kernel, kernel, channels // groups)
    return build(x, *weights, groups=groups, padding="same", quant=o.result, **options)


def depthwise(o, multiplier=1, **options):
    return convolution(o, groups=o.channels, outputs=multiplier * o.channels, **options)


def dense(o):
    x = o.rows
    return ops.dense(x, *o.weights(x, x.type.dims[1], x.type.dims[1]), quant=o.result)


def matmul(o):
    side = {"small": 12, "large": 150}[o.size]
    a, b = o.input((4, side, 48)), o.input((4, 48, side), "b")
    return ops.matmul(a, b, quant=o.quant(2.1, 5))


def pair(build, o, by_channel=False):
    other = o.input((o.channels,) if by_channel else IMAGES[o.size], "b", 0.071)
    return build(o.image, other, quant=o.result)


def convert(o):
    return ops.quantize(ops.variable("x", IMAGES[o.size]), o.result)


def resize(o, method="linear"):
    _, height, width, channels = IMAGES[o.size]
    x = o.input((1, height * 2 // 5, width * 2 // 5, channels))
    return ops.resize2d(x, (height, width), method, "half_pixel", nearest="half_up")


def layer_norm(o):
    ones = np.ones(ROWS[o.size][1], np.float32)
    return ops.layer_norm(o.rows, ones * 2, ones)


def gather(o):
    count = ROWS[o.size][0]
    return ops.gather(o.rows, np.random.default_rng(0).integers(0, count, count, np.int32))


def gather_nd(o):
    rows, columns = ROWS[o.size]
    indices = np.random.default_rng(0).integers(0, (rows, columns), (rows * columns // 8, 2))
    return ops.gather_nd(o.rows, indices)


def select(o):
    a, b = o.image, o.input(IMAGES[o.size], "b")
    return ops.select(ops.variable("c", IMAGES[o.size], "bool"), a, b)


BOTH, FLOAT = ("float32", "int8"), ("float32",)
ALL = (*BOTH, "int16")
# By name: the dtypes, and a function from Operands to the output.
CASES = {
    "conv 3x3": (ALL, convolution),
    "conv 3x3, stride 2": (BOTH, partial(convolution, strides=2)),
    "conv 1x1": (BOTH, partial(convolution, kernel=1)),
    "conv 5x5, 3 channels": (BOTH, partial(convolution, kernel=5, channels=3)),
    "conv, dilated": (BOTH, partial(convolution, dilations=2)),
    "conv, 4 groups": (BOTH, partial(convolution, groups=4)),
    "conv, transposed": (BOTH, partial(convolution, strides=2, build=ops.conv_transpose2d)),
    "depthwise 3x3": (ALL, depthwise),
    "depthwise 5x5, stride 2": (BOTH, partial(depthwise, kernel=5, strides=2)),
    "depthwise, multiplier 2": (BOTH, partial(depthwise, multiplier=2)),
    "dense": (BOTH, dense),
    "matmul": (BOTH, matmul),
    "add": (ALL, partial(pair, ops.add)),
    "multiply by channel": (ALL, partial(pair, ops.multiply, by_channel=True)),
    "divide": (FLOAT, partial(pair, ops.divide)),
    "prelu": (BOTH, partial(pair, ops.prelu, by_channel=True)),
    "select": (FLOAT, select),
    "relu6": (BOTH, lambda o: ops.relu6(o.image)),
    "hard-swish": (BOTH, lambda o: ops.hard_swish(o.image)),
    "sigmoid": (BOTH, lambda o: ops.sigmoid(o.image, quant=o.probabilities)),
    "tanh": (FLOAT, lambda o: ops.tanh(o.image)),
    "gelu": (ALL, lambda o: ops.gelu(o.image)),
    "exp": (FLOAT, lambda o: ops.exp(o.image)),
    "log": (FLOAT, lambda o: ops.log(o.image)),
    "sin": (FLOAT, lambda o: ops.sin(o.image)),
    "quantize": (("int8", "int16"), convert),
    "dequantize": (("int8", "int16"), lambda o: ops.dequantize(o.image)),
    "cast to float32": (("float16",), lambda o: ops.cast(o.image, "float32")),
    "max pool 3x3": (ALL, lambda o: ops.max_pool2d(o.image, 3, strides=2, padding="same")),
    "average pool 3x3": (ALL, lambda o: ops.average_pool2d(o.image, 3, strides=1, padding="same")),
    "mean of pixels": (ALL, lambda o: ops.mean(o.image, (1, 2))),
    "mean of rows": (BOTH, lambda o: ops.mean(o.rows, (1,))),
    "maximum of rows": (BOTH, lambda o: ops.reduce_max(o.rows, (1,))),
    "argmax": (BOTH, lambda o: ops.argmax(o.image, 3)),
    "softmax": (ALL, lambda o: ops.softmax(o.rows, quant=o.probabilities)),
    "softmax of channels": (BOTH, lambda o: ops.softmax(o.image, quant=o.probabilities)),
    "log-softmax": (BOTH, lambda o: ops.log_softmax(o.rows, quant=o.quant(1 / 16, 127))),
    "layer norm": (FLOAT, layer_norm),
    "L2 norm": (BOTH, lambda o: ops.l2_normalize(o.rows, quant=o.quant(1 / 128, 0))),
    "resize, bilinear": ((*ALL, "uint8"), resize),
    "resize, nearest": (BOTH, partial(resize, method="nearest")),
    "transpose": (BOTH, lambda o: ops.transpose(o.image, (0, 3, 1, 2))),
    "concatenate": (BOTH, lambda o: ops.concatenate([o.image, o.input(IMAGES[o.size], "b")], 3)),
    "pad": (BOTH, lambda o: ops.pad(o.image, ((0, 0), (1, 2), (2, 1), (0, 0)))),
    "slice": (BOTH, lambda o: ops.slice(o.image, (1, 2), (None, -3), (2, 1), (2, 3))),
    "depth to space": (BOTH, lambda o: ops.depth_to_space(o.image, 2)),
    "gather": (BOTH, gather),
    "gather by coordinates": (FLOAT, gather_nd),
    "top 5": (FLOAT, lambda o: ops.top_k(o.rows, 5, dtype="int32")),
    "cumulative sum": (FLOAT, lambda o: ops.cumsum(o.rows, 1)),
}


def graph_of(name, dtype, size):
    result = CASES[name][1](Operands(dtype, size))
    outputs = list(result) if isinstance(result, tuple) else [result]
    inputs, waiting = {}, outputs[:1]
    for value in waiting:
        if value.producer is not None:
            waiting += value.producer.inputs
        elif value.data is None:
            inputs[value] = None
    return qr.Graph(list(inputs), outputs)
