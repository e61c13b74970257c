"""Real files, tensor by tensor, against the runtimes that they were made for."""

from functools import cache

import numpy as np
import pytest
from PIL import Image

import quantref as qr
from quantref.formats.tflite import read, write
from quantref.ops.binary import Add
from quantref.ops.pooling import Pool2D
from quantref.ops.products import Dense
from quantref.runtime.cpu import instruction_sets
from tests.support.backends import each_backend
from tests.support.runtimes import LiteRT, open_runtime, random_inputs
from tests.support.shared import shared_path
from tests.support.tflite_files import assert_same_tensors

UINT8 = ["mobilenet_v1_0.25_128_quant", "mobilenet_v2_1.0_224_quant"]
UINT8 += ["deeplabv3_mnv2_dm05_pascal_quant"]
INT8 = ["ad01_int8", "kws_ref_model", "vww_96_int8", "pretrainedResnet_quant"]
INT8 += ["micro_speech_quantized", "tf2_mobilenet_v2_1.0_224_ptq", "keras_lstm_mnist_ptq"]
FLOAT = ["ad01_fp32", "pretrainedResnet", "vww_96_float"]
HYBRID = "kws_ref_model_float32"


def path_of(name):
    return shared_path(f"models/{name}.tflite")


@cache
def model(name):
    return qr.load(path_of(name))


def photograph(graph, index):
    """Pixels as the input's codes, over their whole range. A model of sounds gets them in grey."""
    [value] = graph.inputs
    shape = [dim if isinstance(dim, int) else 1 for dim in value.type.shape]
    is_color = len(shape) == 4 and shape[3] == 3
    width, height = (shape[2], shape[1]) if len(shape) > 2 else (shape[1], 1)
    with Image.open(sorted(shared_path("data/imagenet/evaluation").iterdir())[index]) as image:
        pixels = np.asarray(image.convert("RGB" if is_color else "L").resize((width, height)))
    offset = -128 if value.type.dtype == np.int8 else 0
    return {value.name: (pixels.astype(int) + offset).astype(value.type.dtype).reshape(shape)}


def inputs_for(graph, count=1):
    noise = [random_inputs(graph, seed) for seed in range(count)]
    return noise + [photograph(graph, 37 * index) for index in range(count)]


@cache
def litert_traces(name):
    """Successive runs, since an LSTM carries its state from each to the next."""
    runtime = LiteRT(path_of(name), keep_tensors=True)
    return [(feeds, runtime.trace(feeds)) for feeds in inputs_for(model(name))]


def block_outputs(graph):
    """Where residual blocks and stages end, and every seventh layer besides."""
    nodes = [node for node in graph.nodes if not node.output.synthetic]
    ends = [node for node in nodes if isinstance(node.op, Add | Pool2D | Dense)]
    return list(dict.fromkeys(node.output.name for node in (*ends, *nodes[6::7], *nodes[-3:])))


def assert_follows_litert(name, tolerance=0.0, **options):
    graph = model(name)
    interpreter = qr.Interpreter(graph, **options)
    for feeds, expected in litert_traces(name):
        assert_same_tensors(interpreter.trace(feeds), expected, tolerance)
    # A final softmax would hide what fused kernels do, so `run` is also cut short of it.
    for cut in (graph, graph.with_outputs(block_outputs(graph))):
        interpreter = qr.Interpreter(cut, **options)
        for feeds, expected in litert_traces(name):
            wanted = {value.name: expected[value.name] for value in cut.outputs}
            assert_same_tensors(interpreter.run(feeds), wanted, tolerance)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("name", INT8 + UINT8 + FLOAT)
def test_kernels_give_every_tensor_of_litert(name, isa, threads, monkeypatch):
    monkeypatch.setenv("QUANTREF_ISA", isa)
    assert_follows_litert(name, 1e-4 if name in FLOAT else 0, threads=threads)


@pytest.mark.parametrize("name", INT8 + UINT8 + FLOAT)
def test_definitions_give_every_tensor_of_litert(name):
    interpreter = qr.Interpreter(model(name), "numpy")
    tolerance = 1e-4 if name in FLOAT else 0
    for feeds, expected in litert_traces(name):
        assert_same_tensors(interpreter.trace(feeds), expected, tolerance)
    interpreter.reset()
    feeds, expected = litert_traces(name)[0]
    wanted = {value.name: expected[value.name] for value in model(name).outputs}
    assert_same_tensors(interpreter.run(feeds), wanted, tolerance)
    assert not interpreter.unverified()


@each_backend
def test_each_layer_of_a_hybrid_model_follows_litert(backend):
    """Given LiteRT's own input: the last bit of a float layer can move a code in the next."""
    graph = model(HYBRID)
    for node in graph.nodes:
        x = node.inputs[0]
        layer = qr.Interpreter(graph.replace(inputs=[x], outputs=node.outputs), backend)
        is_hybrid = any(value.type.quant for value in node.inputs)
        for _, expected in litert_traces(HYBRID):
            wanted = {node.output.name: expected[node.output.name]}
            assert_same_tensors(layer.run(expected[x.name]), wanted, 0 if is_hybrid else 1e-5)


@each_backend
def test_a_hybrid_model_follows_litert(backend):
    interpreter = qr.Interpreter(model(HYBRID), backend)
    for feeds, expected in litert_traces(HYBRID):
        wanted = {value.name: expected[value.name] for value in model(HYBRID).outputs}
        assert_same_tensors(interpreter.run(feeds), wanted, 1e-4)


@pytest.mark.parametrize(
    ("preset", "name"),
    [("tflite-micro", name) for name in (*INT8, "person_detect")]
    + [("xnnpack", name) for name in INT8 + UINT8],
)
def test_other_runtimes_give_the_bytes_of_their_presets(preset, name):
    graph = model(name)
    cut = graph.with_outputs(block_outputs(graph))
    for file, subject in ((path_of(name), graph), (cut, cut)):
        runtime = open_runtime(preset, file)
        interpreter = qr.Interpreter(subject, arithmetic=preset)
        for feeds in inputs_for(graph, 1 if path_of(name).stat().st_size > 700_000 else 5):
            assert_same_tensors(interpreter.run(feeds), runtime.run(feeds))
        assert not interpreter.unverified()


def test_person_detect_is_repaired_for_litert_by_rewriting_it():
    graph = model("person_detect")
    with pytest.raises(ValueError, match="quantized_dimension"):
        LiteRT(path_of("person_detect"))
    feeds = photograph(graph, 0)
    expected = LiteRT(graph, keep_tensors=True).trace(feeds)
    assert_same_tensors(qr.Interpreter(graph).trace(feeds), expected)


@pytest.mark.parametrize("name", [*INT8, *UINT8, *FLOAT, HYBRID])
def test_a_rewritten_model_computes_the_same_and_is_stable(name):
    file = write(model(name))
    feeds, expected = litert_traces(name)[0]
    actual = LiteRT(file, keep_tensors=True).trace(feeds)
    assert_same_tensors({key: actual[key] for key in expected}, expected)
    assert len(file) < 1.1 * path_of(name).stat().st_size
    assert write(read(file)) == file
