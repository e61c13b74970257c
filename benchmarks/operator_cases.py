"""Graphs of one operator, each in a small and a large size, and in each type that it takes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

import quantref as qr
from quantref import QuantParams, ops
from quantref.graph import State
from quantref.ops.binary import Binary
from quantref.ops.builders.generic import builder_name
from quantref.ops.declaration import declared_operators
from quantref.ops.unary import Activate, Cast, Dequantize, Quantize, Unary
from tests.support.runtimes import random_inputs

IMAGES = {"small": (1, 9, 11, 20), "large": (1, 60, 80, 72)}
ROWS = {"small": (6, 50), "large": (900, 333)}
BOXES = {"small": (60, 3), "large": (1917, 90)}

CODES = ("int8", "uint8", "int16")
PLAIN_INTEGERS = ("plain int8", "plain uint8", "plain int16", "int32", "uint32", "int64")
TYPES = ("float32", *CODES, "float16", "float64", *PLAIN_INTEGERS, "bool")


@dataclass(frozen=True)
class Operands:
    """Makes the tensors of one case. `kind` is one of TYPES."""

    kind: str
    size: str

    @property
    def dtype(self):
        return self.kind.removeprefix("plain ")

    def quant(self, scale, zero_point):
        if self.kind not in CODES:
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
        return QuantParams(2**-15, 0, "int16") if self.kind == "int16" else self.quant(2**-8, -128)

    def weights(self, x, *shape):
        """Weights whose first axis is the outputs, and a bias."""
        rng = np.random.default_rng(0)
        if "float" not in self.kind and x.type.quant is None:
            return [ops.constant(rng.integers(0, 9, shape).astype(self.dtype))]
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


def function(name, o):
    return getattr(ops, name)(o.input(IMAGES[o.size], DOMAINS.get(name, "x")))


def function_of_two(name, o):
    names = ("positive", "digits") if name == "power" else ("x", "digits")
    return getattr(ops, name)(*(o.input(IMAGES[o.size], each) for each in names))


def convert(o):
    if o.result is None:
        raise qr.QuantrefError("only codes are quantized")
    return ops.quantize(ops.variable("x", IMAGES[o.size]), o.result)


def resize(o, method="linear"):
    _, height, width, channels = IMAGES[o.size]
    x = o.input((1, height * 2 // 5, width * 2 // 5, channels))
    return ops.resize2d(x, (height, width), method, "half_pixel", nearest="half_up")


def layer_norm(o):
    ones = np.ones(ROWS[o.size][1], o.dtype if "float" in o.kind else np.float32)
    return ops.layer_norm(o.rows, ones * 2, ones)


def gather(o):
    count = ROWS[o.size][0]
    return ops.gather(o.rows, np.random.default_rng(0).integers(0, count, count, np.int32))


def coordinates(o):
    rows, columns = ROWS[o.size]
    return np.random.default_rng(0).integers(0, (rows, columns), (rows * columns // 8, 2))


def columns(o):
    return np.random.default_rng(0).integers(0, ROWS[o.size][1], ROWS[o.size])


def scatter_nd(o):
    indices = coordinates(o)
    return ops.scatter_nd(o.rows, indices, o.input((len(indices),), "b"))


def scatter_rows(o):
    rows, length = ROWS[o.size]
    indices = np.random.default_rng(0).permutation(rows)[: rows // 2, None]
    return ops.scatter_nd(o.rows, indices, o.input((len(indices), length), "b"))


def scatter_elements(o):
    updates = o.input(ROWS[o.size], "b")
    return ops.scatter_elements(o.rows, columns(o), updates, reduction="add", axis=1)


def einsum(o):
    side = {"small": 12, "large": 150}[o.size]
    a, b = (o.input((side, 4, 48), name) for name in "xb")
    return ops.einsum(a, b, equation="ihd,jhd->hij")


def batch_norm(o):
    vectors = [o.input((o.channels,), name) for name in ("gamma", "beta", "mean", "positive")]
    return ops.batch_norm(o.image, *vectors, axis=3)[0]


def lstm(o, is_full=False, is_hybrid=False):
    if o.kind != "float32":
        raise qr.QuantrefError("test_tflite_layers.py has the integer LSTM")
    steps, units = {"small": (4, 12), "large": (50, 128)}[o.size]
    x, states = o.input((1, steps, units)), [o.input((1, units), name) for name in ("h", "c")]
    source = Operands("int8", o.size) if is_hybrid else o
    w, projection = (source.weights(source.rows, rows, units)[0] for rows in (4 * units, units))
    if is_hybrid:
        w, projection = (ops.constant(each.data, QuantParams(1e-3)) for each in (w, projection))
    peepholes, bias, offsets = (np.full(n * units, 0.5, np.float32) for n in (3, 4, 1))
    extras = (peepholes, bias, projection, offsets) * is_full
    flags = dict.fromkeys(("peephole", "layer_norm", "projection"), is_full)
    y, *updates = ops.lstm(x, *states, w, w, bias, *extras, **flags)
    return qr.Graph([x], [y], states=map(State, states, updates))


def dequantize_blocks(o):
    rows, length = ROWS[o.size]
    scales = np.ones((rows, -(-length // 32)), np.float32)
    return ops.dequantize_blocks(o.rows, scales, axis=1, block=32)


def select_boxes(o):
    count, classes = BOXES[o.size]
    boxes, scores = o.input((1, count, 4), "unit"), o.input((1, classes, count), "scores")
    return ops.select_boxes(boxes, scores, np.int64(20), np.float32(0.5), np.float32(2))


def detect_boxes(o, **options):
    count, classes = BOXES[o.size]
    anchors = np.random.default_rng(0).uniform(0.1, 0.6, (count, 4)).astype(np.float32)
    if quant := o.quant(1 / 256, -128):
        anchors = ops.constant(qr.quantize(anchors, quant), quant)
    operands = o.input((1, count, 4)), o.input((1, count, classes + 1), "scores"), anchors
    limits = {"max_detections": 10, "min_score": 2, "max_overlap": 0.6}
    return ops.detect_boxes(*operands, classes=classes, **limits, **options)


def resize_late(o):
    return ops.resize2d(
        o.image, ops.variable(f"{o.size} size", (2,), "int32"), "linear", "half_pixel"
    )


def select(o):
    a, b = o.image, o.input(IMAGES[o.size], "b")
    return ops.select(ops.variable("c", IMAGES[o.size], "bool"), a, b)


# An input's name says what it holds, so that no runtime is timed on NaN or an error.
RANGES = {"unit": (-1, 1), "positive": (1, 9), "digits": (1, 7), "near 1": (0.9, 1.1)}
RANGES |= {"small size": (10, 20), "large size": (70, 100)}
DOMAINS = dict.fromkeys(("asin", "acos", "atanh"), "unit")
DOMAINS |= dict.fromkeys(("acosh", "log", "log1p", "sqrt", "rsqrt"), "positive")

# By name: a function from Operands to the output or the graph. Elementwise ones are added below.
CASES = {
    "conv 3x3": convolution,
    "conv 3x3, stride 2": partial(convolution, strides=2),
    "conv 1x1": partial(convolution, kernel=1),
    "conv 5x5, 3 channels": partial(convolution, kernel=5, channels=3),
    "conv, dilated": partial(convolution, dilations=2),
    "conv, 4 groups": partial(convolution, groups=4),
    "conv, transposed": partial(convolution, strides=2, build=ops.conv_transpose2d),
    "depthwise 3x3": depthwise,
    "depthwise 5x5, stride 2": partial(depthwise, kernel=5, strides=2),
    "depthwise, multiplier 2": partial(depthwise, multiplier=2),
    "dense": dense,
    "matmul": matmul,
    "einsum": einsum,
    "LSTM": lstm,
    "LSTM, all options": partial(lstm, is_full=True),
    "LSTM, int8 weights": partial(lstm, is_hybrid=True),
    "add": partial(pair, ops.add),
    "multiply by channel": partial(pair, ops.multiply, by_channel=True),
    "prelu": partial(pair, ops.prelu, by_channel=True),
    "select": select,
    "relu6": lambda o: ops.relu6(o.image),
    "sigmoid": lambda o: ops.sigmoid(o.image, quant=o.probabilities),
    "quantize": convert,
    "dequantize": lambda o: ops.dequantize(o.image),
    "cast to float32": lambda o: ops.cast(o.image, "float32"),
    "cast to int32": lambda o: ops.cast(o.image, "int32"),
    "dynamic quantize": lambda o: ops.dynamic_quantize(o.image),
    "dequantize blocks": dequantize_blocks,
    "max pool 3x3": lambda o: ops.max_pool2d(o.image, 3, strides=2, padding="same"),
    "average pool 3x3": lambda o: ops.average_pool2d(o.image, 3, strides=1, padding="same"),
    "L2 pool 3x3": lambda o: ops.l2_pool2d(o.image, 3, strides=2, padding="same"),
    "mean of pixels": lambda o: ops.mean(o.image, (1, 2)),
    "mean of rows": lambda o: ops.mean(o.rows, (1,)),
    "maximum of rows": lambda o: ops.reduce_max(o.rows, (1,)),
    "sum of rows": lambda o: ops.sum(o.rows, (1,)),
    "sum of columns": lambda o: ops.sum(o.rows, (0,)),
    "product of rows": lambda o: ops.reduce_product(o.input(ROWS[o.size], "near 1"), (1,)),
    "product of columns": lambda o: ops.reduce_product(o.input(ROWS[o.size], "near 1"), (0,)),
    "any of rows": lambda o: ops.reduce_any(o.rows, (1,)),
    "argmax": lambda o: ops.argmax(o.image, 3),
    "softmax": lambda o: ops.softmax(o.rows, quant=o.probabilities),
    "softmax of channels": lambda o: ops.softmax(o.image, quant=o.probabilities),
    "log-softmax": lambda o: ops.log_softmax(o.rows, quant=o.quant(1 / 16, 127)),
    "layer norm": layer_norm,
    "batch norm": batch_norm,
    "local response norm": lambda o: ops.local_response_norm(o.image, size=5, beta=0.75),
    "L2 norm": lambda o: ops.l2_normalize(o.rows, quant=o.quant(1 / 128, 0)),
    "resize, bilinear": resize,
    "resize, nearest": partial(resize, method="nearest"),
    "resize, cubic": partial(resize, method="cubic"),
    "resize, size at run time": resize_late,
    "transpose": lambda o: ops.transpose(o.image, (0, 3, 1, 2)),
    "concatenate": lambda o: ops.concatenate([o.image, o.input(IMAGES[o.size], "b")], 3),
    "pad": lambda o: ops.pad(o.image, ((0, 0), (1, 2), (2, 1), (0, 0))),
    "slice": lambda o: ops.slice(o.image, (1, 2), (None, -3), (2, 1), (2, 3)),
    "depth to space": lambda o: ops.depth_to_space(o.image, 2),
    "gather": gather,
    "gather by coordinates": lambda o: ops.gather_nd(o.rows, coordinates(o)),
    "gather elements": lambda o: ops.gather_elements(o.rows, columns(o), axis=1),
    "scatter by coordinates": scatter_nd,
    "scatter rows": scatter_rows,
    "scatter elements, adding": scatter_elements,
    "top 5": lambda o: ops.top_k(o.rows, 5, dtype="int32"),
    "cumulative sum": lambda o: ops.cumsum(o.rows, 1),
    "nonzero": lambda o: ops.nonzero(o.rows),
    "select boxes": select_boxes,
    "detect boxes": detect_boxes,
    "detect boxes by class": partial(detect_boxes, per_class=100),
}
for _, op in sorted(declared_operators().items()):
    if issubclass(op, Unary | Binary) and op not in (Activate, Cast, Dequantize, Quantize):
        build = function if issubclass(op, Unary) else function_of_two
        CASES.setdefault(builder_name(op), partial(build, builder_name(op)))


def graph_of(name, kind, size):
    result = CASES[name](Operands(kind, size))
    if isinstance(result, qr.Graph):
        return result
    outputs = list(result) if isinstance(result, tuple) else [result]
    inputs, waiting = {}, outputs[:1]
    for value in waiting:
        if value.producer is not None:
            waiting += value.producer.inputs
        elif value.data is None:
            inputs[value] = None
    return qr.Graph(list(inputs), outputs)


def feeds_of(graph):
    feeds, rng = random_inputs(graph), np.random.default_rng(0)
    for value in graph.inputs:
        kind = value.type
        if value.name in RANGES and kind.dtype != bool:
            real = rng.uniform(*RANGES[value.name], kind.dims)
        elif value.name == "scores":
            real = rng.standard_normal(kind.dims)
        else:
            continue
        feeds[value.name] = qr.quantize(real, kind.quant) if kind.quant else real.astype(kind.dtype)
    return feeds
