"""A bit-exact, fast reference interpreter for neural networks, and a quantization toolkit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from quantref import ops
from quantref.analysis import metrics
from quantref.arithmetic import (
    PRESETS,
    Arithmetic,
    Derivation,
    Quantizing,
    QuantParams,
    Rounding,
    Rule,
    dequantize,
    quantize,
)
from quantref.errors import QuantrefError
from quantref.formats import load, save
from quantref.formats.samples import Preprocessing, Samples, feeds_for, load_labels, load_samples
from quantref.graph import Graph, TensorType
from quantref.runtime import Interpreter

if TYPE_CHECKING:
    from quantref.analysis.accuracy import evaluate
    from quantref.analysis.comparison import ErrorReport, MismatchReport, compare
    from quantref.analysis.golden import dump
    from quantref.analysis.statistics import Statistics
    from quantref.quantization import (
        QuantizationWarning,
        calibrate,
        quantize_model,
        quantize_with_report,
    )

# Imported on first use, so that a program that only runs models starts sooner.
_LAZY = {
    "analysis.accuracy": ["evaluate"],
    "analysis.comparison": ["ErrorReport", "MismatchReport", "compare"],
    "analysis.golden": ["dump"],
    "analysis.statistics": ["Statistics"],
    "quantization": ["QuantizationWarning", "calibrate", "quantize_model", "quantize_with_report"],
}

__all__ = [
    "PRESETS",
    "Arithmetic",
    "Derivation",
    "ErrorReport",
    "Graph",
    "Interpreter",
    "MismatchReport",
    "Preprocessing",
    "QuantParams",
    "QuantizationWarning",
    "Quantizing",
    "QuantrefError",
    "Rounding",
    "Rule",
    "Samples",
    "Statistics",
    "TensorType",
    "calibrate",
    "compare",
    "dequantize",
    "dump",
    "evaluate",
    "feeds_for",
    "load",
    "load_labels",
    "load_samples",
    "metrics",
    "ops",
    "quantize",
    "quantize_model",
    "quantize_with_report",
    "save",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    for module, names in _LAZY.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
