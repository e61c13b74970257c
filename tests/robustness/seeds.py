"""The well-formed files that the fuzzer damages. All are small, so that a case is quick."""

import io
from contextlib import suppress
from functools import cache

import numpy as np
from PIL import Image

import quantref as qr
from quantref import ops
from quantref.formats.models import codec
from tests.formats.tflite.test_detection import detector
from tests.formats.tflite.test_hybrid import LAYERS, hybrid_layer
from tests.formats.tflite.test_lstm import float_lstm, integer_lstm
from tests.support.onnx_cases import node_cases
from tests.support.quantized_nodes import draw_case
from tests.support.tflite_builtins import EXAMPLES

MAX_BYTES = 12_000
IMAGES = np.random.default_rng(0).random((3, 6, 6, 3), np.float32)


@cache
def small_network():
    """A classifier of `IMAGES`, with layers that the passes fuse."""
    rng = np.random.default_rng(0)

    def weights(*shape):
        return rng.normal(0, 0.3, shape).astype(np.float32)

    x = ops.variable("x", (1, *IMAGES.shape[1:]))
    first = ops.relu6(ops.conv2d(x, weights(8, 3, 3, 3), weights(8), padding="same"))
    y = ops.conv2d(first, weights(8, 3, 3, 1), weights(8), padding="same", groups=8)
    y = ops.add(ops.conv2d(ops.hard_swish(y), weights(8, 1, 1, 8), weights(8)), first)
    y = ops.mean(ops.max_pool2d(ops.pad(y, [(0, 0), (1, 1), (0, 2), (0, 0)]), 2), (1, 2))
    return qr.Graph(x, ops.softmax(ops.dense(y, weights(4, 8), weights(4))))


def _written(file_format):
    """What our own writer makes of a quantized node for each rule, and of a whole network."""
    keys = [key for key in qr.PRESETS["litert"].rules if ":" in key]
    keys = [key for key in keys if key.count("float") == key.startswith("Quantize")]
    graphs = []
    for key in keys:
        with suppress(KeyError, TypeError, ValueError, qr.QuantrefError):  # not every rule is drawn
            graphs.append(draw_case(key, 0).graph)
    for activations in ("int8", "uint8", "int16"):
        with suppress(qr.QuantrefError):  # not every format has every type
            options = {"target": file_format, "activations": activations}
            graphs += [qr.quantize_with_report(small_network(), IMAGES, **options).graph] * 6
    files = []
    for graph in [*graphs, *[small_network()] * 6]:
        with suppress(qr.QuantrefError):
            files.append(codec(file_format).write(graph))
    return files


@cache
def tflite_files():
    files = [example.file() for example in EXAMPLES] + _written("tflite")
    files += [hybrid_layer(layer, len(layer) % 2).file() for layer in LAYERS]
    features = [(), ("hybrid",), ("peephole", "projection", "norm"), ("coupled",)]
    files += [float_lstm(seed, each) for seed in range(9) for each in features]
    files += [integer_lstm(seed, dtype) for seed in range(9) for dtype in ("int8", "int16")]
    files += [detector(is_quantized).file() for is_quantized in (False, True)] * 2
    return [file for file in files if len(file) <= MAX_BYTES]


def _is_small(array):
    return isinstance(array, np.ndarray) and array.size < 500 and array.dtype != object


@cache
def onnx_files():
    """Ours, and onnx's node tests for the operators that our writer never uses."""
    models = []
    for case in node_cases():
        arrays = case.feeds.values()
        is_small = all(_is_small(each) for each in arrays)
        if arrays and is_small and len(case.model.graph.node) < 25:
            models += [case.model, case.with_stored_operands().model]
            models.append(case.with_stored_operands().with_symbolic_shape().model)
    files = [model.SerializeToString() for model in models] + _written("onnx") * 4
    return [file for file in files if len(file) <= MAX_BYTES]


def saved(save, *arguments, **keywords):
    file = io.BytesIO()
    save(file, *arguments, **keywords)
    return file.getvalue()


@cache
def sample_files():
    """Pairs of a suffix and bytes."""
    arrays = [IMAGES, np.asfortranarray(IMAGES.astype(">f8")), IMAGES[0], IMAGES > 0.5]
    files = [(".npy", saved(np.save, array)) for array in arrays]
    files += [
        (".npz", saved(save, x=IMAGES, y=[0, 1, 2])) for save in (np.savez, np.savez_compressed)
    ]
    picture = Image.fromarray((IMAGES[0] * 255).astype(np.uint8))
    return files + [(f".{kind}", saved(picture.save, kind)) for kind in ("png", "jpeg", "bmp")]


def label_files():
    texts = [
        b"0\n1\n2\n",
        b'file,label\r\n0.png,3\r\n"1.png",1\r\n2.png,0\r\n',
        b"a/0.png 2\n1 1\n",
    ]
    arrays = [np.arange(3), np.eye(3, dtype=np.float32)]
    return [(".csv", text) for text in texts] + [(".npy", saved(np.save, a)) for a in arrays]
