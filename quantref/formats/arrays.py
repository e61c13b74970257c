"""Arrays in .npy and .npz files. Nothing is unpickled, and large ones are read a part at a time."""

import io
import math
import os
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from quantref.arithmetic.dtypes import is_float
from quantref.errors import QuantrefError, require
from quantref.formats.files import PathLike, atomic_writer, read_at, reading

ARRAY_SUFFIXES = (".npy", ".npz")

# A smaller array is read whole. Memory-mapping a larger one would grow the resident set instead.
_IN_MEMORY_BYTES = 16 << 20
_BUFFERED_BYTES = 1 << 18


class StoredArray:
    """A C-ordered array in an open file, which it owns. Indexing reads a row or a run of them."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape = shape
        self.dtype = dtype
        self._file = file
        self._start = file.tell()
        weakref.finalize(self, file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> np.ndarray:
        rows, row_size = range(len(self))[index], math.prod(self.shape[1:])
        if isinstance(rows, range):
            return self.read(rows.start * row_size, (len(rows), *self.shape[1:]))
        return self.read(rows * row_size, self.shape[1:])

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(0, self.shape), dtype)

    def read(self, start: int, shape: tuple[int, ...]) -> np.ndarray:
        """The elements from the `start`th on, as many as `shape` holds."""
        width = self.dtype.itemsize
        data = read_at(self._file, self._start + start * width, math.prod(shape) * width)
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
    folder = tempfile.gettempdir()
    require(
        member.file_size < shutil.disk_usage(folder).free,
        f"{member.filename} unpacks to {member.file_size:,} bytes, which {folder} has no room "
        "for; set TMPDIR to a larger disk",
    )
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
    if size > _IN_MEMORY_BYTES and not transposed:
        return StoredArray(file, shape, dtype)
    with file:
        data = bytearray(size)
        file.readinto(data)  # type: ignore[attr-defined]
    return np.frombuffer(data, dtype).reshape(shape, order="F" if transposed else "C")


@contextmanager
def stack_writer(
    path: PathLike, count: int
) -> Iterator[Callable[[Mapping[str, np.ndarray]], None]]:
    """A function that appends rows to `count` named arrays, which become a .npz or .npy file."""
    suffix = Path(path).suffix.lower()
    require(suffix in ARRAY_SUFFIXES, f"{path}: the name must end in .npz or .npy")
    require(suffix == ".npz" or count == 1, f"{path}: {count} arrays need a .npz file")
    stacks: dict[str, _Stack] = {}
    with atomic_writer(path) as file, tempfile.TemporaryFile(dir=Path(path).parent) as spool:

        def append(arrays: Mapping[str, np.ndarray]) -> None:
            for name, array in arrays.items():
                if name not in stacks:
                    stacks[name] = _Stack(name, spool, array)
                stacks[name].append(array)

        yield append
        if suffix == ".npy":
            stacks.popitem()[1].write(file)
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, stack in stacks.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    stack.write(member)


class _Stack:
    """Arrays to be joined along their first axis. They wait in a file that others share."""

    def __init__(self, name: str, spool: IO[bytes], first: np.ndarray) -> None:
        self._name = name
        self._spool = spool
        self._row_shape = first.shape[1:]
        self._dtype = portable(first).dtype
        self._rows = 0
        self._spans: list[tuple[int, int]] = []
        self._buffer = bytearray()

    def append(self, array: np.ndarray) -> None:
        if array.shape[1:] != self._row_shape:
            raise QuantrefError(
                f"'{self._name}' changes shape between samples, so one file cannot hold it"
            )
        self._rows += len(array) if array.ndim else 1
        self._buffer += array.astype(self._dtype, copy=False).tobytes()
        if len(self._buffer) > _BUFFERED_BYTES:
            self._spans.append((self._spool.tell(), self._spool.write(self._buffer)))
            self._buffer.clear()

    def write(self, file: IO[bytes]) -> None:
        shape = (self._rows, *self._row_shape)
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for offset, size in self._spans:
            self._spool.seek(offset)
            file.write(self._spool.read(size))
        file.write(self._buffer)


def portable(array: np.ndarray) -> np.ndarray:
    """The same values in a dtype that NumPy alone can read: int4 and bfloat16 are widened."""
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if is_float(array.dtype) else np.int8)
