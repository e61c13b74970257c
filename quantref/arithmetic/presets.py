"""The arithmetic of each runtime."""

from quantref.arithmetic.rules import Arithmetic, Derivation, Quantizing, Rounding, Rule
from quantref.errors import require

LITERT = Arithmetic(
    "litert",
    "ai-edge-litert 2.4.1, reference kernels",
    {
        "Conv2D": Rule("product"),
        "Dense": Rule("product", Rounding.FLOAT64),
        "MatMul": Rule("product"),
    },
)

_ONNXRUNTIME_PRODUCT = Rule("product", Rounding.FLOAT32, Derivation.FLOAT32, Quantizing.EVEN)

ONNXRUNTIME = Arithmetic(
    "onnxruntime",
    "onnxruntime 1.32.0",
    dict.fromkeys(("Conv2D", "Dense", "MatMul"), _ONNXRUNTIME_PRODUCT),
    default=Rule(quantizing=Quantizing.EVEN),
)

PRESETS = {preset.name: preset for preset in (LITERT, ONNXRUNTIME)}


def get_arithmetic(choice: Arithmetic | str | None, file_format: str | None = None) -> Arithmetic:
    """The preset that `choice` names; without a choice, the exact mode of the file's runtime."""
    if isinstance(choice, Arithmetic):
        return choice
    if choice is None:
        return ONNXRUNTIME if file_format == "onnx" else LITERT
    require(choice in PRESETS, f"unknown arithmetic {choice!r}; choose from: {', '.join(PRESETS)}")
    return PRESETS[choice]
