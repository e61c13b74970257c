"""Real float ONNX models, from the Hugging Face hub and without torch."""

import os
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

from quantref.formats.files import atomic_writer

# Raise the number when the files that this module builds change.
_CACHE = Path(constants.HF_HOME) / "quantref-tests-1"


def resnet18():
    """The path of timm's ResNet-18: `image` [1, 3, 224, 224] to `logits`."""
    return _built("resnet18.a1_in1k", _resnet18)


def mobilenet_v2():
    """The path of timm's MobileNetV2: `image` [1, 3, 224, 224] to `logits`."""
    return _built("mobilenetv2_100.ra_in1k", _mobilenet_v2)


def minilm(file="model.onnx"):
    """The path of all-MiniLM-L6-v2; "model_quantized.onnx" is its dynamically quantized twin."""
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


def exported(name):
    """The path of a model that benchmarks/export_models.py wrote. Skips the test without it."""
    path = Path(os.environ.get("QUANTREF_MODELS", "models")) / f"{name}.onnx"
    if not path.exists():
        pytest.skip(f"no {path.name}: run benchmarks/export_models.py and set QUANTREF_MODELS")
    return path


def _built(name, architecture):
    path = _CACHE / f"{name}.onnx"
    if not path.exists():
        network = _Network(load_file(hf_hub_download(f"timm/{name}", "model.safetensors")))
        architecture(network)
        _CACHE.mkdir(parents=True, exist_ok=True)
        with atomic_writer(path) as file:
            file.write(network.model(name).SerializeToString())
    return path


def _resnet18(net):
    x = net.node("Relu", net.conv("image", "conv1", "bn1", stride=2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        for index in range(2):
            block = f"layer{stage}.{index}"
            stride = 2 if stage > 1 and index == 0 else 1
            y = net.node("Relu", net.conv(x, f"{block}.conv1", f"{block}.bn1", stride))
            y = net.conv(y, f"{block}.conv2", f"{block}.bn2")
            if stride == 2:
                x = net.conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = net.node("Relu", net.node("Add", y, x))
    net.classifier(x, "fc")


def _mobilenet_v2(net):
    x = net.relu6(net.conv("image", "conv_stem", "bn1", stride=2))
    x = net.relu6(net.conv(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1"))
    x = net.conv(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    stages = [(2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)]
    for stage, (count, stride) in enumerate(stages, 1):
        for index in range(count):
            block = f"blocks.{stage}.{index}"
            y = net.relu6(net.conv(x, f"{block}.conv_pw", f"{block}.bn1"))
            y = net.relu6(net.conv(y, f"{block}.conv_dw", f"{block}.bn2", 1 if index else stride))
            y = net.conv(y, f"{block}.conv_pwl", f"{block}.bn3")
            x = net.node("Add", y, x) if index else y
    net.classifier(net.relu6(net.conv(x, "conv_head", "bn2")), "classifier")


class _Network:
    """ONNX nodes over a checkpoint's weights, with each batch norm folded into its convolution."""

    def __init__(self, weights):
        self.weights = weights
        self.nodes = []
        self.stored = {}

    def constant(self, name, array):
        self.stored[name] = numpy_helper.from_array(array, name)
        return name

    def node(self, kind, *inputs, output=None, **attributes):
        output = output or f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], f"node_{output}", **attributes))
        return output

    def relu6(self, x):
        low, high = self.constant("zero", np.float32(0)), self.constant("six", np.float32(6))
        return self.node("Clip", x, low, high)

    def conv(self, x, name, norm, stride=1):
        w = self.weights[f"{name}.weight"]
        factor = self.weights[f"{norm}.weight"] / np.sqrt(
            self.weights[f"{norm}.running_var"] + 1e-5
        )
        bias = self.weights[f"{norm}.bias"] - self.weights[f"{norm}.running_mean"] * factor
        return self.node(
            "Conv",
            x,
            self.constant(f"{name}.weight", w * factor[:, None, None, None]),
            self.constant(f"{name}.bias", bias),
            output=name,
            kernel_shape=w.shape[2:],
            strides=[stride] * 2,
            pads=[w.shape[2] // 2] * 4,
            group=len(w) if w.shape[1] == 1 else 1,
        )

    def classifier(self, x, name):
        pooled = self.node("Flatten", self.node("GlobalAveragePool", x))
        stored = [
            self.constant(key, self.weights[key]) for key in (f"{name}.weight", f"{name}.bias")
        ]
        self.node("Gemm", pooled, *stored, output="logits", transB=1)

    def model(self, name):
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])
        logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])
        graph = helper.make_graph(self.nodes, name, [image], [logits], self.stored.values())
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
