"""The arithmetic of LiteRT's reference kernels."""

from quantref.arithmetic.rules import Arithmetic, Rounding, Rule

LITERT = Arithmetic(
    "litert",
    "ai-edge-litert 2.4.1, reference kernels",
    {
        "Conv2D": Rule("product"),
        "Dense": Rule("product", Rounding.FLOAT64),
        "MatMul": Rule("product"),
    },
)

PRESETS = (LITERT,)
