"""The arithmetic of onnxruntime's CPU provider."""

from quantref.arithmetic.rules import Arithmetic, Derivation, Quantizing, Rounding, Rule

_PRODUCT = Rule("product", Rounding.FLOAT32, Derivation.FLOAT32, Quantizing.EVEN)

ONNXRUNTIME = Arithmetic(
    "onnxruntime",
    "onnxruntime 1.32.0",
    dict.fromkeys(("Conv2D", "Dense", "MatMul"), _PRODUCT),
    default=Rule(quantizing=Quantizing.EVEN),
)

PRESETS = (ONNXRUNTIME,)
