"""The custom operator that ends TensorFlow's detection models."""

import struct
from typing import Any

from flatbuffers import flexbuffers

from quantref.errors import QuantrefError, require
from quantref.formats.tflite.mapping import Call, Results, Written, reads, writes
from quantref.graph import Node, Value
from quantref.ops.detection import DetectBoxes

_NAME = "CUSTOM TFLite_Detection_PostProcess"
_KEYS = {
    "classes": ("num_classes", int),
    "max_detections": ("max_detections", int),
    "classes_per_box": ("max_classes_per_detection", int),
    "min_score": ("nms_score_threshold", float),
    "max_overlap": ("nms_iou_threshold", float),
}
_SCALE_KEYS = ("y_scale", "x_scale", "h_scale", "w_scale")
_DEFAULTS = {"use_regular_nms": False, "detections_per_class": 100}
# Far more than the options above take. Looking a key up costs time that grows with the size.
_MAX_OPTION_BYTES = 1 << 16


def _operator(options: bytes) -> DetectBoxes:
    require(len(options) <= _MAX_OPTION_BYTES, "its options are too long")
    table = flexbuffers.GetRoot(options).AsMap

    def number(key: str) -> float:
        try:
            entry = table[key]
        except KeyError:
            require(key in _DEFAULTS, f"the option {key} is missing")
            return _DEFAULTS[key]
        require(entry.IsNumeric or entry.IsBool, f"the option {key} is not a number")
        return entry.Value

    fields: Any = {name: kind(number(key)) for name, (key, kind) in _KEYS.items()}
    scales: Any = tuple(float(number(key)) for key in _SCALE_KEYS)
    per_class = int(number("detections_per_class")) if number("use_regular_nms") else None
    return DetectBoxes(**fields, scales=scales, per_class=per_class)


@reads(_NAME)
def _read_detection(call: Call, encodings: Value, scores: Value, anchors: Value) -> Results:
    try:
        op = _operator(call.operation.custom_options)
    except (struct.error, LookupError, TypeError, ValueError, OverflowError):
        raise QuantrefError("its options are corrupt") from None
    return call.apply(op, encodings, scores, anchors)


@writes(DetectBoxes)
def _write_detection(node: Node) -> Written:
    op: Any = node.op
    options = {key: kind(getattr(op, name)) for name, (key, kind) in _KEYS.items()}
    options |= zip(_SCALE_KEYS, map(float, op.scales), strict=True)
    if op.per_class is not None:
        options |= {"use_regular_nms": True, "detections_per_class": int(op.per_class)}
    return Written(_NAME, node.inputs, custom_options=bytes(flexbuffers.Dumps(options)))
