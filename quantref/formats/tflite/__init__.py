"""TFLite files: bytes to records to a graph, and back."""

from quantref.formats.tflite.reader import read
from quantref.formats.tflite.writer import write

__all__ = ["read", "write"]
