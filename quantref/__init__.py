"""A bit-exact, fast reference interpreter for neural networks, and a quantization toolkit."""

from quantref import ops
from quantref.arithmetic import Arithmetic, QuantParams, Rounding, Rule, dequantize, quantize
from quantref.errors import QuantrefError
from quantref.formats import load, save
from quantref.graph import Graph, TensorType
from quantref.runtime import Interpreter

__all__ = [
    "Arithmetic",
    "Graph",
    "Interpreter",
    "QuantParams",
    "QuantrefError",
    "Rounding",
    "Rule",
    "TensorType",
    "dequantize",
    "load",
    "ops",
    "quantize",
    "save",
]
