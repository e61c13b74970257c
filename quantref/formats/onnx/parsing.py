"""Parsing a model with one copy of its weights.

Protobuf copies every byte that it parses, and again when a field is read. So the large
initializers' bytes are found in the wire format and read from the file on their own.
"""

import io
from collections.abc import Iterator
from typing import BinaryIO

from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped]
from onnx import GraphProto, ModelProto, TensorProto

from quantref.errors import QuantrefError

_LARGE = 4096
_MAX_FIELDS = 100_000

# Wire types.
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}

# Where a message or a field starts and ends in the file.
Span = tuple[int, int]


def parse(file: BinaryIO) -> tuple[ModelProto, dict[str, bytes]]:
    """The model, and the raw data of each initializer that it leaves out, by name."""
    model, raw = ModelProto(), {}
    whole = (0, file.seek(0, io.SEEK_END))
    try:
        for graph in _merge_but_large(model, file, whole, ModelProto.GRAPH_FIELD_NUMBER):
            parts = _merge_but_large(model.graph, file, graph, GraphProto.INITIALIZER_FIELD_NUMBER)
            for part in parts:
                tensor = model.graph.initializer.add()
                for data in _merge_but_large(tensor, file, part, TensorProto.RAW_DATA_FIELD_NUMBER):
                    raw[tensor.name] = _read(file, *data)
    except (DecodeError, UnicodeDecodeError, IndexError):
        raise QuantrefError("this is not an ONNX file, or it is truncated or damaged") from None
    return model, raw


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _merge_but_large(message: Message, file: BinaryIO, span: Span, number: int) -> list[Span]:
    """Parse `span` into `message`, but return the large fields that have this number."""
    large, (merged, last) = [], span
    for count, (tag, start, payload, end) in enumerate(_fields(file, span)):
        if count == _MAX_FIELDS:
            # So long a list holds no large entries to speak of, and protobuf is quicker.
            break
        if tag == number << 3 | _DELIMITED and end - payload >= _LARGE:
            message.MergeFromString(_read(file, merged, start))
            large.append((payload, end))
            merged = end
    message.MergeFromString(_read(file, merged, last))
    return large


def _fields(file: BinaryIO, span: Span) -> Iterator[tuple[int, int, int, int]]:
    """Each field's tag, its start, the start of its payload and its end."""
    end, last = span
    while (start := end) < last:
        file.seek(start)
        tag = _varint(file)
        if tag & 7 == _VARINT:
            _varint(file)
            length = 0
        else:
            length = _varint(file) if tag & 7 == _DELIMITED else _FIXED_WIDTHS.get(tag & 7, last)
        payload = file.tell()
        end = payload + length
        if end > last:
            raise DecodeError
        yield tag, start, payload, end


def _varint(file: BinaryIO) -> int:
    number = 0
    for index in range(10):
        byte = file.read(1)[0]
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number
    raise DecodeError
