"""Reading and writing whole files, with errors that name them."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO

from quantref.errors import QuantrefError, require

PathLike = str | os.PathLike[str]


@contextmanager
def reading(path: PathLike, kind: str) -> Iterator[None]:
    """Name the file in any failure. Libraries raise many kinds of exception for damaged files."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise QuantrefError(f"cannot read {path}: {error.strerror}") from None
        raise QuantrefError(f"cannot read {path} as {kind}: {error}") from None


@contextmanager
def atomic_writer(path: PathLike) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is whole."""
    target = Path(path).resolve()
    partial = _partial_beside(target)
    with _writing(path):
        # Renaming would replace a device such as /dev/null, instead of writing to it.
        require(target.is_file() or not target.exists(), f"cannot write {path}: it is not a file")
        try:
            with partial.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """A folder that replaces `path` only once it is whole. The caller checks what is lost."""
    target = Path(path).resolve()
    partial = _partial_beside(target)
    previous = _partial_beside(target)
    with _writing(path):
        try:
            partial.mkdir()
            yield partial
            if target.exists():
                target.rename(previous)
            partial.rename(target)
        finally:
            if previous.exists() and not target.exists():
                previous.rename(target)
            shutil.rmtree(partial, ignore_errors=True)
            shutil.rmtree(previous, ignore_errors=True)


def read_at(file: IO[bytes], offset: int, size: int) -> bytearray:
    """Part of an open file. Its position is left alone: threads and forked children share that."""
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = os.preadv(file.fileno(), [rest], offset + size - len(rest))
        require(count, "a file became shorter while it was being read")
        rest = rest[count:]
    return data


def write_text(path: PathLike, text: str) -> None:
    with atomic_writer(path) as file:
        file.write(text.encode(errors="replace"))


def _partial_beside(target: Path) -> Path:
    return target.parent / f".{os.urandom(8).hex()}.partial"


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise QuantrefError(f"cannot write {path}: {error.strerror}") from None
