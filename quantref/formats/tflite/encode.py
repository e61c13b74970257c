"""From records to the bytes of a TFLite file."""

import hashlib
import io
import zipfile
from collections.abc import Iterable
from typing import Any

import flatbuffers
import numpy as np
import tflite

from quantref.errors import require
from quantref.formats.tflite import records
from quantref.formats.tflite.records import Model, Operation, Signature, Subgraph, Tensor

ALIGNMENT = 16
# A flatbuffer ends at 2 GB, so larger weights follow it.
MAX_INLINE_BYTES = (2 << 30) - (256 << 20)

_LAST_BYTE_CODE = tflite.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES


def encode(model: Model, max_inline_bytes: int = MAX_INLINE_BYTES) -> bytes:
    buffers = _Buffers(model)
    file = io.BytesIO()
    if sum(array.size for array in buffers.arrays) <= max_inline_bytes:
        file.write(_Encoder(buffers).model(model))
    else:
        # The flatbuffer has one length whatever its offsets, so a first encoding measures it.
        start = _aligned(len(_Encoder(buffers, start=ALIGNMENT).model(model)))
        file.write(_Encoder(buffers, start).model(model))
        for array in buffers.arrays:
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.write(array.data)
    if model.associated_files:
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in model.associated_files.items():
                archive.writestr(zipfile.ZipInfo(name), content)
    return file.getvalue()


def _aligned(size: int) -> int:
    return size + -size % ALIGNMENT


class _Buffers:
    """The distinct byte strings of a model. Buffer 0 is the empty one."""

    def __init__(self, model: Model) -> None:
        self.arrays: list[np.ndarray] = []
        self._indices: dict[bytes, int] = {}
        self.of_tensor = {
            id(tensor): self._index(tensor.data)
            for subgraph in model.subgraphs
            for tensor in subgraph.tensors
        }
        self.of_metadata = {
            name: self._index(np.frombuffer(content, np.uint8))
            for name, content in model.metadata.items()
        }

    def _index(self, array: np.ndarray | None) -> int:
        if array is None or array.size == 0:
            return 0
        digest = hashlib.sha256(array.data).digest()
        if digest not in self._indices:
            self.arrays.append(array)
            self._indices[digest] = len(self.arrays)
        return self._indices[digest]


class _Encoder:
    """Builds the flatbuffer. With `start`, its buffers lie outside it, from that offset on."""

    def __init__(self, buffers: _Buffers, start: int | None = None) -> None:
        self._builder = flatbuffers.Builder()
        self._buffers = buffers
        self._start = start
        self._codes: dict[tuple[str, str, int], int] = {}

    def model(self, model: Model) -> bytearray:
        buffers = [self._table("Buffer"), *map(self._buffer, self._buffers.arrays)]
        subgraphs = self._tables(map(self._subgraph, model.subgraphs))
        metadata = (
            self._table("Metadata", Name=name, Buffer=index)
            for name, index in self._buffers.of_metadata.items()
        )
        root = self._table(
            "Model",
            Version=records.SCHEMA_VERSION,
            OperatorCodes=self._tables(self._operator_code(*code) for code in self._codes),
            Subgraphs=subgraphs,
            Description=model.description,
            Buffers=self._tables(buffers),
            Metadata=self._tables(metadata),
            SignatureDefs=self._tables(map(self._signature, model.signatures)),
        )
        self._builder.Finish(root, records.IDENTIFIER)
        return self._builder.Output()

    def _table(self, table: str, **fields: Any) -> int:
        """Fields are numbers, offsets, strings, arrays, or None to leave one out."""
        builder = self._builder
        for name, value in fields.items():
            if isinstance(value, str):
                fields[name] = builder.CreateString(value, errors="replace")
            elif isinstance(value, np.ndarray):
                fields[name] = builder.CreateNumpyVector(value)
        getattr(tflite, f"{table}Start")(builder)
        for name, value in fields.items():
            if value is not None:
                getattr(tflite, f"{table}Add{name}")(builder, value)
        return builder.EndObject()

    def _tables(self, tables: Iterable[int]) -> int:
        offsets = list(tables)
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return self._builder.EndVector()

    def _buffer(self, array: np.ndarray) -> int:
        if self._start is None:
            self._builder.Prep(ALIGNMENT, array.size)
            return self._table("Buffer", Data=array)
        offset = self._start
        self._start += _aligned(array.size)
        return self._table("Buffer", Offset=offset, Size=array.size)

    def _operator_code(self, name: str, custom_name: str, version: int) -> int:
        require(hasattr(tflite.BuiltinOperator, name), f"{name} is too new to be written")
        number = getattr(tflite.BuiltinOperator, name)
        return self._table(
            "OperatorCode",
            DeprecatedBuiltinCode=min(number, _LAST_BYTE_CODE),
            CustomCode=custom_name or None,
            Version=version,
            BuiltinCode=number,
        )

    def _subgraph(self, subgraph: Subgraph) -> int:
        return self._table(
            "SubGraph",
            Tensors=self._tables(map(self._tensor, subgraph.tensors)),
            Inputs=_int32(subgraph.inputs),
            Outputs=_int32(subgraph.outputs),
            Operators=self._tables(map(self._operation, subgraph.operations)),
            Name=subgraph.name,
        )

    def _tensor(self, tensor: Tensor) -> int:
        require(not tensor.unsupported, f"cannot write '{tensor.name}': {tensor.unsupported}")
        quantization = None
        if tensor.scale is not None:
            quantization = self._table(
                "QuantizationParameters",
                Scale=tensor.scale,
                ZeroPoint=tensor.zero_point,
                QuantizedDimension=tensor.quantized_dimension,
            )
        return self._table(
            "Tensor",
            Shape=_int32(tensor.shape),
            Type=tensor.type,
            Buffer=self._buffers.of_tensor[id(tensor)],
            Name=tensor.name,
            Quantization=quantization,
            IsVariable=tensor.is_variable,
            ShapeSignature=_int32(tensor.shape_signature) if tensor.shape_signature else None,
            HasRank=True,
        )

    def _operation(self, operation: Operation) -> int:
        code = (operation.name, operation.custom_name, operation.version)
        fields: dict[str, Any] = {}
        for union in records.OPTION_TABLES:
            if member := getattr(getattr(tflite, union), operation.options_table, 0):
                fields[f"{union}Type"] = member
                fields[union] = self._table(operation.options_table, **operation.options)
        if operation.custom_options:
            fields["CustomOptions"] = np.frombuffer(operation.custom_options, np.uint8)
        return self._table(
            "Operator",
            OpcodeIndex=self._codes.setdefault(code, len(self._codes)),
            Inputs=_int32(operation.inputs),
            Outputs=_int32(operation.outputs),
            Intermediates=_int32(operation.intermediates) if operation.intermediates else None,
            **fields,
        )

    def _signature(self, signature: Signature) -> int:
        def entries(indices: dict[str, int]) -> int:
            return self._tables(
                self._table("TensorMap", Name=name, TensorIndex=index)
                for name, index in indices.items()
            )

        return self._table(
            "SignatureDef",
            Inputs=entries(signature.inputs),
            Outputs=entries(signature.outputs),
            SignatureKey=signature.key,
            SubgraphIndex=signature.subgraph,
        )


def _int32(numbers: list[int]) -> np.ndarray:
    require(max(numbers, default=0) < 2**31, f"{numbers} is past TFLite's 32-bit sizes")
    return np.array(numbers, np.int32)
