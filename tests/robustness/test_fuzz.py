"""The first minute of the fuzzer's cases."""

import re

from tests.support.child import python


def test_a_minute_of_damaged_files():
    report = python("-m", "tests.robustness.fuzz", "--seconds", 60)
    # Damage that was always refused, or never, would test little.
    for kind in ("tflite", "onnx", "statistics", "samples", "labels"):
        assert re.findall(rf"{kind} +(ran|refused)", report) == ["ran", "refused"], report
