"""Quantization parameters, rounding rules and the presets of each runtime."""

from quantref.arithmetic.params import QuantParams, dequantize, quantize
from quantref.arithmetic.presets import PRESETS, get_arithmetic
from quantref.arithmetic.rescale import FixedRescale, FloatRescale, Rescale
from quantref.arithmetic.rules import Arithmetic, Derivation, Quantizing, Rounding, Rule

__all__ = [
    "PRESETS",
    "Arithmetic",
    "Derivation",
    "FixedRescale",
    "FloatRescale",
    "QuantParams",
    "Quantizing",
    "Rescale",
    "Rounding",
    "Rule",
    "dequantize",
    "get_arithmetic",
    "quantize",
]
