"""ONNX's element types and stored tensors, as NumPy's."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from quantref.errors import QuantrefError, require
from quantref.graph import TensorType

_UNSUPPORTED = ("UNDEFINED", "STRING", "COMPLEX64", "COMPLEX128")
_DTYPES = {
    code: np.dtype(helper.tensor_dtype_to_np_dtype(code))
    for name, code in TensorProto.DataType.items()
    if name not in _UNSUPPORTED
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


@dataclass(frozen=True)
class Folder:
    """Where a model's external data may lie, and the files that were read from there."""

    path: Path
    files: set[Path] = field(default_factory=set)


def dtype_of(code: int) -> np.dtype:
    if code not in _DTYPES:
        known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if known else code
        raise QuantrefError(f"tensors of type {name} are not supported")
    return _DTYPES[code]


def code_of(dtype: np.dtype | str) -> int:
    if np.dtype(dtype) not in _CODES:
        raise QuantrefError(f"ONNX has no type for {dtype}")
    return _CODES[np.dtype(dtype)]


def array_of(tensor: TensorProto, folder: Folder, stored: bytes | None = None) -> np.ndarray:
    """A stored tensor's values: in the message, in `stored`, or in a file in or below `folder`."""
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    try:
        size = TensorType(shape, dtype).nbytes
    except QuantrefError as error:
        raise QuantrefError(f"'{tensor.name}': {error}") from None
    if tensor.data_location == TensorProto.EXTERNAL:
        stored = _external_bytes(tensor, size, folder)
    try:
        if stored is None:
            array = numpy_helper.to_array(tensor)
        elif len(stored) == size and dtype.kind in "fiub":
            array = np.frombuffer(stored, dtype).reshape(shape)
        else:
            packed = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=stored)
            array = numpy_helper.to_array(packed)
    except (ValueError, OverflowError):
        raise QuantrefError(
            f"the data of '{tensor.name}' does not fill its shape {list(shape)}"
        ) from None
    # Kernels rely on a boolean being 0 or 1.
    return array.view(np.uint8) != 0 if dtype == np.bool_ else array


def _external_bytes(tensor: TensorProto, most: int, folder: Folder) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    where = f"'{tensor.name}' keeps its data in {location!r}"
    try:
        # Resolving follows links, so one that leads out of the folder is refused too.
        path = (folder.path / location).resolve()
        is_inside = path.is_relative_to(folder.path.resolve())
        require(is_inside, f"{where}, outside the model's folder: copy it in if you trust it")
        require(path.is_file(), f"{where}: put that file beside the model")
        offset = int(entries.get("offset", 0))
        available = path.stat().st_size - offset
        length = int(entries.get("length", min(most, available)))
        require(offset >= 0 and 0 <= length <= available, f"{where}, which is too short")
        require(length <= most, f"{where}, with more bytes than its shape holds")
        folder.files.add(path)
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise QuantrefError(f"{where}, which cannot be read: {error}") from None


def type_name(dtype: np.dtype) -> str:
    """A dtype as operator schemas spell it."""
    return f"tensor({TensorProto.DataType.Name(code_of(dtype)).lower()})"
