"""Reading and writing ONNX files."""

from quantref.formats.onnx.reader import read

__all__ = ["read"]
