"""A bit-exact, fast reference interpreter for neural networks, and a quantization toolkit."""

from quantref import ops
from quantref.arithmetic import Arithmetic, QuantParams, Rounding, Rule, dequantize, quantize
from quantref.errors import QuantrefError
from quantref.formats import load, save
from quantref.formats.samples import Preprocessing, load_labels, load_samples
from quantref.graph import Graph, TensorType
from quantref.runtime import Interpreter

__all__ = [
    "Arithmetic",
    "Graph",
    "Interpreter",
    "Preprocessing",
    "QuantParams",
    "QuantrefError",
    "Rounding",
    "Rule",
    "TensorType",
    "dequantize",
    "load",
    "load_labels",
    "load_samples",
    "ops",
    "quantize",
    "save",
]
