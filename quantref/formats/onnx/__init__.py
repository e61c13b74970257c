"""Reading and writing ONNX files."""

from quantref.formats.onnx.reader import read
from quantref.graph import Graph

__all__ = ["read", "write"]


def write(graph: Graph) -> bytes:
    """An ONNX file for any graph. Quantized types become QuantizeLinear and DequantizeLinear."""
    # Imported here, so that a program that only loads models starts sooner.
    from quantref.formats.onnx.writer import serialize

    return serialize(graph)
