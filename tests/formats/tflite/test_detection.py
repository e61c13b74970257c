"""The detection post-processing operator against LiteRT's."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import quantref as qr
from quantref.formats.tflite import read
from quantref.graph import constant
from tests.support.backends import each_backend
from tests.support.runtimes import run_litert
from tests.support.tflite_files import Fed, OneOperation, assert_same_tensors

OPTIONS = {
    "max_detections": 25,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.3,
    "nms_iou_threshold": 0.4,
    "num_classes": 5,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.7,
}


def detector(quantized=False, background=1, coordinates=4, **options):
    rng = np.random.default_rng(len(options))
    anchors = np.hstack([rng.uniform(0, 1, (300, 2)), rng.uniform(0.2, 0.6, (300, 2))])
    arrays = rng.normal(0, 2, (1, 300, coordinates)), rng.random((1, 300, 5 + background)), anchors
    operands = [Fed(array.astype(np.float32)) for array in arrays]
    if quantized:
        quants = [qr.QuantParams.from_range(a.min(), a.max(), "uint8") for a in arrays]
        operands = [Fed(qr.quantize(a, q), q) for a, q in zip(arrays, quants, strict=True)]
    operands[2] = constant(operands[2].array, operands[2].quant)
    return OneOperation(
        "CUSTOM TFLite_Detection_PostProcess",
        operands,
        outputs=("float32",) * 4,
        custom_options=bytes(flexbuffers.Dumps(OPTIONS | options)),
    )


def filled(outputs, classes_per_box):
    """LiteRT leaves the places past the count unwritten."""
    places = int(outputs["y3"][0]) * classes_per_box
    return {name: array[:, :places] if array.ndim > 1 else array for name, array in outputs.items()}


@each_backend
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"quantized": True},
        {"background": 0, "coordinates": 6},
        {"max_classes_per_detection": 3},
        {"nms_score_threshold": 0.99},
        {"nms_score_threshold": 2.0},
        {"nms_iou_threshold": 1.0},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "detections_per_class": 2},
        {"use_regular_nms": True, "quantized": True, "max_detections": 400},
    ],
    ids=str,
)
def test_detections_have_litert_s_bytes(options, backend):
    operation = detector(**options)
    graph, feeds = read(operation.file()), operation.feeds
    each = options.get("max_classes_per_detection", 1)
    expected = run_litert(operation.file(), feeds)
    interpreter = qr.Interpreter(graph, backend)
    actual = interpreter.run(feeds)
    assert [a.shape for a in actual.values()] == [a.shape for a in expected.values()]
    assert_same_tensors(filled(actual, each), filled(expected, each))
    assert_same_tensors(filled(run_litert(graph, feeds), each), filled(expected, each))
    assert not actual["y2"][:, int(actual["y3"][0]) * each :].any()
    assert not interpreter.unverified()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_classes": 9}, "do not fit 9 classes"),
        ({"max_detections": 2**30}, "must report from 1 to"),
        ({"nms_iou_threshold": 0.0}, "overlap"),
        ({"y_scale": "ten"}, "y_scale is not a number"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(qr.QuantrefError, match=message):
        read(detector(**options).file())
