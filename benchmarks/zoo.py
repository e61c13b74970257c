"""The models that the whole-model benchmarks run, by suite."""

import numpy as np
from PIL import Image

from tests.support import hub
from tests.support.ort_quantize import quantize_with_onnxruntime
from tests.support.runtimes import random_inputs
from tests.support.shared import TFLITE_INT8, shared_path

TFLITE_FLOAT = ["pretrainedResnet", "vww_96_float"]
ONNX = [
    "resnet18.a1_in1k",
    "resnet50.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0.ra_in1k",
    "deit_tiny_patch16_224.fb_in1k",
]
MINILM = "all-MiniLM-L6-v2"
TOKENS = 128


def path_of(model, qdq=False):
    if model in TFLITE_INT8 + TFLITE_FLOAT:
        return shared_path(f"models/{model}.tflite")
    if model == MINILM:
        return hub.minilm()
    source = hub.exported(model)
    if not qdq:
        return source
    target = source.parent / "qdq" / source.name
    if not target.exists():
        target.parent.mkdir(exist_ok=True)
        quantize_with_onnxruntime(source, target, _photographs(16))
    return target


def inputs_of(model, graph):
    if model == MINILM:
        return {value.name: np.ones((1, TOKENS), np.int64) for value in graph.inputs}
    # Zeros after a ReLU are skipped, and noise makes more of them than a photograph does.
    return _photographs(1)[0] if model in ONNX else random_inputs(graph)


def _photographs(count):
    paths = sorted(shared_path("data/imagenet/calibration").iterdir())[:count]
    return [{"image": _pixels(path)} for path in paths]


def _pixels(path):
    pixels = np.asarray(Image.open(path).convert("RGB")) / 255
    normalized = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return normalized.transpose(2, 0, 1)[None].astype(np.float32, order="C")
