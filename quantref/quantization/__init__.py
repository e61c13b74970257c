"""Calibration, range choice, equalization, weight rounding, bias correction and placement."""

from quantref.quantization.calibration import calibrate
from quantref.quantization.observers import choose_range
from quantref.quantization.options import Options
from quantref.quantization.pipeline import quantize_model, quantize_with_report
from quantref.quantization.report import QuantizationWarning, Report

__all__ = [
    "Options",
    "QuantizationWarning",
    "Report",
    "calibrate",
    "choose_range",
    "quantize_model",
    "quantize_with_report",
]
