"""The element types, other than quantized ones, that each builtin has a kernel for.

Many kernels take any 8-bit or 16-bit tensor for a quantized one, and compute nonsense on it.
"""

import numpy as np

_NARROW = "int8 uint8 int16"
_COMPARISONS = "GREATER GREATER_EQUAL LESS LESS_EQUAL"
_COPYING = """
    BROADCAST_TO CONCATENATION FILL GATHER GATHER_ND PAD PADV2 SELECT_V2 STRIDED_SLICE TRANSPOSE
"""

# Each takes float32 too, as do all that are not listed.
_FAMILIES = {
    f"ADD SUB MUL FLOOR_MOD NEG MEAN SUM REDUCE_PROD CUMSUM RANGE {_COMPARISONS}": "int32 int64",
    "ABS DIV FLOOR_DIV POW SIGN SQUARED_DIFFERENCE": "int32",
    "EQUAL NOT_EQUAL": "int32 int64 bool",
    "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY": "bool",
    "BITWISE_XOR RIGHT_SHIFT": f"{_NARROW} uint16 int32 uint32",
    "ARG_MAX ARG_MIN": "int8 uint8 int32 bool",
    "MAXIMUM MINIMUM REDUCE_MAX REDUCE_MIN TOPK_V2 MIRROR_PAD SPLIT SPLIT_V": (
        f"{_NARROW} int32 int64"
    ),
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND DEPTH_TO_SPACE SPACE_TO_DEPTH": "int8 uint8 int32 int64",
    "MAX_POOL_2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": "int8 uint8",
    "TILE": "int8 uint8 int32 int64 bool",
    _COPYING: f"{_NARROW} int32 int64 bool",
    "CAST": f"{_NARROW} uint16 int32 uint32 int64 bool float16 bfloat16 float64 complex64",
    "DEQUANTIZE": "float16",
}
_TYPES = {name: types.split() for names, types in _FAMILIES.items() for name in names.split()}
_ANY_TYPE = ("EXPAND_DIMS", "RESHAPE", "SHAPE")


def takes_plain(name: str, dtype: np.dtype) -> bool:
    return dtype == np.float32 or name in _ANY_TYPE or dtype.name in _TYPES.get(name, ())
