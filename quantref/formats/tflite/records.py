"""A TFLite file as plain records, between its bytes and a graph."""

from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
import tflite

from quantref.errors import QuantrefError

IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
ABSENT = -1  # the tensor index of an optional operand that is left out


def enum_names(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if not name.startswith("_")}


OPERATOR_NAMES = enum_names(tflite.BuiltinOperator)
# An operator has two unions of option tables, since the first is nearly full.
OPTION_TABLES = {
    "BuiltinOptions": enum_names(tflite.BuiltinOptions),
    "BuiltinOptions2": enum_names(tflite.BuiltinOptions2),
}
_TYPE_NAMES = enum_names(tflite.TensorType)
_DTYPES = {
    code: np.dtype(getattr(ml_dtypes, name.lower(), name.lower()))
    for code, name in _TYPE_NAMES.items()
    if name not in ("STRING", "RESOURCE", "VARIANT")
}
_TYPE_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def dtype_of(code: int) -> np.dtype:
    if code not in _DTYPES:
        raise QuantrefError(f"tensors of type {_TYPE_NAMES.get(code, code)} are not supported")
    return _DTYPES[code]


def type_code(dtype: np.dtype | str) -> int:
    if np.dtype(dtype) not in _TYPE_CODES:
        raise QuantrefError(f"TFLite has no {dtype} tensors")
    return _TYPE_CODES[np.dtype(dtype)]


@dataclass
class Tensor:
    name: str
    shape: list[int]
    type: int
    data: np.ndarray | None = None  # bytes, as uint8
    scale: np.ndarray | None = None
    zero_point: np.ndarray | None = None
    quantized_dimension: int = 0
    shape_signature: list[int] = field(default_factory=list)
    is_variable: bool = False
    unsupported: str = ""  # a way of storing it that these records cannot hold


@dataclass
class Operation:
    """`name` is a builtin's, or "CUSTOM". `options` has the schema's fields, in CamelCase."""

    name: str
    inputs: list[int]
    outputs: list[int]
    options_table: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    intermediates: list[int] = field(default_factory=list)
    custom_name: str = ""
    custom_options: bytes = b""
    version: int = 1


@dataclass
class Subgraph:
    name: str
    tensors: list[Tensor]
    inputs: list[int]
    outputs: list[int]
    operations: list[Operation]


@dataclass
class Signature:
    """Public names for the inputs and outputs of a subgraph, each with its tensor's index."""

    key: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass
class Model:
    subgraphs: list[Subgraph]
    signatures: list[Signature] = field(default_factory=list)
    description: str = ""
    metadata: dict[str, bytes] = field(default_factory=dict)
    associated_files: dict[str, bytes] = field(default_factory=dict)
