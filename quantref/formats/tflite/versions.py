"""The types that each builtin takes, and the operator version that they need.

A runtime refuses an operator whose version it does not know, so a file names the lowest that has
the features in use. The numbers are those of LiteRT's converter.
"""

import numpy as np

from quantref.formats.tflite.mapping import Written, expressible
from quantref.formats.tflite.plain_types import takes_plain
from quantref.graph import TensorType

# The builtins with kernels for quantized tensors, and their versions for uint8, int8 and int16.
# Zero means that there is no such kernel.
_QUANTIZED = {
    "ABS": (0, 2, 3),
    "ADD": (1, 2, 3),
    "ARG_MAX": (1, 2, 0),
    "ARG_MIN": (1, 2, 0),
    "AVERAGE_POOL_2D": (1, 2, 3),
    "BATCH_MATMUL": (0, 2, 3),
    "BATCH_TO_SPACE_ND": (1, 2, 4),
    "BROADCAST_TO": (2, 3, 3),
    "CONCATENATION": (1, 2, 3),
    "CONV_2D": (1, 3, 4),
    "DEPTHWISE_CONV_2D": (1, 3, 5),
    "DEPTH_TO_SPACE": (1, 2, 0),
    "DEQUANTIZE": (1, 2, 3),
    "DIV": (1, 1, 1),
    "ELU": (0, 1, 0),
    "EQUAL": (1, 2, 5),
    "EXP": (0, 2, 2),
    "FILL": (0, 3, 3),
    "FULLY_CONNECTED": (1, 4, 7),
    "GATHER": (1, 2, 4),
    "GATHER_ND": (1, 1, 3),
    "GELU": (2, 2, 2),
    "GREATER": (1, 2, 0),
    "GREATER_EQUAL": (1, 2, 3),
    "HARD_SWISH": (1, 1, 0),
    "L2_NORMALIZATION": (1, 2, 0),
    "LEAKY_RELU": (1, 1, 2),
    "LESS": (1, 2, 3),
    "LESS_EQUAL": (1, 2, 0),
    "LOG": (0, 2, 2),
    "LOGISTIC": (1, 2, 3),
    "LOG_SOFTMAX": (1, 2, 0),
    "MAXIMUM": (1, 2, 4),
    "MAX_POOL_2D": (1, 2, 3),
    "MEAN": (1, 2, 3),
    "MINIMUM": (1, 2, 4),
    "MIRROR_PAD": (1, 2, 3),
    "MUL": (1, 2, 4),
    "NOT_EQUAL": (1, 2, 4),
    "PAD": (1, 2, 3),
    "PADV2": (1, 2, 3),
    "PRELU": (1, 1, 0),
    "QUANTIZE": (1, 1, 2),
    "REDUCE_MAX": (1, 2, 3),
    "REDUCE_MIN": (1, 2, 3),
    "REDUCE_PROD": (0, 2, 2),
    "RELU": (2, 2, 3),
    "RELU6": (1, 2, 3),
    "RELU_0_TO_1": (1, 1, 0),
    "RELU_N1_TO_1": (1, 1, 0),
    "RESHAPE": (1, 1, 1),
    "RESIZE_BILINEAR": (1, 2, 4),
    "RESIZE_NEAREST_NEIGHBOR": (1, 2, 4),
    "RSQRT": (0, 2, 3),
    "SELECT_V2": (1, 1, 1),
    "SHAPE": (1, 1, 1),
    "SOFTMAX": (1, 2, 3),
    "SPACE_TO_BATCH_ND": (1, 2, 4),
    "SPACE_TO_DEPTH": (1, 2, 0),
    "SPLIT": (1, 2, 4),
    "SPLIT_V": (1, 2, 1),
    "SQRT": (0, 2, 2),
    "SQUARED_DIFFERENCE": (0, 2, 0),
    "STRIDED_SLICE": (1, 2, 1),
    "SUB": (1, 2, 5),
    "SUM": (1, 2, 1),
    "TANH": (1, 2, 3),
    "TILE": (1, 3, 0),
    "TOPK_V2": (1, 2, 3),
    "TRANSPOSE": (1, 2, 5),
    "TRANSPOSE_CONV": (1, 2, 2),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (0, 1, 5),
    "CUSTOM TFLite_Detection_PostProcess": (1, 0, 0),
}
_CODE_TYPES = ("uint8", "int8", "int16")

_PLAIN = {
    "ABS": {"int16": 4, "int32": 5},
    "ADD": {"int64": 4, "int16": 5},
    "ARG_MAX": {"bool": 3},
    "ARG_MIN": {"bool": 3},
    "CAST": {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5, "bfloat16": 7},
    "DEQUANTIZE": {"float16": 3, "int4": 6},
    "FILL": {"bool": 2},
    "FLOOR_DIV": {"float32": 2, "int8": 3, "int16": 3},
    "FLOOR_MOD": {"int8": 2, "int16": 2},
    "GATHER": {"bool": 3, "int4": 7},
    "GATHER_ND": {"bool": 5},
    "MUL": {"int64": 5, "complex64": 6, "int16": 7, "uint32": 7},
    "PAD": {"bool": 5},
    "PADV2": {"bool": 5},
    "RANGE": {"int64": 2},
    "SIGN": {"int32": 2},
    "SPLIT": {"int32": 3},
    "STRIDED_SLICE": {"bool": 3, "uint32": 7},
    "SUB": {"int64": 4},
    "TRANSPOSE": {"bool": 3},
}
# The versions that first took more than four axes.
_HIGH_RANK = {
    "DIV": 2,
    "MAXIMUM": 3,
    "MINIMUM": 3,
    "PAD": 4,
    "PADV2": 4,
    "STRIDED_SLICE": 4,
    "SUB": 3,
    "TRANSPOSE": 4,
}
# The versions that first took an option, when it is set.
_OPTIONS = {
    "BATCH_MATMUL": {"AsymmetricQuantizeInputs": 4},
    "CONV_2D": {"QuantizedBiasType": 8},
    "FULLY_CONNECTED": {"KeepNumDims": 5, "AsymmetricQuantizeInputs": 9, "QuantizedBiasType": 11},
    "GATHER": {"BatchDims": 5},
    "RESIZE_BILINEAR": {"HalfPixelCenters": 3},
    "RESIZE_NEAREST_NEIGHBOR": {"HalfPixelCenters": 3, "AlignCorners": 3},
    "TRANSPOSE_CONV": {"FusedActivationFunction": 4, "QuantizedBiasType": 5},
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {"AsymmetricQuantizeInputs": 3},
}
# For quantized weights: under float activations, the same with scales by channel, and as int4.
_WEIGHTS = {
    "BATCH_MATMUL": (1, 1, 1),
    "CONV_2D": (2, 5, 7),
    "DEPTHWISE_CONV_2D": (4, 6, 7),
    "FULLY_CONNECTED": (3, 12, 10),
    "TRANSPOSE_CONV": (2, 2, 2),
}
# The scales that some builtins demand of an 8-bit output.
_FIXED_SCALES = {"L2_NORMALIZATION": 1 / 128, "LOG_SOFTMAX": 1 / 16, "LOGISTIC": 1 / 256}
_DATA_POSITIONS = {"FILL": 1, "SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}


def _input_type(form: Written, position: int | None = None) -> TensorType:
    value = form.inputs[_DATA_POSITIONS.get(form.name, 0) if position is None else position]
    assert value is not None
    return value.type


def _code_version(name: str, dtype: np.dtype) -> int:
    return dict(zip(_CODE_TYPES, _QUANTIZED.get(name, ()), strict=False)).get(dtype.name, 0)


def check_types(form: Written) -> None:
    """Raise Inexpressible if the builtin has no kernel for its tensors' types."""
    x, y = _input_type(form), form.outputs[0].type
    for kind in (x, y) if form.name == "CAST" else (x,):
        expressible(
            kind.quant or takes_plain(form.name, kind.dtype), f"{form.name} on plain {kind.dtype}"
        )
    # A softmax from int8 spreads its result over all int16 codes.
    for kind in (x,) if form.name == "SOFTMAX" else (x, y):
        expressible(
            kind.dtype != np.int16 or not kind.quant or not kind.quant.zero_point.any(),
            "int16 tensors with a zero point",
        )
    if form.name in ("QUANTIZE", "DEQUANTIZE", "SHAPE"):
        _check_conversion(form.name, x, y)
        return
    if y.quant is not None and y.dtype.itemsize == 1 and form.name in _FIXED_SCALES:
        is_fixed = (y.quant.scale == _FIXED_SCALES[form.name]).all()
        expressible(is_fixed, f"{form.name} to a scale other than {_FIXED_SCALES[form.name]}")
    if x.quant is not None:
        expressible(_code_version(form.name, x.dtype), f"quantized {form.name} on {x.dtype}")
        expressible(x.quant.axis is None, f"{form.name} on scales by channel")
    if form.name in _WEIGHTS:
        _check_weights(form.name, x, _input_type(form, 1))
    if (x.quant or y.quant) and y.dtype.name not in ("bool", "int32", "int64"):
        changes_type = form.name in ("SOFTMAX", "CUSTOM TFLite_Detection_PostProcess")
        expressible(
            x.dtype == y.dtype or (changes_type and x.quant),
            f"{form.name} from {x.dtype} to {y.dtype}",
        )


def _check_conversion(name: str, x: TensorType, y: TensorType) -> None:
    if name == "QUANTIZE":
        is_wide = y.dtype == np.int32 and x.dtype in (np.int8, np.int16)
        expressible(y.dtype.name in _CODE_TYPES or is_wide, f"QUANTIZE from {x.dtype} to {y.dtype}")
    elif name == "DEQUANTIZE" and x.quant:
        expressible(x.dtype.name in (*_CODE_TYPES, "int4"), f"DEQUANTIZE of {x.dtype}")


def _check_weights(name: str, x: TensorType, w: TensorType) -> None:
    expressible(0 not in w.shape, f"{name} with empty weights")
    expressible(w.quant or (w.dtype == x.dtype and not x.quant), f"{name} of {x} and {w}")
    if w.quant is None:
        return
    is_signed = w.dtype.name in ("int8", "int4")
    expressible(w.dtype == x.dtype or (is_signed and x.dtype != np.uint8), f"{name} of {x} and {w}")
    if (name == "BATCH_MATMUL" and x.quant) or x.dtype == np.uint8:
        expressible(w.quant.axis is None, f"{x.dtype} {name} with scales by channel")
    else:
        expressible(not w.quant.zero_point.any(), f"{name} whose {w.dtype} weights are asymmetric")


def version_of(form: Written) -> int:
    name, x, y = form.name, _input_type(form), form.outputs[0].type
    plain = _PLAIN.get(name, {})
    needed = [1, plain.get(x.dtype.name, 1), _code_version(name, x.dtype)]
    if x.quant is not None and x.dtype.name in _CODE_TYPES:
        needed = [1, _code_version(name, x.dtype)]
    needed += [n for key, n in _OPTIONS.get(name, {}).items() if form.options.get(key)]
    if y.rank > 4:
        needed.append(_HIGH_RANK.get(name, 1))
    if name in _WEIGHTS and (weights := _input_type(form, 1).quant):
        hybrid, hybrid_by_channel, four_bits = _WEIGHTS[name]
        if x.quant is None:
            needed.append(hybrid if weights.axis is None else hybrid_by_channel)
        if weights.dtype.name == "int4":
            needed.append(four_bits)
    return max(*needed, _feature_version(form, x, y, plain))


def _feature_version(form: Written, x: TensorType, y: TensorType, plain: dict[str, int]) -> int:
    match form.name:
        case "BROADCAST_TO":
            return 2
        case "CAST":
            return plain.get(y.dtype.name, 1)
        case "CONV_2D" if x.shape[3] != _input_type(form, 1).shape[3]:
            return 6
        case "DEPTHWISE_CONV_2D":
            return min(2, form.options["DilationHFactor"] * form.options["DilationWFactor"])
        case "DEQUANTIZE" if x.quant and x.quant.axis is not None:
            return 5
        case "QUANTIZE" if y.quant:
            return 3 if y.quant.axis is not None else _code_version("QUANTIZE", y.dtype)
        case "MUL" if x.quant and y.quant:
            return 3 if x.quant.scale * _input_type(form, 1).params.scale >= y.quant.scale else 1
        case "SPACE_TO_BATCH_ND" | "BATCH_TO_SPACE_ND" if x.rank != 4:
            return 3
        case "TRANSPOSE" if x.rank > 5:
            return 6
        case "TRANSPOSE_CONV" if len(form.inputs) == 4:
            return 3
    return 1
