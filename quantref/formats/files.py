"""Reading and writing whole files, with errors that name them."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from quantref.errors import QuantrefError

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


def read_bytes(path: PathLike) -> bytes:
    with reading(path, "a file"):
        return Path(path).read_bytes()


@contextmanager
def atomic_writer(path: PathLike) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is whole."""
    target = Path(path).resolve()
    partial = target.parent / f".{secrets.token_hex(8)}.partial"
    try:
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise QuantrefError(f"cannot write {path}: {error.strerror}") from None
