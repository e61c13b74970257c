"""Parsing a model without copying its weights.

Protobuf copies every byte that it parses, and again when a field is read. So the large
initializers' bytes are found in the wire format and left where they are.
"""

from collections.abc import Iterator

from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped]
from onnx import GraphProto, ModelProto, TensorProto

from quantref.errors import QuantrefError, require

_LARGE = 16384
_MAX_FIELDS = 2_000_000

# Wire types.
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


def parse(data: bytes) -> tuple[ModelProto, dict[str, memoryview]]:
    """The model, and the raw data of each initializer that it leaves out, by name."""
    model, raw = ModelProto(), {}
    try:
        for graph in _merge_but_large(model, memoryview(data), ModelProto.GRAPH_FIELD_NUMBER):
            for part in _merge_but_large(model.graph, graph, GraphProto.INITIALIZER_FIELD_NUMBER):
                tensor = model.graph.initializer.add()
                for stored in _merge_but_large(tensor, part, TensorProto.RAW_DATA_FIELD_NUMBER):
                    raw[tensor.name] = stored
    except (DecodeError, UnicodeDecodeError, IndexError):
        raise QuantrefError("this is not an ONNX file, or it is truncated or damaged") from None
    return model, raw


def _merge_but_large(message: Message, data: memoryview, number: int) -> list[memoryview]:
    """Parse `data` into `message`, but return the large fields that have this number."""
    large, merged = [], 0
    for count, (tag, start, payload, end) in enumerate(_fields(data)):
        require(count < _MAX_FIELDS, f"the file has a list of over {_MAX_FIELDS:,} entries")
        if tag == number << 3 | _DELIMITED and end - payload >= _LARGE:
            message.MergeFromString(data[merged:start])
            large.append(data[payload:end])
            merged = end
    message.MergeFromString(data[merged:])
    return large


def _fields(data: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Each field's tag, its start, the start of its payload and its end."""
    end = 0
    while (start := end) < len(data):
        tag, payload = _varint(data, start)
        if tag & 7 == _VARINT:
            _, end = _varint(data, payload)
        elif tag & 7 == _DELIMITED:
            length, payload = _varint(data, payload)
            end = payload + length
        else:
            end = payload + _FIXED_WIDTHS.get(tag & 7, len(data))
        if end > len(data):
            raise DecodeError
        yield tag, start, payload, end


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """A number, and the position after it."""
    number = 0
    for index in range(10):
        byte = data[position + index]
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number, position + index + 1
    raise DecodeError
