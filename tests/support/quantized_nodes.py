"""Random one-operator graphs for an entry of a TFLite preset's table, such as "Add:int8,int8"."""

from dataclasses import dataclass, replace

import numpy as np

from quantref import Graph, QuantParams, dequantize
from quantref.graph import Operator, apply, constant, variable
from quantref.ops import binary, normalization, pooling, products, reductions, unary
from quantref.ops.activation import LINEAR, RELU, RELU1, RELU6, Activation
from quantref.ops.declaration import OPERATORS
from quantref.ops.movement import Concatenate
from quantref.ops.resize import Resize2D
from quantref.ops.step import prepare
from quantref.ops.window import Window


@dataclass(frozen=True)
class Case:
    """`operands` pairs stored values with their quantization. Those after `variables` are fixed."""

    op: Operator
    operands: list
    output: QuantParams | None
    variables: int = 1
    # Which scale may change freely: "output", "input" or neither.
    free: str = "output"

    @property
    def inputs(self):
        return {f"x{i}": array for i, (array, _) in enumerate(self.operands[: self.variables])}

    @property
    def node(self):
        values = [
            variable(f"x{i}", array.shape, array.dtype, quant)
            if i < self.variables
            else constant(array, quant)
            for i, (array, quant) in enumerate(self.operands)
        ]
        return apply(self.op, *values, name="y", quant=self.output).producer

    @property
    def graph(self):
        node = self.node
        return Graph(node.inputs[: self.variables], node.outputs)

    def evaluate(self, arithmetic):
        return prepare(self.node, arithmetic).evaluate(*(array for array, _ in self.operands))[0]

    def nudged(self, ulps):
        """The case with its free scale that many float32 values higher."""
        (array, first), *others = self.operands
        old = self.output if self.free == "output" else first
        scale = (old.scale.view(np.int32) + np.int32(ulps)).view(np.float32)
        new = QuantParams(scale, old.zero_point, old.dtype)
        if self.free == "output":
            return replace(self, output=new)
        return replace(self, operands=[(array, new), *others])

    def stretched(self, power):
        """The case with its free scale times `2**power`."""
        return self.nudged(power << 23)

    def around_a_tie(self, arithmetic):
        """Two cases, on adjacent float32 scales between which some result changes."""
        start, low, high = self.evaluate(arithmetic), 0, 2**15
        while high - low > 1:
            middle = (low + high) // 2
            is_same = np.array_equal(self.nudged(middle).evaluate(arithmetic), start)
            low, high = (middle, high) if is_same else (low, middle)
        return [self.nudged(low), self.nudged(high)]


class Draw:
    """With `dyadic`, scales are small multiples of powers of two, so that exact ties are common."""

    def __init__(self, seed, dyadic=False):
        self.random = np.random.default_rng(seed)
        self.dyadic = dyadic

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def sizes(self, low, high, count):
        return tuple(self.random.integers(low, high, count, endpoint=True).tolist())

    def near(self, scale, shape=()):
        spread = scale * 2 ** self.random.uniform(-1, 1, shape)
        return 2 ** np.rint(np.log2(spread)) if self.dyadic else spread

    def params(self, dtype, extent=8.0):
        """Parameters whose codes span about `extent`."""
        limits = np.iinfo(dtype)
        scale = self.near(extent / (limits.max - limits.min))
        if limits.bits > 8:
            return QuantParams(scale * (3 if self.dyadic else 1), 0, dtype)
        middle = limits.min + 128
        zero_point = self.pick(limits.min, *self.sizes(middle - 60, middle + 60, 4))
        return QuantParams(scale, zero_point, dtype)

    def codes(self, shape, dtype, low=None, high=None):
        limits = np.iinfo(dtype)
        low, high = limits.min if low is None else low, limits.max if high is None else high
        return self.random.integers(low, high, shape, dtype, endpoint=True)

    def operand(self, shape, dtype, extent=8.0):
        return self.codes(shape, dtype), self.params(dtype, extent)

    def activation(self):
        return self.pick(LINEAR, LINEAR, RELU, RELU1, RELU6)

    def fitted(self, op, operands, dtype, variables=1):
        """A case whose output's range suits most of its real results."""
        with np.errstate(all="ignore"):
            real = op.compute(*(dequantize(array, quant) for array, quant in operands))
        extent = 2.5 * np.quantile(np.abs(real[np.isfinite(real)]), 0.9)
        return Case(op, operands, self.params(dtype, max(extent, 0.05)), variables)


def _product(draw, name, dtypes):
    x_dtype, w_dtype, *bias_dtype, y_dtype = dtypes
    batch, (height, width) = draw.pick(1, 2), draw.sizes(5, 9, 2)
    depth, units = draw.sizes(2, draw.pick(5, 18, 70), 2)
    kernel = draw.pick(draw.sizes(1, 3, 2), draw.sizes(1, 3, 2), (1, 1), (3, 3), (5, 5))
    strides, dilations = draw.sizes(1, 2, 2), draw.sizes(1, 1 if 5 in kernel else 2, 2)
    x_shape, w_shape = (batch, height, width, depth), (units, *kernel, depth)
    options = {"strides": strides, "padding": draw.pick("same", "valid")}
    if name == "Conv2D":
        groups = draw.pick(1, 1, 2) if x_dtype == "int8" else 1
        op = products.Conv2D(dilations=dilations, groups=groups, **options)
        x_shape, w_shape = (*x_shape[:3], depth * groups), (units * groups, *w_shape[1:])
    elif name == "DepthwiseConv2D":
        op = products.Conv2D(dilations=dilations, groups=depth, **options)
        w_shape = (depth * draw.pick(1, 1, 2), *kernel, 1)
    elif name == "ConvTranspose2D":
        op = products.ConvTranspose2D(**options)
        w_shape = (units, *map(max, kernel, strides), depth)
    else:
        op, x_shape, w_shape = products.Dense(), (height * width, depth), (units, depth)
    # Small weights leave few bits to shift out, where the roundings differ most often.
    reach = draw.pick(2, 7 if w_dtype == "int4" else 127)
    if w_dtype == "uint8":
        w_quant = QuantParams(draw.near(0.3 / reach), draw.sizes(120, 135, 1)[0], w_dtype)
    else:
        # TFLite Micro refuses a dense layer whose int4 weights have a scale for each unit.
        is_shared = (name, w_dtype) == ("Dense", "int4") or draw.pick(False, True)
        scales = draw.near(0.3 / reach, () if is_shared else w_shape[:1])
        w_quant = QuantParams(scales, 0, w_dtype, axis=0)
    middle = 128 if w_dtype == "uint8" else 0
    x = draw.operand(x_shape, x_dtype)
    weights = draw.codes(w_shape, "int16", middle - reach, middle + reach)
    operands = [x, (weights.astype(w_dtype), w_quant)]
    for dtype in bias_dtype:
        bias = draw.codes(w_shape[:1], dtype, -99 * reach, 99 * reach)
        operands.append((bias, QuantParams(x[1].scale * w_quant.scale, 0, dtype, axis=0)))
    return draw.fitted(replace(op, activation=draw.activation()), operands, y_dtype)


def _matmul(draw, name, dtypes):
    rows, depth, columns = draw.sizes(3, 20, 3)
    op = products.MatMul(transpose_b=draw.pick(False, True))
    w_shape = (draw.pick(1, 2), *((columns, depth) if op.transpose_b else (depth, columns)))
    w, w_quant = draw.operand(w_shape, dtypes[1])
    if name == "MatMul" and draw.pick(False, True):
        w_quant = QuantParams(w_quant.scale, 0, w.dtype)
    operands = [draw.operand((2, rows, depth), dtypes[0]), (w, w_quant)]
    return draw.fitted(op, operands, dtypes[2], variables=draw.pick(1, 2))


def _binary(draw, name, dtypes):
    op = OPERATORS[name]()
    if isinstance(op, binary.ActivatedBinary):
        op = replace(op, activation=draw.activation())
    shape = (1, *draw.sizes(7, 19, 3))
    shapes = [shape, draw.pick(shape, shape, shape[-1:], (1,), (1, shape[1], 1, 1))]
    if name != "PRelu" and draw.pick(False, False, True):
        shapes.reverse()
    a = draw.operand(shapes[0], dtypes[0])
    b_codes, b_quant = draw.operand(shapes[1], dtypes[-1])
    if name == "Divide":
        b_codes[b_codes == b_quant.zero_point] += 1
        # A fine output scale keeps the runtimes' shifts in range.
        return Case(op, [a, (b_codes, b_quant)], draw.params(dtypes[0], draw.pick(1, 3)), 2)
    if name in ("Maximum", "Minimum"):
        return Case(op, [a, (b_codes, a[1])], a[1], 2, free="")
    if isinstance(op, binary.Comparison):
        return Case(op, [a, (b_codes, b_quant)], None, 2, free="input")
    return draw.fitted(op, [a, (b_codes, b_quant)], dtypes[0], variables=draw.pick(1, 2))


def _fixed_output(name, dtype):
    """The quantization that TFLite prescribes for the output of some operators."""
    limits = np.iinfo(dtype)
    if name == "LogSoftmax":
        return QuantParams(1 / 16, limits.max, dtype)
    if name in ("Tanh", "L2Normalize"):
        return QuantParams(2 / 2**limits.bits, (limits.min + limits.max + 1) // 2, dtype)
    return QuantParams(1 / 2**limits.bits, limits.min, dtype)


def _unary(draw, name, dtypes):
    x_dtype, y_dtype = dtypes[0], dtypes[-1]
    if x_dtype == "float32":
        quant = draw.params(y_dtype)
        halves = draw.random.integers(-300, 300, draw.pick(999, 1000)) / 2
        return Case(unary.Quantize(), [((halves * quant.scale).astype(x_dtype), None)], quant)
    op = {
        "Activate": unary.Activate(draw.pick(RELU, RELU6)),
        "Relu6": unary.Activate(RELU6),
        "LeakyRelu": unary.Activate(Activation(slope=draw.pick(0.1, 0.25, 1.5, -0.3))),
        "Gelu": unary.Gelu(draw.pick(False, True)),
    }.get(name) or OPERATORS[name]()
    limits = np.iinfo(x_dtype)
    codes = np.arange(limits.min, limits.max + 1, dtype=x_dtype)
    quant = draw.params(x_dtype, draw.pick(3, 8, 20))
    if name in ("Sqrt", "Rsqrt"):
        codes = codes[codes >= quant.zero_point]
    operands = [(np.append(codes, codes[-7:]), quant)]
    if name == "Dequantize":
        return Case(op, operands, None, free="")
    if name in ("Sigmoid", "Tanh"):
        if x_dtype == "int16" and draw.dyadic:
            operands = [(codes, QuantParams(2.0 ** draw.pick(-13, -12, -11), 0, x_dtype))]
        output = _fixed_output("Tanh" if x_dtype == "int16" else name, x_dtype)
        return Case(op, operands, output, free="input")
    return draw.fitted(op, operands, y_dtype)


def _along_rows(draw, name, dtypes):
    op = OPERATORS[name]()
    if name == "Softmax":
        op = normalization.Softmax(beta=draw.pick(1.0, 1.0, 0.7))
    x = draw.operand((40, draw.pick(2, 10, 37, 200)), dtypes[0], draw.pick(2, 16, 100))
    if isinstance(op, reductions.ArgExtreme):
        return Case(replace(op, dtype="int32"), [x], None, free="")
    output = _fixed_output("Tanh" if dtypes[0] == "int16" else name, dtypes[-1])
    return Case(op, [x], output, free="" if name == "L2Normalize" else "input")


def _reduction(draw, name, dtypes):
    op = OPERATORS[name](draw.pick((1, 2), (1, 2), (3,), (0, 2), (1,)), draw.pick(False, True))
    if name == "ReduceProduct":
        return draw.fitted(op, [draw.operand((2, 2, draw.pick(1, 2), 3), dtypes[0], 3)], dtypes[0])
    x = draw.operand((2, *draw.sizes(2, 8, 2), 70), dtypes[0])
    if name in ("ReduceMax", "ReduceMin"):
        return Case(op, [x], x[1], free="")
    return draw.pick(draw.fitted(op, [x], dtypes[0]), Case(op, [x], x[1]))


def _image(draw, name, dtypes):
    x = draw.operand((2, *draw.sizes(4, 12, 2), draw.pick(1, 5, 19)), dtypes[0], 14)
    if name == "Resize2D":
        coordinates = draw.pick("half_pixel", "asymmetric", "align_corners")
        op = Resize2D(draw.sizes(1, 30, 2), coordinates=coordinates)
    else:
        kernel = draw.pick(draw.sizes(1, 4, 2), draw.sizes(2, 4, 2), x[0].shape[1:3])
        window = Window(kernel, draw.sizes(1, 3, 2), padding=draw.pick("same", "valid"))
        op = getattr(pooling, name)(window, activation=draw.activation())
    return Case(op, [x], x[1], free="")


def _concatenation(draw, name, dtypes):
    parts = [draw.operand((300, length), dtypes[0]) for length in draw.sizes(1, 4, 3)]
    return Case(Concatenate(-1), parts, draw.params(dtypes[0]), variables=3)


_BUILDERS = {
    **dict.fromkeys(("Conv2D", "DepthwiseConv2D", "ConvTranspose2D", "Dense"), _product),
    **dict.fromkeys(("Softmax", "LogSoftmax", "L2Normalize", "ArgMax", "ArgMin"), _along_rows),
    **dict.fromkeys(("Mean", "Sum", "ReduceMax", "ReduceMin", "ReduceProduct"), _reduction),
    **dict.fromkeys(("AveragePool2D", "MaxPool2D", "Resize2D"), _image),
    **{name: _binary for name, op in OPERATORS.items() if issubclass(op, binary.Binary)},
    **dict.fromkeys(("MatMul", "AsymmetricMatMul"), _matmul),
    "Concatenate": _concatenation,
}


def draw_case(key, seed, dyadic=False):
    name, _, dtypes = key.partition(":")
    draw = Draw([seed, *key.encode()], dyadic)
    return _BUILDERS.get(name, _unary)(draw, name, dtypes.split(","))
