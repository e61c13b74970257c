"""From the bytes of a TFLite file to records. Nothing in the file is trusted."""

import io
import struct
import zipfile
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import tflite

from quantref.errors import QuantrefError, require
from quantref.formats.tflite import records
from quantref.formats.tflite.records import Model, Operation, Signature, Subgraph, Tensor

# Tables may point at shared vectors, so a small file could unfold without bound. Decoding stops
# once it has copied this many times the file's size.
_MAX_EXPANSION = 4
_TABLE_BYTES = 16
MAX_ASSOCIATED_BYTES = 64 << 20

_EMPTY_TABLE = struct.pack("<IHHi", 8, 4, 4, 4)
_EXTERNAL_BUFFER_SLOT = 24  # Tensor.external_buffer, which is newer than the bindings


def decode(data: bytes) -> Model:
    require(data[4:8] == records.IDENTIFIER, "not a TFLite model: the TFL3 marker is missing")
    try:
        return _Decoder(data).model()
    except (struct.error, IndexError, TypeError, ValueError, OverflowError):
        # The bindings check no offsets themselves; these come from the reads that they make.
        raise QuantrefError("the file is truncated or corrupt; fetch or export it again") from None


@cache
def default_options(table: str) -> dict[str, Any]:
    return _Decoder(_EMPTY_TABLE).fields(getattr(tflite, table).GetRootAs(_EMPTY_TABLE))


@cache
def _field_names(table: str) -> list[str]:
    return [name for name in vars(getattr(tflite, table)) if hasattr(tflite, f"{table}Add{name}")]


class _Decoder:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._budget = _MAX_EXPANSION * len(data)
        self._buffers: list[np.ndarray | None] = []
        self._codes: list[tuple[str, str, int]] = []

    def model(self) -> Model:
        root = tflite.Model.GetRootAs(self._data)
        version = root.Version()
        require(version == records.SCHEMA_VERSION, f"schema version {version} is not supported")
        self._buffers = self._each(root, "Buffers", self._buffer)
        self._codes = self._each(root, "OperatorCodes", self._operator_code)
        return Model(
            self._each(root, "Subgraphs", self._subgraph),
            self._each(root, "SignatureDefs", self._signature),
            self._text(root.Description()),
            dict(self._each(root, "Metadata", self._metadata)),
            _associated_files(self._data),
        )

    def fields(self, table: Any) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name in _field_names(type(table).__name__):
            if hasattr(table, f"{name}AsNumpy"):
                values[name] = self._vector(getattr(table, f"{name}AsNumpy")())
            elif isinstance(value := getattr(table, name)(), bytes):
                values[name] = self._text(value)
            else:
                values[name] = value
        return values

    def _spend(self, count: int) -> None:
        self._budget -= count
        require(self._budget >= 0, "the file is corrupt: it declares more than it holds")

    def _each(self, table: Any, name: str, convert: Callable[[Any], Any]) -> list[Any]:
        count = getattr(table, f"{name}Length")()
        self._spend(count * _TABLE_BYTES)
        element = getattr(table, name)
        return [convert(element(index)) for index in range(count)]

    def _vector(self, array: np.ndarray | int) -> np.ndarray | None:
        # The bindings return 0 for a vector that is absent.
        if isinstance(array, int) or array.size == 0:
            return None
        self._spend(array.size)
        return array

    def _numbers(self, array: np.ndarray | int) -> list[int]:
        vector = self._vector(array)
        return [] if vector is None else vector.tolist()

    def _bytes(self, array: np.ndarray | int | None) -> bytes:
        vector = None if array is None else self._vector(array)
        return b"" if vector is None else vector.tobytes()

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _outside(self, offset: int, size: int) -> np.ndarray | int:
        """Bytes that follow the flatbuffer. Offsets 0 and 1 are placeholders."""
        return np.frombuffer(self._data, np.uint8, size, offset) if offset > 1 else 0

    def _buffer(self, buffer: Any) -> np.ndarray | None:
        data = buffer.DataAsNumpy()
        if isinstance(data, int) or data.size == 0:
            data = self._outside(buffer.Offset(), buffer.Size())
        return None if isinstance(data, int) or data.size == 0 else data

    def _operator_code(self, code: Any) -> tuple[str, str, int]:
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        name = records.OPERATOR_NAMES.get(number, f"builtin {number}")
        return name, self._text(code.CustomCode()), code.Version()

    def _subgraph(self, subgraph: Any) -> Subgraph:
        return Subgraph(
            self._text(subgraph.Name()),
            self._each(subgraph, "Tensors", self._tensor),
            self._numbers(subgraph.InputsAsNumpy()),
            self._numbers(subgraph.OutputsAsNumpy()),
            self._each(subgraph, "Operators", self._operation),
        )

    def _tensor(self, table: Any) -> Tensor:
        buffer = table.Buffer()
        tensor = Tensor(
            self._text(table.Name()),
            self._numbers(table.ShapeAsNumpy()),
            table.Type(),
            self._buffers[buffer] if buffer else None,
            shape_signature=self._numbers(table.ShapeSignatureAsNumpy()),
            is_variable=table.IsVariable(),
        )
        if (quantization := table.Quantization()) is not None:
            tensor.scale = self._vector(quantization.ScaleAsNumpy())
            tensor.zero_point = self._vector(quantization.ZeroPointAsNumpy())
            tensor.quantized_dimension = quantization.QuantizedDimension()
            if quantization.DetailsType():
                tensor.unsupported = "blockwise or custom quantization"
        if table.Sparsity() is not None:
            tensor.unsupported = "sparse storage"
        if table._tab.Offset(_EXTERNAL_BUFFER_SLOT):
            tensor.unsupported = "data in another file"
        return tensor

    def _operation(self, table: Any) -> Operation:
        name, custom_name, version = self._codes[table.OpcodeIndex()]
        operation = Operation(
            name,
            self._numbers(table.InputsAsNumpy()),
            self._numbers(table.OutputsAsNumpy()),
            intermediates=self._numbers(table.IntermediatesAsNumpy()),
            custom_name=custom_name,
            version=version,
        )
        if name == "CUSTOM":
            large = self._outside(table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize())
            operation.custom_options = self._bytes(large) or self._bytes(
                table.CustomOptionsAsNumpy()
            )
        for union, names in records.OPTION_TABLES.items():
            code = getattr(table, f"{union}Type")()
            if code and hasattr(tflite, names.get(code, "")):
                if (member := getattr(table, union)()) is not None:
                    options = getattr(tflite, names[code])()
                    options.Init(member.Bytes, member.Pos)
                    operation.options_table, operation.options = names[code], self.fields(options)
                break
        return operation

    def _signature(self, table: Any) -> Signature:
        def entry(tensor_map: Any) -> tuple[str, int]:
            return self._text(tensor_map.Name()), tensor_map.TensorIndex()

        return Signature(
            self._text(table.SignatureKey()),
            table.SubgraphIndex(),
            dict(self._each(table, "Inputs", entry)),
            dict(self._each(table, "Outputs", entry)),
        )

    def _metadata(self, table: Any) -> tuple[str, bytes]:
        return self._text(table.Name()), self._bytes(self._buffers[table.Buffer()])


def _associated_files(data: bytes) -> dict[str, bytes]:
    """Labels and the like, which the metadata tools append to a model as a zip archive."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, NotImplementedError):
        return {}
    members = archive.infolist()
    require(
        sum(member.file_size for member in members) <= MAX_ASSOCIATED_BYTES,
        f"the associated files are larger than {MAX_ASSOCIATED_BYTES >> 20} MB",
    )
    # Only these methods stop at the declared size while they expand.
    bounded = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    require(
        all(member.compress_type in bounded for member in members),
        "the associated files are neither stored nor deflated",
    )
    try:
        return {member.filename: archive.open(member).read(member.file_size) for member in members}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise QuantrefError(f"the associated files are corrupt: {error}") from None
