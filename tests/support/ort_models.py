"""Small ONNX models with explicit pairs or QLinear operators, and onnxruntime's answers to them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import quantref as qr
from quantref.formats.onnx import read
from tests.support.avx2 import EMULATOR, EmulatedSession, open_session

BACKENDS = ("numpy", "cpu")


@dataclass(frozen=True)
class Params:
    scale: object
    zero_point: object = 0
    dtype: str = "uint8"
    axis: int = 0

    @property
    def arrays(self):
        scale = np.asarray(self.scale, np.float32)
        return scale, np.full(scale.shape, self.zero_point, self.dtype)


class Builder:
    """Collects nodes. An operand is a tensor's name, an array, or Params (two operands)."""

    opset = 19

    def __init__(self):
        self.nodes, self.constants, self.feeds = [], [], {}

    def input(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        return name

    def node(self, kind, *operands, **attributes):
        names = [name for operand in operands for name in self._names(operand)]
        output = f"{kind.lower()}{len(self.nodes)}"
        domain = "" if onnx.defs.has(kind) else "com.microsoft"
        self.nodes.append(helper.make_node(kind, names, [output], domain=domain, **attributes))
        return output

    def quantize(self, x, params):
        return self.node("QuantizeLinear", x, params, axis=params.axis)

    def dequantize(self, x, params):
        return self.node("DequantizeLinear", x, params, axis=params.axis)

    def pair(self, x, params):
        return self.dequantize(self.quantize(x, params), params)

    def paired_input(self, codes, params):
        """A float input that a pair turns into these codes and back."""
        scale, zero_point = params.arrays
        return self.pair(self.input((codes.astype(np.float32) - zero_point) * scale), params)

    def model(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "case", inputs, results, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def _names(self, operand):
        if isinstance(operand, str):
            return [operand]
        names = []
        for array in operand.arrays if isinstance(operand, Params) else [np.asarray(operand)]:
            names.append(f"constant{len(self.constants)}")
            self.constants.append(numpy_helper.from_array(array, names[-1]))
        return names


def session(model, preset, optimized_path=""):
    """A session in the mode that `preset` reproduces; "default" is a stock one on this CPU."""
    settings = {"session.x64quantprecision": "1"} if preset == "onnxruntime" else {}
    is_emulated = preset == "onnxruntime-avx2" and not SATURATES
    opener = EmulatedSession if is_emulated else open_session
    return opener(model.SerializeToString(), settings, optimized_path)


def load(model):
    return read(model.SerializeToString(), Path())


def random_codes(rng, shape, dtype):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def random_scale(rng, near):
    """Often a round number, since ratios of those put results on rounding ties and beside them."""
    style = rng.integers(3)
    if style == 0:
        return near * rng.uniform(0.5, 2)
    base = 2.0 if style == 1 else 10.0
    unit = base ** np.floor(np.log(near) / np.log(base))
    return unit * max(1, round(near / unit * rng.uniform(0.5, 2)))


def random_params(rng, dtype, near=0.05):
    return Params(random_scale(rng, near), int(random_codes(rng, (), dtype)), dtype)


def assert_same_bytes(builder, output, preset, oracle=None):
    """Each backend equals onnxruntime, and says that it is verified. `oracle` is a session."""
    model = builder.model(output)
    [expected] = (oracle or session(model, preset)).run(None, builder.feeds)
    graph = load(model)
    for backend in BACKENDS:
        interpreter = qr.Interpreter(graph, backend, preset, threads=1)
        np.testing.assert_array_equal(interpreter.run(builder.feeds)[output], expected, strict=True)
    assert not interpreter.unverified()
    return interpreter


def _saturates_pairs():
    """Whether onnxruntime's default kernels saturate on this CPU: AVX2 without VNNI."""
    builder = Builder()
    x = builder.input(np.full((2, 4), 255, np.uint8))
    y = builder.node("MatMulInteger", x, np.full((4, 2), 127, np.int8))
    [sums] = session(builder.model(y), "default").run(None, builder.feeds)
    return sums[0, 0] == 2 * 32767


SATURATES = _saturates_pairs()
needs_saturation = pytest.mark.skipif(
    not (SATURATES or EMULATOR), reason="this CPU does not saturate, and qemu-x86_64 is missing"
)
needs_vnni = pytest.mark.skipif(SATURATES, reason="this CPU has no VNNI")
PRESETS = (
    "onnxruntime",
    pytest.param("onnxruntime-avx2", marks=needs_saturation),
    pytest.param("onnxruntime-vnni", marks=needs_vnni),
)
