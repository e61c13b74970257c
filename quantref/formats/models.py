"""Loading and saving models, by the file's extension."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from quantref.errors import QuantrefError, require
from quantref.formats.files import PathLike, atomic_writer, read_bytes
from quantref.graph import Graph

FORMATS = ("tflite", "onnx")


def format_of(path: PathLike) -> str:
    name = Path(path).suffix.lower().removeprefix(".")
    require(name in FORMATS, f"{path}: a model's file name must end in .tflite or .onnx")
    return name


def codec(file_format: str) -> ModuleType:
    """A format's package, with `read(data, folder) -> Graph` and `write(graph) -> bytes`."""
    return import_module(f"quantref.formats.{file_format}")


def load(path: PathLike) -> Graph:
    """Read a .tflite or .onnx file."""
    reader = codec(format_of(path))
    data = read_bytes(path)
    try:
        return reader.read(data, Path(path).parent)
    except QuantrefError as error:
        raise QuantrefError(f"{path}: {error}") from None


def save(graph: Graph, path: PathLike) -> None:
    """Write a graph as a .tflite or .onnx file. A failure leaves any old file whole."""
    data = codec(format_of(path)).write(graph)
    with atomic_writer(path) as file:
        file.write(data)
