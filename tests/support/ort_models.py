"""Small ONNX models with explicit pairs or QLinear operators, and onnxruntime's answers to them."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

PRESETS = ("onnxruntime", "onnxruntime-avx2")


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
    """Collects nodes. An operand is a tensor's name, an array, or Params (which is two operands)."""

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
        opsets = [helper.make_opsetid("", 19), helper.make_opsetid("com.microsoft", 1)]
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
    """A session in the mode that `preset` reproduces."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.optimized_model_filepath = str(optimized_path)
    if preset == "onnxruntime":
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)
