"""NNAPI's operator examples, restated with `qr.ops`."""

import gzip
import json
import math
from functools import partial

import numpy as np

import quantref as qr
from quantref import ops

DTYPES = {
    "BOOL8": "bool",
    "QUANT8_ASYMM": "uint8",
    "QUANT8_ASYMM_SIGNED": "int8",
    "QUANT8_SYMM": "int8",
    "QUANT8_SYMM_PER_CHANNEL": "int8",
    "QUANT16_ASYMM": "uint16",
    "QUANT16_SYMM": "int16",
}
ACTIVATIONS = [None, "relu", "relu1", "relu6"]
SCHEMES = {1: "same", 2: "valid"}


def read_examples(path):
    with gzip.open(path, "rt") as lines:
        return [json.loads(line) for line in lines]


class Operand:
    """`value` is the operand as a tensor of the graph, and `data` as an attribute."""

    def __init__(self, index, record):
        kind = record["type"].removeprefix("TENSOR_")
        self.dtype = np.dtype(DTYPES.get(kind, kind.lower()))
        self.shape = tuple(record["shape"])
        self.array = np.array(record.get("data", []), self.dtype)
        if "data" in record:
            self.array = self.array.reshape(self.shape)
        self.data = self.array.tolist()
        self.quant = None
        if "channel_scales" in record:
            self.quant = qr.QuantParams(record["channel_scales"], axis=record["channel_dim"])
        elif kind.startswith("QUANT"):
            self.quant = qr.QuantParams(record["scale"], record["zero_point"], self.dtype)
        if record["role"] == "input":
            self.value = ops.variable(f"input{index}", self.shape, self.dtype, self.quant)
        elif record["role"] == "constant":
            self.value = ops.constant(self.array, self.quant)


def build(example):
    """The example's feeds, and for each output its value and the operand that it should equal."""
    operands = [Operand(*pair) for pair in enumerate(example["operands"])]
    for operation in example["operations"]:
        outputs = [operands[index] for index in operation["outputs"]]
        results = OPERATORS[operation["op"]](
            outputs[0], *(operands[i] for i in operation["inputs"])
        )
        results = results if isinstance(results, tuple) else (results,)
        for output, value in zip(outputs, results, strict=True):
            # NNAPI's tensors have at least one axis.
            is_lone = output.shape == (1,) and value.type.rank == 0
            output.value = ops.reshape(value, [1]) if is_lone else value
    feeds = {operands[index].value: operands[index].array for index in example["inputs"]}
    return feeds, [operands[index] for index in example["outputs"]]


def plain(builder, tensors=1, **fixed):
    """An operator whose leading inputs are tensors, and whose others are attributes in order."""

    def translate(y, *inputs):
        values = [each.value for each in inputs[:tensors]]
        return builder(*values, *(each.data for each in inputs[tensors:]), quant=y.quant, **fixed)

    return translate


def arithmetic(builder):
    return lambda y, a, b, act: builder(a.value, b.value, ACTIVATIONS[act.data], quant=y.quant)


def divide(y, a, b, act):
    if y.dtype == np.int32 and not act.data:
        return ops.floor_divide(a.value, b.value)
    return arithmetic(ops.divide)(y, a, b, act)


def layout_of(flags):
    return "NCHW" if flags and flags[0] else "NHWC"


def window_options(settings, own_count):
    """Padding, strides, activation, layout and dilation; and the operator's own settings."""
    numbers = [each.data for each in settings]
    before_layout = next((i for i, n in enumerate(numbers) if isinstance(n, bool)), len(numbers))
    if before_layout == own_count + 4:
        padding, numbers = SCHEMES[numbers[0]], numbers[1:]
    else:
        padding, numbers = (numbers[2:4], numbers[0:2]), numbers[4:]
    own, (act, *optional) = numbers[2 : 2 + own_count], numbers[2 + own_count :]
    options = {
        "padding": padding,
        "strides": numbers[1::-1],
        "activation": ACTIVATIONS[act],
        "layout": layout_of(optional),
        "dilations": optional[:0:-1] or 1,
    }
    return options, own


def convolve(builder, y, x, weights, bias, options):
    if options["layout"] == "NCHW":
        weights = ops.transpose(weights, (0, 3, 1, 2))
    return builder(x.value, weights, bias.value, quant=y.quant, **options)


def conv(y, x, w, bias, *settings):
    return convolve(ops.conv2d, y, x, w.value, bias, window_options(settings, 0)[0])


def depthwise_conv(y, x, w, bias, *settings):
    weights = ops.transpose(w.value, (3, 1, 2, 0))
    return convolve(ops.depthwise_conv2d, y, x, weights, bias, window_options(settings, 1)[0])


def grouped_conv(y, x, w, bias, *settings):
    options, [groups] = window_options(settings, 1)
    return convolve(ops.conv2d, y, x, w.value, bias, options | {"groups": groups})


def transpose_conv(y, x, w, bias, *settings):
    has_shape = settings[0].shape == (4,)
    options, _ = window_options(settings[has_shape:], 0)
    if has_shape:
        shape = settings[0].data
        options["size"] = shape[2:] if options["layout"] == "NCHW" else shape[1:3]
    return convolve(ops.conv_transpose2d, y, x, w.value, bias, options)


def fully_connected(y, x, w, bias, act):
    rows = ops.reshape(x.value, (-1, w.shape[1]))
    return ops.dense(rows, w.value, bias.value, activation=ACTIVATIONS[act.data], quant=y.quant)


def pool(builder, y, x, *settings):
    options, size = window_options(settings, 2)
    return builder(x.value, size[::-1], quant=y.quant, **options)


def softmax(builder, y, x, beta, axis=None):
    return builder(x.value, axis.data if axis else -1, beta.data, quant=y.quant)


def local_response_norm(y, x, radius, *settings):
    return ops.local_response_norm(x.value, 2 * radius.data + 1, *(each.data for each in settings))


def instance_norm(y, x, gamma, beta, epsilon, nchw):
    axes = (2, 3) if nchw.data else (1, 2)
    return ops.layer_norm(x.value, gamma.data, beta.data, axes=axes, epsilon=epsilon.data)


def cast(y, x):
    codes = ops.cast(ops.reinterpret(x.value) if x.quant else x.value, "float32")
    if y.quant is None:
        return ops.cast(codes, y.dtype)
    limits = np.iinfo(y.dtype)
    stored = ops.cast(ops.clip(codes, limits.min, limits.max), y.dtype)
    return ops.reinterpret(stored, quant=y.quant)


def resize(method, y, x, width, height, *flags):
    nchw, align_corners, half_pixel = [each.data for each in flags] + [False] * (3 - len(flags))
    size = (height.data, width.data)
    if width.dtype.kind == "f":
        lengths = x.shape[2:] if nchw else x.shape[1:3]
        size = [math.floor(np.float32(n) * f) for n, f in zip(lengths, size, strict=True)]
    centered = "half_pixel" if method == "linear" else "tf_half_pixel_for_nn"
    coordinates = "align_corners" if align_corners else centered if half_pixel else "asymmetric"
    nearest = "half_up" if align_corners else "floor"
    options = {"nearest": nearest} if method == "nearest" else {}
    layout = layout_of([nchw])
    return ops.resize2d(x.value, size, method, coordinates, layout=layout, quant=y.quant, **options)


def blocks(builder, count, **fixed):
    def translate(y, x, *settings):
        numbers = [each.data for each in settings]
        return builder(x.value, *numbers[:count], layout=layout_of(numbers[count:]), **fixed)

    return translate


def channel_shuffle(y, x, groups, axis):
    place = axis.data % len(x.shape)
    rows = ops.reshape(
        x.value, (math.prod(x.shape[:place]), groups.data, x.shape[place] // groups.data, -1)
    )
    return ops.reshape(ops.transpose(rows, (0, 2, 1, 3)), x.shape)


def concatenation(y, *inputs):
    return ops.concatenate([each.value for each in inputs[:-1]], inputs[-1].data, quant=y.quant)


def pad_v2(y, x, pads, fill):
    return ops.pad(x.value, pads.data, qr.dequantize(fill.data, x.quant) if x.quant else fill.data)


def sized_slice(y, x, begin, size):
    stops = [None if n == -1 else i + n for i, n in zip(begin.data, size.data, strict=True)]
    return ops.slice(x.value, begin.data, stops)


def strided_slice(y, x, begin, end, strides, begin_mask, end_mask, shrink_mask):
    starts = [None if begin_mask.data >> i & 1 else n for i, n in enumerate(begin.data)]
    stops = [None if end_mask.data >> i & 1 else n for i, n in enumerate(end.data)]
    dropped = [i for i in range(len(starts)) if shrink_mask.data >> i & 1]
    return ops.squeeze(ops.slice(x.value, starts, stops, strides.data), dropped)


def rank(y, x):
    return ops.reshape(ops.shape_of(ops.shape_of(x.value), "int32"), [])


def fill(y, shape, value):
    return ops.broadcast_to(ops.cast(value.value, y.dtype), shape.data)


SAME_NAME = "abs exp floor log rsqrt sin sqrt logical_not relu relu1 relu6 hard_swish tanh elu"
SAME_NAME += " reduce_max reduce_min reduce_all reduce_any mean pad reshape expand_dims tile"
BINARY = "maximum minimum equal not_equal less less_equal greater greater_equal prelu"
BINARY += " logical_and logical_or"

OPERATORS = {
    **{name.upper(): plain(getattr(ops, name)) for name in SAME_NAME.split()},
    **{name.upper(): plain(getattr(ops, name), 2) for name in BINARY.split()},
    "ADD": arithmetic(ops.add),
    "ARGMAX": plain(ops.argmax, dtype="int32"),
    "ARGMIN": plain(ops.argmin, dtype="int32"),
    "AVERAGE_POOL_2D": partial(pool, ops.average_pool2d),
    "BATCH_TO_SPACE_ND": blocks(ops.batch_to_space, 1, crops=((0, 0), (0, 0))),
    "CAST": cast,
    "CHANNEL_SHUFFLE": channel_shuffle,
    "CONCATENATION": concatenation,
    "CONV_2D": conv,
    "DEPTHWISE_CONV_2D": depthwise_conv,
    "DEPTH_TO_SPACE": blocks(ops.depth_to_space, 1),
    "DEQUANTIZE": lambda y, x: ops.dequantize(x.value, y.dtype),
    "DIV": divide,
    "EMBEDDING_LOOKUP": lambda y, indices, table: ops.gather(table.value, indices.value),
    "FILL": fill,
    "FULLY_CONNECTED": fully_connected,
    "GATHER": lambda y, x, axis, indices: ops.gather(x.value, indices.value, axis.data),
    "GROUPED_CONV_2D": grouped_conv,
    "INSTANCE_NORMALIZATION": instance_norm,
    "L2_NORMALIZATION": plain(ops.l2_normalize),
    "L2_POOL_2D": partial(pool, ops.l2_pool2d),
    "LOCAL_RESPONSE_NORMALIZATION": local_response_norm,
    "LOGISTIC": plain(ops.sigmoid),
    "LOG_SOFTMAX": partial(softmax, ops.log_softmax),
    "MAX_POOL_2D": partial(pool, ops.max_pool2d),
    "MUL": arithmetic(ops.multiply),
    "NEG": plain(ops.negate),
    "PAD_V2": pad_v2,
    "POW": plain(ops.power, 2),
    "QUANTIZE": plain(ops.quantize),
    "RANK": rank,
    "REDUCE_PROD": plain(ops.reduce_product),
    "REDUCE_SUM": plain(ops.sum),
    "RESIZE_BILINEAR": partial(resize, "linear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(resize, "nearest"),
    "SELECT": plain(ops.select, 3),
    "SLICE": sized_slice,
    "SOFTMAX": partial(softmax, ops.softmax),
    "SPACE_TO_BATCH_ND": blocks(ops.space_to_batch, 2),
    "SPACE_TO_DEPTH": blocks(ops.space_to_depth, 1),
    "SPLIT": lambda y, x, axis, count: ops.split(x.value, count.data, axis.data),
    "SQUEEZE": lambda y, x, axes: ops.squeeze(x.value, axes.data or None),
    "STRIDED_SLICE": strided_slice,
    "SUB": arithmetic(ops.subtract),
    "TOPK_V2": plain(ops.top_k, dtype="int32"),
    "TRANSPOSE": lambda y, x, perm: ops.transpose(
        x.value, perm.data or [*range(len(x.shape))][::-1]
    ),
    "TRANSPOSE_CONV_2D": transpose_conv,
}
