"""Arrays in .npy and .npz files. Nothing is unpickled, and large ones are read a part at a time."""

import io
import math
import os
import shutil
import tempfile
import threading
import weakref
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from quantref.errors import QuantrefError, require
from quantref.formats.files import PathLike, reading

ARRAY_SUFFIXES = (".npy", ".npz")

# A smaller array is read whole. Memory-mapping a larger one would grow the resident set instead.
_IN_MEMORY_BYTES = 16 << 20


class StoredArray:
    """A C-ordered array in an open file, which it owns. Indexing reads one row."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape = shape
        self.dtype = dtype
        self._file = file
        self._start = file.tell()
        self._lock = threading.Lock()
        weakref.finalize(self, file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, row: int) -> np.ndarray:
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        return self._read(range(len(self))[row] * size, self.shape[1:])

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._read(0, self.shape), dtype)

    def _read(self, offset: int, shape: tuple[int, ...]) -> np.ndarray:
        data = bytearray(math.prod(shape) * self.dtype.itemsize)
        with self._lock:
            self._file.seek(self._start + offset)
            count = self._file.readinto(data)  # type: ignore[attr-defined]
        require(count == len(data), "an array file became shorter while it was being read")
        return np.frombuffer(data, self.dtype).reshape(shape)


Array = np.ndarray | StoredArray


def read_arrays(path: PathLike) -> Array | dict[str, Array]:
    """The array of a .npy file, or those of a .npz file by name."""
    with reading(path, "a NumPy file"):
        if Path(path).suffix.lower() == ".npy":
            return _read_npy(Path(path).open("rb"))
        with zipfile.ZipFile(path) as archive:
            members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
            require(members, "it holds no arrays")
            return {info.filename[:-4]: _read_npy(_extract(archive, info)) for info in members}


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.file_size <= _IN_MEMORY_BYTES:
        return io.BytesIO(archive.read(member))
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the array that is read from it owns it)
    with archive.open(member) as source:
        shutil.copyfileobj(source, file)
    file.seek(0)
    return file


def _read_npy(file: IO[bytes]) -> Array:
    try:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        if is_first_version:
            shape, transposed, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, transposed, dtype = np.lib.format.read_array_header_2_0(file)
        if dtype.hasobject:
            raise QuantrefError(
                "it holds pickled Python objects, which are never loaded; "
                "save plain arrays, one file a sample if their shapes differ"
            )
        require(all(length >= 0 for length in shape), f"its shape {shape} is negative")
        start, size = file.tell(), math.prod(shape) * dtype.itemsize
        present = file.seek(0, os.SEEK_END) - start
        require(size <= present, f"it is truncated: {dtype}{list(shape)} needs {size} bytes")
        file.seek(start)
    except BaseException:
        file.close()
        raise
    if transposed:
        return np.asarray(StoredArray(file, shape[::-1], dtype)).T
    stored = StoredArray(file, shape, dtype)
    return stored if size > _IN_MEMORY_BYTES else np.asarray(stored)
