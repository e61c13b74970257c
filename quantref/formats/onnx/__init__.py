"""Reading and writing ONNX files."""

from quantref.formats.onnx.reader import read
from quantref.formats.onnx.writer import write

__all__ = ["read", "write"]
