"""Loading and saving models, by the file's extension."""

import os
import stat
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

from quantref.errors import QuantrefError, out_of_memory, require
from quantref.formats.files import PathLike, atomic_writer
from quantref.graph import Graph
from quantref.graph.limits import MAX_FILE_BYTES

FORMATS = ("tflite", "onnx")

_LFS_POINTER = b"version https://git-lfs"


def format_of(path: PathLike) -> str:
    name = Path(path).suffix.lower().removeprefix(".")
    require(name in FORMATS, f"{path}: a model's file name must end in .tflite or .onnx")
    return name


def codec(file_format: str) -> ModuleType:
    """A format's package, with `read(source, folder) -> Graph` and `write(graph) -> bytes`."""
    return import_module(f"quantref.formats.{file_format}")


def load(
    path: PathLike,
    signature: str | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
) -> Graph:
    """Read a .tflite or .onnx file.

    `signature` picks one of a TFLite file's entry points. `shapes` settles, by input name,
    dimensions or ranks that an ONNX file leaves open.
    """
    file_format = format_of(path)
    require(signature is None or file_format == "tflite", f"{path}: ONNX files have no signatures")
    require(shapes is None or file_format == "onnx", f"{path}: only ONNX files take shapes")
    require(isinstance(shapes, Mapping | None), "shapes must be a dict from input name to shape")
    options = {"shapes": shapes} if file_format == "onnx" else {"signature": signature}
    try:
        _check_size(path)
        with open(path, "rb") as file:
            is_pointer = file.peek().startswith(_LFS_POINTER)
            require(not is_pointer, "this is a Git LFS pointer, not the model: run `git lfs pull`")
            # An ONNX file is read piece by piece, so that its weights are held only once.
            source = file if file_format == "onnx" else file.read()
            return codec(file_format).read(source, Path(path).parent, **options)
    except OSError as error:
        raise QuantrefError(f"cannot read {path}: {error.strerror or error}") from None
    except QuantrefError as error:
        raise QuantrefError(f"{path}: {error}") from None
    except MemoryError as error:
        raise QuantrefError(f"{path}: {out_of_memory(error)}") from None


def _check_size(path: PathLike) -> None:
    status = os.stat(path)
    # A pipe or a device has no size, and may never end.
    require(stat.S_ISREG(status.st_mode), "it is not a regular file")
    require(
        status.st_size <= MAX_FILE_BYTES,
        f"its {status.st_size:,} bytes are over the limit of {MAX_FILE_BYTES >> 30} GiB",
    )


def save(graph: Graph, path: PathLike) -> None:
    """Write a graph as a .tflite or .onnx file. A failure leaves any old file whole."""
    require(isinstance(graph, Graph), f"save takes a graph and then a path, not {graph!r:.80}")
    data = codec(format_of(path)).write(graph)
    with atomic_writer(path) as file:
        file.write(data)
