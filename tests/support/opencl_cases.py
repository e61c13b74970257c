"""Small graphs that reach every OpenCL kernel, with sizes that leave every tile ragged.

As a program, it checks them all in the styles that it is given, and prints the kernels that ran.
"""

import sys
from unittest import mock

import numpy as np

import quantref as qr
from quantref import ops
from quantref.arithmetic import Arithmetic, Rounding, Rule
from quantref.graph import make_node
from quantref.ops.activation import RELU6, Activation
from quantref.ops.products import Conv2D, ConvTranspose2D, Dense, MatMul
from quantref.ops.statistics import Summarize
from tests.runtime.test_product_kernels import product_case
from tests.support.kernels import random_array
from tests.support.opencl import assert_matches_definition, styled
from tests.support.quantized_nodes import draw_case

# Each makes a graph, its inputs and an arithmetic.
CASES = {}


def product(name, op, x_shape, w_shape, dtype, rounding=Rounding.DOUBLE, **options):
    arithmetic = Arithmetic("test", "", default=Rule("product", rounding))
    CASES[name] = lambda: (*product_case(op, x_shape, w_shape, dtype, 1, **options), arithmetic)


def quantized(key, preset="litert", seed=0):
    def make():
        case = draw_case(key, seed)
        return case.graph, case.inputs, preset

    CASES[f"{key} {preset}"] = make


def plain(name, build, *inputs):
    """Each input is an array, or the shape and the dtype of a random one."""

    def make():
        rng = np.random.default_rng(0)
        arrays = [random_array(rng, *each) if isinstance(each, tuple) else each for each in inputs]
        values = [ops.variable(f"x{i}", a.shape, a.dtype) for i, a in enumerate(arrays)]
        outputs = build(*values)
        graph = qr.Graph(values, outputs if isinstance(outputs, list | tuple) else [outputs])
        return graph, {f"x{i}": array for i, array in enumerate(arrays)}, "litert"

    CASES[name] = make


SAME, LEAKY = {"padding": "same"}, Activation(slope=0.1)
STRIDED = {"padding": "same", "strides": (2, 2)}
product("first layer", Conv2D(**STRIDED), (2, 13, 11, 3), (10, 3, 3, 3), "uint8", spread=200)
product("wide", Conv2D(activation=RELU6), (1, 9, 9, 16), (60, 1, 1, 16), "int8", Rounding.FLOAT32)
product("grouped", Conv2D(groups=2, dilations=(2, 1), **SAME), (1, 5, 4, 16), (8, 2, 2, 8), "int8")
product("deep", Dense(), (3, 292), (7, 292), "int8", Rounding.FLOAT64)
product("float", Conv2D(activation=LEAKY, **SAME), (1, 5, 4, 8), (12, 3, 3, 8), "float32")
product("fed", Conv2D(**SAME), (1, 4, 3, 3), (5, 2, 2, 3), "uint8", fed=True)
product("transposed", ConvTranspose2D(**STRIDED), (1, 3, 4, 3), (2, 3, 3, 3), "int8")
product("matrices", MatMul(True), (2, 3, 7, 5), (3, 7, 6), "float32", fed=True)
product("depthwise", Conv2D(groups=24, **SAME), (1, 13, 14, 24), (24, 3, 3, 1), "uint8")
product("depthwise 5", Conv2D(groups=19, **STRIDED), (2, 7, 6, 19), (19, 5, 5, 1), "int8")
product("depthwise float", Conv2D(groups=3, **SAME), (1, 5, 6, 3), (6, 2, 3, 1), "float32")

HALVES = (1, 5, 6, 5), "float16"
FILTERS = np.linspace(-1, 1, 45).astype("float16")
plain("half", lambda x: ops.conv2d(x, FILTERS.reshape(3, 3, 1, 5)), HALVES)
plain("half depthwise", lambda x: ops.depthwise_conv2d(x, FILTERS.reshape(5, 3, 3, 1)), HALVES)

for key in ("Softmax", "Mean", "AveragePool2D", "Resize2D", "Add", "Concatenate"):
    quantized(f"{key}:uint8")
for key in ("Softmax", "AveragePool2D", "Resize2D", "Sigmoid"):
    quantized(f"{key}:int8", "onnxruntime")
for key in ("Resize2D:int8", "MaxPool2D:int8", "Tanh:int16", "Quantize:float32,int8", "Less:int8"):
    quantized(key)

IMAGE, BYTES = ((2, 5, 6, 7), "float32"), ((2, 3, 5, 8), "int8")
CHANNELS = qr.QuantParams([0.01, 0.02, 0.03, 0.04, 0.05], [-9, 0, 3, 0, 70], "int8", axis=1)
plain("channels", lambda x: ops.dequantize(ops.quantize(x, CHANNELS)), IMAGE)
plain("reals", lambda a, b: ops.gelu(ops.divide(a, b)), IMAGE, ((6, 1), "float32"))
plain("large", lambda a, b: ops.add(a, b), ((1030, 64), "float32"), ((1030, 1), "float32"))
plain("dynamic", ops.dynamic_quantize, IMAGE)
plain("cast", lambda x: ops.cast(ops.multiply(x, 300), "int8"), IMAGE)
plain("integers", lambda a, b: ops.subtract(a, b), ((3, 5), "int32"), ((5,), "int32"))
plain("words", ops.maximum, BYTES, ((8,), "int8"))
plain("pairs", ops.maximum, BYTES, ((5, 1), "int8"))
plain("choice", ops.select, ((5, 1, 1), "bool"), IMAGE, ((7,), "float32"))
plain("views", lambda x: [ops.transpose(x, (2, 0, 1, 3)), *ops.split(x, (3, 5), 3)], BYTES)
plain("reversed", lambda x: ops.slice(x, (None, 3), (None, 0), (-1, -2)), BYTES)
plain("pad", lambda x: ops.pad(x, [(0, 0), (1, 2), (2, 0), (0, 0)], value=3), BYTES)
plain("mirror", lambda x: ops.pad(x, [(0, 0), (1, 2), (2, 0), (0, 0)], mode="reflect"), BYTES)
plain("crop", lambda x: ops.pad(x, [(0, 0), (1, -1), (2, 0), (0, 1)], value=3), BYTES)
plain("gather", lambda x, i: ops.gather(x, i, axis=2), BYTES, np.array([[4, -5], [0, 2]]))
plain("pool", lambda x: ops.average_pool2d(x, 3, strides=2, padding="same"), IMAGE)
plain("cubic", lambda x: ops.resize2d(x, (7, 4), method="cubic"), IMAGE)
plain("reduce", lambda x: [ops.mean(x, (1, 3)), ops.reduce_max(x, 1), ops.argmin(x, 2)], IMAGE)
plain("count", lambda x: ops.sum(x, 1), ((3, 150), "int32"))
plain("softmax", lambda x: [ops.softmax(x), ops.log_softmax(x, 0)], ((9, 150), "float32"))
plain(
    "norms", lambda x, s: [ops.layer_norm(x, s, s), ops.l2_normalize(x)], IMAGE, ((7,), "float32")
)
plain("instance norm", lambda x, s: ops.layer_norm(x, s, axes=(1, 2)), IMAGE, ((7,), "float32"))
plain("summary", lambda x: make_node(Summarize(3), [x]).outputs, ((300, 3), "float32"))


def main(styles):
    from quantref.runtime.opencl.device import Device

    with mock.patch.object(Device, "kernel", autospec=True, side_effect=Device.kernel) as spy:
        for style in styles:
            # The simulator divides with the host's own floats, although it does not say so.
            with styled(style, has_exact_floats=True):
                for make in CASES.values():
                    assert_matches_definition(*make())
    print(*{call.args[2] for call in spy.call_args_list})


if __name__ == "__main__":
    main(sys.argv[1:])
