"""TFLite files: bytes to records to a graph, and back."""

from quantref.formats.tflite.lowering import has_builtin, legalize
from quantref.formats.tflite.reader import read
from quantref.formats.tflite.writer import write

__all__ = ["has_builtin", "legalize", "read", "write"]
