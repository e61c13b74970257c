"""Reading and writing whole files, with errors that name them."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from quantref.errors import QuantrefError

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise QuantrefError(f"cannot read {path}: {error.strerror}") from None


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
