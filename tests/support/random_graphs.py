"""Random networks for testing passes, and a way to run a graph with no pass at all."""

import numpy as np
from hypothesis import strategies as st

import quantref as qr
from quantref import ops
from quantref.ops.step import prepare
from quantref.passes import optimize_to_run
from tests.support.runtimes import random_inputs

ARITHMETIC = qr.PRESETS["litert"]


def run_as_written(graph, feeds, arithmetic=ARITHMETIC):
    known = {graph.values[name]: array for name, array in feeds.items()}
    for node in graph.nodes:
        operands = [known.get(value, value.data) for value in node.inputs]
        known.update(zip(node.outputs, prepare(node, arithmetic).evaluate(*operands), strict=True))
    return [known.get(value, value.data) for value in graph.outputs]


def assert_same_results(actual, expected):
    """Equal bytes for integers, and 1e-4 of the tensor's largest magnitude for floats."""
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, 0, 1e-4 * np.abs(wanted).max(initial=1))
        else:
            np.testing.assert_array_equal(got, wanted)


def optimized(inputs, outputs, arithmetic=ARITHMETIC):
    """The graph after the passes, which must keep its names, types and results."""
    graph = qr.Graph(inputs, outputs)
    result = optimize_to_run(graph, arithmetic)
    assert repr((result.inputs, result.outputs)) == repr((graph.inputs, graph.outputs))
    feeds = random_inputs(graph)
    assert_same_results(*(run_as_written(each, feeds, arithmetic) for each in (result, graph)))
    return result


def operators(graph):
    return [node.op.name for node in graph.nodes]


class Network:
    """Grows a network of images in one layout. Each layer reads any earlier image."""

    def __init__(self, draw, dtype, layout):
        self.draw, self.dtype, self.layout = draw, dtype, layout
        self.random = np.random.default_rng(draw(st.integers(0, 2**16)))
        self.is_float = dtype == "float32"
        self.channel_axis = layout.index("C")
        shape = draw(st.tuples(st.integers(1, 2), *[st.integers(2, 5)] * 3))
        self.input = ops.variable("x", shape, dtype, self.quant())
        self.images = [self.input]

    def pick(self, *choices):
        return self.draw(st.sampled_from(choices))

    def quant(self):
        if self.is_float:
            return None
        return qr.QuantParams.from_range(*self.random.uniform([-4, 1], [0, 8]), self.dtype)

    def weights(self, *shape):
        real = self.random.uniform(-1, 1, shape).astype("float32")
        if self.is_float:
            return ops.constant(real)
        quant = qr.QuantParams.from_range(-1, 1, self.dtype)
        return ops.constant(qr.quantize(real, quant), quant)

    def channels(self, x):
        return x.type.shape[self.channel_axis]

    def convolution(self, x):
        outputs, kernel = self.pick(1, 3, 4), self.pick(1, 2, 3)
        shape = [outputs, kernel, kernel]
        shape.insert(self.channel_axis, self.channels(x))
        bias = self.pick(None, self.random.integers(-2, 3, outputs).tolist())
        options = {"padding": self.pick("same", "full"), "strides": self.pick(1, 2)}
        w = self.weights(*shape)
        return ops.conv2d(x, w, bias, layout=self.layout, quant=self.quant(), **options)

    def dense(self, x):
        return ops.matmul(x, self.weights(x.type.shape[3], 3), quant=self.quant())

    def activation(self, x):
        builder = self.pick(ops.relu, ops.relu6, ops.relu1, ops.leaky_relu, ops.hard_swish)
        return builder(x, quant=self.pick(None, None, self.quant()))

    def with_constant(self, x):
        per_channel = (self.channels(x),) + (1,) * (3 - self.channel_axis)
        operand = self.weights(*self.pick((), per_channel, x.type.shape[3:], x.type.shape))
        builder = self.pick(ops.add, ops.subtract, ops.multiply)
        return builder(*self.pick((x, operand), (operand, x)), quant=self.quant())

    def residual(self, x):
        other = self.pick(*(each for each in self.images if each.type.shape == x.type.shape))
        return self.pick(ops.add, ops.subtract, ops.maximum)(x, other, quant=self.quant())

    def batch_norm(self, x):
        if not self.is_float:
            return ops.dropout(x)
        axis = self.pick(self.channel_axis, 2)
        return ops.batch_norm(x, *self.random.uniform(0.5, 1, (4, x.type.shape[axis])), axis)[0]

    def pad(self, x):
        pads = self.random.integers(0, 3, (4, 2))
        pads[0] = 0
        pads[self.channel_axis] *= self.pick(0, 0, 1)
        return ops.pad(x, pads, self.pick(0, 0, 0.5), self.pick("constant", "constant", "edge"))

    def pool(self, x):
        builder = self.pick(ops.max_pool2d, ops.average_pool2d)
        return builder(x, 2, padding="same", layout=self.layout)

    def reduction(self, x):
        axes = self.draw(st.lists(st.integers(0, 3), min_size=1, max_size=3, unique=True))
        builder = self.pick(ops.mean, ops.reduce_max)
        if self.pick(False, True):
            return builder(x, axes, keep_dims=True)
        return ops.reshape(ops.relu(builder(x, axes)), builder(x, axes, True).type.shape)

    def along_axis(self, x):
        axis = self.pick(0, 1, 2, -1)
        joined = ops.concatenate([x, ops.relu(x)], axis)
        softmax = ops.softmax(x, axis) if self.is_float else x
        backwards = ops.slice(x, [None], [None], [-1], [axis])
        return self.pick(joined, ops.split(joined, 2, axis)[1], softmax, backwards)

    def rearrangement(self, x):
        order = self.draw(st.permutations(range(4)))
        batch, *rest = x.type.shape
        merged = ops.reshape(x, self.pick((batch, rest[0], -1, 1), (batch, 1, -1, rest[2])))
        shuffled = ops.reshape(x, [x.type.shape[axis] for axis in order])
        return self.pick(ops.transpose(x, order), merged, shuffled)

    def grow(self):
        layer = self.pick(
            *[self.convolution, self.activation, self.with_constant] * 2,
            *(self.dense, self.residual, self.batch_norm, self.pad, self.pool),
            *(self.reduction, self.along_axis, self.rearrangement),
        )
        self.images.append(layer(self.pick(*self.images[-1:] * 4, *self.images[-3:])))


@st.composite
def networks(draw, dtype):
    """An input and some outputs. Inner tensors may be outputs too, or be dead."""
    network = Network(draw, dtype, draw(st.sampled_from(["NCHW", "NHWC"])))
    network.images.append(network.convolution(network.input))
    for _ in range(draw(st.integers(3, 9))):
        network.grow()
    return network.input, list(dict.fromkeys([network.images[-1], network.pick(*network.images)]))
