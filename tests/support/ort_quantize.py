"""Files from onnxruntime's own quantizer: min-max ranges, and int8 weights with channel scales."""

import tempfile
from pathlib import Path

from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

_TYPES = {"uint8": QuantType.QUInt8, "int8": QuantType.QInt8}


class Feeds(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


def quantize_with_onnxruntime(
    source, target, feeds, style="QDQ", activations="uint8", weights="int8"
):
    """Write `target` in the style "QDQ" or "QOperator", calibrated on dicts of input arrays."""
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder) / "prepared.onnx"
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            target,
            Feeds(feeds),
            quant_format=QuantFormat[style],
            per_channel=True,
            activation_type=_TYPES[activations],
            weight_type=_TYPES[weights],
        )
    return target
