"""Optional test material, kept outside the repository. Tests that need it skip without it."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("QUANTREF_SHARED", Path(__file__).parents[3] / "shared"))

# The 8-bit models of the speed tables.
TFLITE_INT8 = [
    "ad01_int8",
    "kws_ref_model",
    "vww_96_int8",
    "pretrainedResnet_quant",
    "mobilenet_v1_0.25_128_quant",
    "mobilenet_v2_1.0_224_quant",
    "tf2_mobilenet_v2_1.0_224_ptq",
    "deeplabv3_mnv2_dm05_pascal_quant",
]


def shared_path(relative):
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"{relative} is not in the optional test material (set QUANTREF_SHARED)")
    return path
