"""The arithmetic of LiteRT's reference kernels."""

from quantref.arithmetic.rules import Arithmetic, Derivation, Rounding, Rule

LITERT = Arithmetic(
    "litert",
    "ai-edge-litert 2.4.1, reference kernels",
    {
        "Conv2D": Rule("product"),
        "Dense": Rule("product", Rounding.FLOAT64),
        "MatMul": Rule("product"),
        "Add": Rule("add"),
        "Subtract": Rule("add"),
        "Multiply": Rule("multiply"),
        "Mean": Rule("sum"),
        "AveragePool2D": Rule("pool"),
        "MaxPool2D": Rule("pool"),
        "Quantize": Rule("requantize"),
        "Activate": Rule("requantize", derivation=Derivation.FLOAT32),
        "Softmax": Rule("softmax"),
        "Concatenate": Rule("concatenate"),
        "Resize2D": Rule("resize-q10"),
        "Resize2D:uint8": Rule("resize-float"),
        "Sigmoid": Rule("float-table"),
        "Tanh": Rule("float-table"),
        "HardSwish": Rule("hard-swish"),
    },
)

PRESETS = (LITERT,)
