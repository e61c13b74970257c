"""The example model, its quantized twins, and files with a fault planted in them."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import numpy_helper

import quantref as qr
from quantref.formats.models import codec
from quantref.formats.tflite.decode import decode
from quantref.formats.tflite.encode import encode
from tests.support.ort_quantize import quantize_with_onnxruntime

EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL = EXAMPLES / "digits.onnx"
CALIBRATION = EXAMPLES / "calibration.npy"
TEST = EXAMPLES / "test.npy"
LABELS = EXAMPLES / "test_labels.npy"

# Min-max ranges and rounding to nearest, as other quantizers do.
PLAIN = {"observer": "minmax", "ranges_only": True}


def images(count):
    return np.load(CALIBRATION)[:count]


def read(data):
    return codec("tflite" if data[4:8] == b"TFL3" else "onnx").read(data, Path())


@cache
def float_graph():
    return qr.load(MODEL)


@cache
def ours(target, **options):
    """The bytes of the file that quantref writes."""
    return codec(target).write(
        qr.quantize_model(float_graph(), images(60), target=target, **options)
    )


@cache
def by_onnxruntime(style="QDQ"):
    feeds = list(qr.feeds_for(float_graph(), images(60)))
    with TemporaryDirectory() as folder:
        return quantize_with_onnxruntime(MODEL, Path(folder) / "q.onnx", feeds, style).read_bytes()


def with_scale_times(data, name, factor):
    """A file's bytes, with the scale of one tensor multiplied and nothing else changed."""
    if data[4:8] == b"TFL3":
        model = decode(data)
        [tensor] = [each for each in model.subgraphs[0].tensors if each.name == name]
        tensor.scale = tensor.scale * np.float32(factor)
        return encode(model)
    model = onnx.load_from_string(data)
    [maker] = [node for node in model.graph.node if name in node.output]
    [scale] = [each for each in model.graph.initializer if each.name == maker.input[1]]
    changed = numpy_helper.to_array(scale) * np.float32(factor)
    model.graph.initializer.append(numpy_helper.from_array(changed, "changed_scale"))
    for node in [maker, *(node for node in model.graph.node if name in node.input)]:
        node.input[1] = "changed_scale"
    return model.SerializeToString()


def renamed_tflite(data, rename):
    """A TFLite file with `rename(index, name)` for each tensor's name, and no metadata."""
    model = decode(data)
    model.metadata, model.signatures = {}, []
    for index, tensor in enumerate(model.subgraphs[0].tensors):
        tensor.name = rename(index, tensor.name)
    return encode(model)
