"""Networks that onnxruntime quantized, layer by layer against onnxruntime."""

from functools import cache

import numpy as np
import onnx
import pytest

import quantref as qr
from quantref.ops.products import Product
from tests.support import hub
from tests.support.ort_models import SATURATES, needs_saturation, needs_vnni, session
from tests.support.ort_quantize import quantize_with_onnxruntime

EXPORTED = (
    "resnet18.a1_in1k",
    "resnet50.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0.ra_in1k",
    "deit_tiny_patch16_224.fb_in1k",
)

# An emulated processor takes too long over a whole network.
PRESETS = (
    "onnxruntime",
    pytest.param(
        "onnxruntime-avx2", marks=() if SATURATES else (needs_saturation, pytest.mark.slow)
    ),
    pytest.param("onnxruntime-vnni", marks=(needs_vnni, pytest.mark.slow)),
)


def image(seed):
    """Coarse blocks under fine noise, which excite a network much as a photograph does."""
    rng = np.random.default_rng(seed)
    blocks = np.kron(rng.normal(size=(1, 3, 14, 14)), np.ones((16, 16)))
    return {"image": np.float32(blocks + 0.3 * rng.normal(size=blocks.shape))}


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    @cache
    def build(source, style, activations="uint8"):
        target = tmp_path_factory.mktemp("onnxruntime") / "model.onnx"
        return quantize_with_onnxruntime(source, target, [image(0)], style, activations)

    return build


def layers_in_onnxruntime(path, graph, preset, feeds, folder):
    """Each tensor of codes, and the names of those that onnxruntime quantizes from floats."""
    model = onnx.load(path)
    names = [v.name for v in graph.activations if v.type.dtype == np.uint8 and not v.synthetic]
    outputs = session(model, preset).run(None, feeds)
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    results = session(model, preset, folder / "optimized.onnx").run(None, feeds)
    np.testing.assert_array_equal(results[0], outputs[0], "looking changed onnxruntime's result")

    nodes = onnx.load(folder / "optimized.onnx").graph.node
    from_floats = set()
    for node in nodes:
        moves_such_codes = node.op_type == "Transpose" and node.input[0] in from_floats
        if node.op_type == "QuantizeLinear" or moves_such_codes:
            from_floats.update(node.output)
    tensors = dict(zip((value.name for value in model.graph.output), results, strict=True))
    return tensors, from_floats & tensors.keys()


def compute(graph, preset, feeds, tensors, given):
    """The other tensors, with those named in `given` taken from onnxruntime."""
    wanted = [name for name in tensors if name not in given]
    cut = graph.with_outputs(wanted)
    given = [name for name in given if name in cut.values]
    cut = cut.replace(inputs=[*cut.inputs, *(cut.values[name] for name in given)])
    return qr.Interpreter(cut, arithmetic=preset).run(feeds | {n: tensors[n] for n in given})


def check_layers(path, preset, folder):
    graph, feeds = qr.load(path), image(1)
    tensors, from_floats = layers_in_onnxruntime(path, graph, preset, feeds, folder)
    assert len(tensors) - len(from_floats) > 25
    for name, result in compute(graph, preset, feeds, tensors, from_floats).items():
        np.testing.assert_array_equal(result, tensors[name], name, strict=True)
    from_codes = tensors.keys() - from_floats - {"logits"}
    for name in from_floats:
        others = (from_codes | from_floats) - {name}
        result = compute(graph, preset, feeds, {n: tensors[n] for n in (name, *others)}, others)
        assert np.abs(result[name].astype(int) - tensors[name]).max() <= 1, name

    interpreter = qr.Interpreter(graph, arithmetic=preset)
    np.testing.assert_array_equal(
        interpreter.trace(feeds)["logits"], interpreter.run(feeds)["logits"]
    )
    products = [step.node for step in interpreter.steps() if isinstance(step.node.op, Product)]
    assert all(node.output.type.dtype == np.uint8 for node in products)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("style", ["QDQ", "QOperator"])
@pytest.mark.parametrize("source", [hub.resnet18, hub.mobilenet_v2])
def test_integer_layers_are_equal_and_float_ones_within_a_step(
    quantized, source, style, preset, tmp_path
):
    check_layers(quantized(source(), style), preset, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("name", EXPORTED)
def test_exported_models(quantized, name, preset, tmp_path):
    check_layers(quantized(hub.exported(name), "QDQ"), preset, tmp_path)


@pytest.mark.parametrize("source", [hub.resnet18, hub.mobilenet_v2])
def test_int8_files_keep_the_same_layers_in_float(quantized, source, tmp_path):
    path = quantized(source(), "QDQ", "int8")
    session(onnx.load(path), "onnxruntime", tmp_path / "optimized.onnx")
    kinds = [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node]
    nodes = [step.node for step in qr.Interpreter(qr.load(path)).steps()]
    are_float = [node.output.type.quant is None for node in nodes if node.op.name == "Conv2D"]
    assert 0 < are_float.count(True) == kinds.count("Conv")
    assert are_float.count(False) == kinds.count("QLinearConv")
