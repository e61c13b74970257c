"""A worked example of every operator. A new operator needs one entry here.

Expected values are worked out from the operator's meaning, or come from Python's `math`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import quantref as qr
from quantref import ops
from quantref.ops.movement import Tile

EXAMPLES = {}


@dataclass(frozen=True)
class Example:
    """`build(*operands)` gives `results`. The operands become inputs of a graph."""

    build: Callable
    operands: tuple
    results: tuple


def array(data):
    """Python's numbers as float32 and int32."""
    if isinstance(data, np.ndarray | np.generic):
        return np.asarray(data)
    made = np.array(data)
    return made.astype({"f": "float32", "i": "int32", "b": "bool"}[made.dtype.kind])


def example(builder, operands, results, **attributes):
    """`builder` is a name in `qr.ops`, or a function. A tuple of results is several outputs."""
    function = getattr(ops, builder) if isinstance(builder, str) else builder
    operands = tuple(map(array, operands))
    results = tuple(map(array, results if isinstance(results, tuple) else (results,)))

    def build(*values):
        outputs = function(*values, **attributes)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    inputs = [ops.variable("", each.shape, each.dtype) for each in operands]
    name = build(*inputs)[0].producer.op.name
    EXAMPLES.setdefault(name, []).append(Example(build, operands, results))


def pointwise(builder, function, points=(-2.5, -0.75, 0.0, 0.5, 1.5, 4.0), **attributes):
    example(builder, [list(points)], [float(function(x)) for x in points], **attributes)


def image(rows):
    """One image with one channel."""
    return array(rows)[None, :, :, None]


def longs(data):
    return np.array(data, "int64")


# Functions of one operand.

for name in [
    "exp",
    "expm1",
    "erf",
    "sin",
    "cos",
    "tan",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "floor",
    "ceil",
]:
    pointwise(name, getattr(math, name))
for name in ["log", "log1p", "sqrt", "acosh"]:
    pointwise(name, getattr(math, name), (1.0, 1.5, 4.0))
for name in ["asin", "acos", "atanh"]:
    pointwise(name, getattr(math, name), (-0.75, 0.0, 0.5))
pointwise("abs", abs)
pointwise("negate", lambda x: -x)
pointwise("sign", lambda x: (x > 0) - (x < 0))
pointwise("square", lambda x: x * x)
pointwise("round", round)
pointwise("reciprocal", lambda x: 1 / x, (-4.0, 0.5))
pointwise("rsqrt", lambda x: x**-0.5, (0.25, 2.0))
pointwise("sigmoid", lambda x: (1 + math.tanh(x / 2)) / 2)
pointwise("silu", lambda x: x * (1 + math.tanh(x / 2)) / 2)
pointwise("gelu", lambda x: x * math.erfc(-x / 2**0.5) / 2)
pointwise("softplus", lambda x: math.log1p(math.exp(x)))
pointwise("elu", lambda x: x if x > 0 else 2 * math.expm1(x), alpha=2.0)
pointwise("relu6", lambda x: sorted([0, x, 6])[1], (-1.0, 3.0, 7.0))
pointwise("leaky_relu", lambda x: max(x, x / 4), slope=0.25)
example("gelu", [[-1.0, 1.0]], [-0.158808, 0.841192], approximate=True)
example("hard_sigmoid", [[-4.0, 0.0, 1.5, 4.0]], [0, 0.5, 0.75, 1])
example("hard_swish", [[-4.0, -1.5, 1.5, 4.0]], [0, -0.375, 1.125, 4])
example("is_nan", [[math.nan, math.inf, 1]], [True, False, False])
example("is_inf", [[math.nan, -math.inf, 1]], [False, True, False])
example("logical_not", [[True, False]], [False, True])
example("bitwise_not", [[0, 5]], [-1, -6])
example("cast", [[-1.9, 2.9, 300.0]], np.array([-1, 2, 44], "int8"), dtype="int8")

# Functions of two.

SIGNS = [[7, -7, 7, -7], [2, 2, -2, -2]]
example("add", [[[1.0], [-5.0]], [1.0, 2.0]], [[2.0, 3], [0, 0]], activation="relu")
example("subtract", [[1.0, 5.0], 3.0], [-2.0, 2])
example("multiply", [[1.0, -2.0], [3.0, 0.5]], [3.0, -1])
example("divide", [[1.0, -3.0], [4.0, 2.0]], [0.25, -1.5])
example("divide", SIGNS, [3, -3, -3, 3])
example("floor_divide", SIGNS, [3, -4, -4, 3])
example("floor_mod", SIGNS, [1, 1, -1, -1])
example("mod", SIGNS, [1, -1, 1, -1])
example("maximum", SIGNS, [7, 2, 7, -2])
example("minimum", SIGNS, [2, -7, -2, -7])
example("squared_difference", SIGNS, [25, 81, 81, 25])
example("prelu", SIGNS, [7, -14, 7, 14])
example("power", [[4.0, 2.0], [0.5, -2.0]], [2, 0.25])
example("atan2", [[1.0, -1.0], [-1.0, 0.0]], [0.75 * math.pi, -0.5 * math.pi])
example("bitwise_and", [12, 10], 8)
example("bitwise_or", [12, 10], 14)
example("bitwise_xor", [12, 10], 6)
example("shift_left", [[3, -3], 2], [12, -12])
example("shift_right", [[13, -13], 2], [3, -4])

TRUTHS = [[False, False, True, True], [False, True, False, True]]
example("logical_and", TRUTHS, [False, False, False, True])
example("logical_or", TRUTHS, [False, True, True, True])
example("logical_xor", TRUTHS, [False, True, True, False])

AROUND_TWO = [[1.0, 2.0, 3.0], 2.0]
example("equal", AROUND_TWO, [False, True, False])
example("not_equal", AROUND_TWO, [True, False, True])
example("less", AROUND_TWO, [True, False, False])
example("less_equal", AROUND_TWO, [True, True, False])
example("greater", AROUND_TWO, [False, False, True])
example("greater_equal", AROUND_TWO, [False, True, True])

# Moving elements.

TABLE = [[1, 2, 3], [4, 5, 6]]
example("identity", [TABLE], TABLE)
example("dropout", [TABLE], TABLE)
example("reshape", [TABLE], [[1, 2], [3, 4], [5, 6]], shape=(-1, 2))
example("expand_dims", [TABLE], [TABLE], axis=0)
example("squeeze", [[TABLE]], TABLE, axes=0)
example("flatten", [[TABLE]], [[1, 2, 3, 4, 5, 6]])
example("transpose", [TABLE], [[1, 4], [2, 5], [3, 6]], perm=(1, 0))
example(lambda *x: ops.concatenate(x, 1), [TABLE, [[7], [8]]], [[1, 2, 3, 7], [4, 5, 6, 8]])
example("split", [TABLE], ([[1], [4]], [[2, 3], [5, 6]]), sizes=(1, -1), axis=1)
example("tile", [[1, 2]], [1, 2, 1, 2], repeats=2)
example("broadcast_to", [[[1], [2]]], [[1, 1, 1], [2, 2, 2]], shape=(2, 3))
example("slice", [TABLE], [[6, 4]], starts=(1, None), stops=(9, None), steps=(1, -2))
example("pad", [[1, 2, 3]], [9, 9, 1, 2], pads=[(2, -1)], value=9)
example("pad", [[1, 2, 3]], [3, 2, 1, 2, 3, 2], pads=[(2, 1)], mode="reflect")
example("pad", [[1, 2, 3]], [2, 1, 1, 2, 3, 3], pads=[(2, 1)], mode="symmetric")
example("gather", [TABLE, [-1, 0]], [[3, 1], [6, 4]], axis=1)
example("gather", [TABLE, [[2], [0]]], [[3], [4]], axis=1, batch_dims=1)
example("gather_elements", [TABLE, [[1, 0, 1]]], [[4, 2, 6]])
example("gather_nd", [TABLE, [[1, 2], [0, 1]]], [6, 2])
example("scatter_elements", [TABLE, [[1, 0]], [[8, 9]]], [[1, 9, 3], [8, 5, 6]])
example("scatter_nd", [[1, 2, 3], [[2], [2]], [4, 5]], [1, 2, 12], reduction="add")
example("select", [[True, False, True], TABLE, 0], [[1, 0, 3], [4, 0, 6]])

CHANNELS, PIXELS = [[[[1, 2, 3, 4, 5, 6, 7, 8]]]], [[[[1, 2], [3, 4]], [[5, 6], [7, 8]]]]
BATCHES = np.reshape([0, 1, 2, 0], (2, 1, 2, 1)).astype("int32")
example("depth_to_space", [CHANNELS], PIXELS, block=2)
example("depth_to_space", [CHANNELS], [[[[1, 5], [2, 6]], [[3, 7], [4, 8]]]], block=2, order="crd")
example("space_to_depth", [PIXELS], CHANNELS, block=2)
example("space_to_batch", [image([[2, 1]])], BATCHES, block=(1, 2), pads=[(0, 0), (1, 1)])
example("batch_to_space", [BATCHES], image([[2, 1]]), block=(1, 2), crops=[(0, 0), (1, 1)])

# Reductions and normalization.

example("sum", [TABLE], [6, 15], axis=1)
example("mean", [[[1.0, 2.0], [3.0, 5.0]]], [[2, 3.5]], axes=0, keep_dims=True)
example("reduce_product", [TABLE], [4, 10, 18], axes=0)
example("reduce_max", [TABLE], 6, axes=(0, 1))
example("reduce_min", [TABLE], [1, 4], axes=-1)
example("reduce_all", [TRUTHS], [False, False, False, True], axes=0)
example("reduce_any", [TRUTHS], [False, True, True, True], axes=0)
example("argmax", [[1, 3, 3, 0]], longs(1))
example("argmin", [[0, 3, 0, 1]], longs(2), last=True)
example("top_k", [[1, 3, 0, 3]], ([3, 3, 1], longs([1, 3, 0])), k=3)
example("cumsum", [[1, 2, 3]], [5, 3, 0], exclusive=True, reverse=True)
example("softmax", [[0, math.log(3) / 2]], [0.25, 0.75], beta=2.0)
example("log_softmax", [[0, math.log(3)]], [math.log(0.25), math.log(0.75)])
example("l2_normalize", [[[3.0, -4.0], [0, 0]]], [[0.6, -0.8], [0, 0]])
example("local_response_norm", [[2.0, 2.0, 4.0]], [2 / 3, 2 / 5, 4 / 21**0.5], size=3)
example("layer_norm", [[1.0, 7.0], [5.0, 10.0], 1.0], [-2.0, 7], epsilon=16.0)
example("layer_norm", [[1.0, 7.0]], [0.2, 1.4], epsilon=0.0, center=False)
example("batch_norm", [[[5.0]], [3.0], [1.0], [1.0], [3.0]], ([[7.0]], [1.0], [3.0]), epsilon=1.0)

# Products and windows.

GRID, KERNEL = image([[1.0, 2, 3], [4, 5, 6]]), image([[1.0, 2], [0, -1]])
example("conv2d", [GRID, KERNEL, [0.5]], image([[0.5, 2.5]]))
example("conv_transpose2d", [image([[1.0, 2]]), KERNEL], image([[1.0, 4, 4], [0, -1, -2]]))
example("dense", [[1, 0, -1], TABLE, [1, 2]], [-1, 0])
example("matmul", [TABLE, TABLE], [[14, 32], [32, 77]], transpose_b=True)
example("einsum", [TABLE, [1, 0, 2]], [7, 16], equation="ij,j->i")
example("max_pool2d", [GRID], image([[5.0, 6]]), size=2, padding="same")
example("average_pool2d", [GRID], image([[3, 4.5]]), size=2, padding="same")
example("average_pool2d", [GRID], image([[3, 2.25]]), size=2, padding="same", count_padding=True)
example("l2_pool2d", [image([[1.0, 7]])], image([[5.0]]), size=(1, 2))
example("resize2d", [image([[0.0, 4]])], image([[0.0, 1, 3, 4]]), size=(1, 4))
example(
    "bitserial_dense",
    [[[3, 1, 2, 0, 0, 0, 0, 7]], [[1, 0, 1, 1, 1, 1, 1, 3]]],
    np.array([[3 - 1 + 2 + 3]], "int16"),
    data_bits=2,
    pack_dtype="uint8",
)

# With zero weights, the biases set the gates: here 1/2, 3/4, tanh(1) and 1/4.
CELL = 0.75 * 2 + 0.5 * math.tanh(1)
HIDDEN = [[0.25 * math.tanh(CELL)]]
example(
    "lstm",
    [[[[1.0]]], [[0.0]], [[2.0]], [[0.0]] * 4, [[0.0]] * 4, [0, math.log(3), 1, -math.log(3)]],
    ([HIDDEN], HIDDEN, [[CELL]]),
)

# Between real values and codes.

HALVES, CODES = qr.QuantParams(0.5, 10, "uint8"), np.array([0, 13, 255], "uint8")
example("quantize", [[-9, 1.4, 200]], CODES, quant=HALVES)
example("reinterpret", [CODES], CODES, quant=HALVES)
example(lambda x: ops.dequantize(ops.reinterpret(x, quant=HALVES)), [CODES], [-5, 1.5, 122.5])
example("dynamic_quantize", [[-5, 1.4, 122.5]], (CODES, 0.5, np.uint8(10)))
example("quantize_rows", [[[-63.5, 1.4]]], (np.array([[-127, 3]], "int8"), [[0.5]], [[0]]))
example("dequantize_blocks", [[1, 2, 3], [0.5, -2]], [0.5, 1, -6], axis=0, block=2)

# Shapes that depend on values.

example("shape_of", [TABLE], longs([2, 3]))
example("range", [], longs([5, 3, 1]), start=5, stop=0, step=-2)
example("nonzero", [[[0, 2], [3, 0]]], longs([[0, 1], [1, 0]]))
example(
    lambda *x: ops.late(*x, op=Tile((1,)), fields=["repeats"], shapes=[[qr.graph.UNKNOWN]]),
    [[1, 2], [2]],
    [1, 2, 1, 2],
)

# The first two boxes overlap by 9/11, and the third lies apart.
example(
    "select_boxes",
    [[[[0, 0, 1, 1], [0, 0.1, 1, 1.1], [0, 2, 1, 3]]], [[[0.6, 0.9, 0.3]]], 5, 0.5, 0.0],
    longs([[0, 0, 1], [0, 0, 2]]),
)
example(
    "detect_boxes",
    [
        [[[0.0, 0, 0, 0], [0, 1, 0, 0], [0, 20, 0, 0]]],
        [[[0.6], [0.9], [0.3]]],
        [[0.5, 0.5, 1, 1]] * 3,
    ],
    ([[[0, 0.1, 1, 1.1], [0, 2, 1, 3]]], [[0.0, 0]], [[0.9, 0.3]], [2.0]),
    classes=1,
    max_detections=2,
    min_score=0.1,
    max_overlap=0.5,
)
