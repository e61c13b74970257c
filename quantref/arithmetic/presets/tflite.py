"""The arithmetic of LiteRT's reference kernels, of TFLite Micro and of a stock LiteRT session."""

from quantref.arithmetic.presets.tables import COMPARISONS, only, rules
from quantref.arithmetic.rules import Arithmetic, Derivation, Quantizing, Rounding, Rule

CONVOLUTIONS = "Conv2D DepthwiseConv2D ConvTranspose2D"

# The dtypes of a product: input, weights, any bias, and output.
_INT8 = "int8,int8,int8 int8,int8,int32,int8"
_UINT8 = "uint8,uint8,uint8 uint8,uint8,int32,uint8"
_INT16 = "int16,int8,int16 int16,int8,int64,int16"
_INT16_BIAS32 = "int16,int8,int32,int16"
_ALL = "int8 uint8 int16"
_ALL_PAIRS = "int8,int8 uint8,uint8 int16,int16"

# 64-bit sums take a 16-bit multiplier, so that their product fits in 64 bits too.
_WIDE_PRODUCT = Rule("product", Rounding.SINGLE, multiplier_bits=16)
_FLOAT_REQUANTIZE = Rule("requantize", derivation=Derivation.FLOAT32)
_FLOAT_TABLE = Rule("float-table", quantizing=Quantizing.RECIPROCAL_AWAY)

_LITERT = {
    **rules(CONVOLUTIONS, "product", f"{_INT8} {_UINT8}"),
    **only(CONVOLUTIONS, _WIDE_PRODUCT, _INT16),
    **only("Conv2D ConvTranspose2D", "product", _INT16_BIAS32),
    **rules(
        "Dense", Rule("product", Rounding.FLOAT64), f"{_INT8} {_UINT8} {_INT16} {_INT16_BIAS32}"
    ),
    **rules("MatMul", "product", "int8,int8,int8"),
    **only("MatMul", _WIDE_PRODUCT, "int16,int16,int16"),
    **rules("Add Subtract", "add", _ALL_PAIRS),
    **rules("Multiply", "multiply", _ALL_PAIRS),
    **rules("Divide", "divide", _ALL_PAIRS),
    **rules("SquaredDifference", "squared-difference", "int8,int8"),
    **rules("PRelu", Rule("prelu", derivation=Derivation.FLOAT32), "int8,int8 uint8,uint8"),
    **rules(COMPARISONS, "compare", "int8,int8 uint8,uint8"),
    **rules("Maximum Minimum ReduceMax ReduceMin", "codes", _ALL),
    **rules("ArgMax ArgMin", "real", "int8 uint8"),
    **rules("Mean Sum", "sum", _ALL),
    **rules(
        "ReduceProduct", Rule("running-product", Rounding.SINGLE, multiplier_bits=16), "int8 int16"
    ),
    **rules("AveragePool2D MaxPool2D", "pool", _ALL),
    **rules("Quantize", "requantize", f"{_ALL_PAIRS} int8,uint8 uint8,int8 int8,int16 int16,int8"),
    **only("Quantize", "real", "float32,int8 float32,uint8 float32,int16"),
    **rules("Dequantize", "real", _ALL),
    **rules("Activate LeakyRelu", _FLOAT_REQUANTIZE, _ALL_PAIRS),
    **rules("Abs", _FLOAT_REQUANTIZE, "int8 int16"),
    **rules("HardSwish", "hard-swish", "int8 uint8"),
    **rules("Sigmoid Tanh", _FLOAT_TABLE, "int8 uint8"),
    **only("Sigmoid Tanh", "wide-sigmoid", "int16"),
    **rules("Exp Log", _FLOAT_TABLE, "int8 int16"),
    **rules("Gelu", _FLOAT_TABLE, _ALL),
    **rules("Elu", _FLOAT_TABLE, "int8"),
    **rules("Sqrt", "truncated-sqrt", "int8 int16"),
    **rules("Rsqrt", "fixed-rsqrt", "int8"),
    **only("Rsqrt", _FLOAT_TABLE, "int16"),
    **rules("Softmax", "softmax", "int8,int8 uint8,uint8 int8,int16"),
    **only("Softmax", "wide-softmax", "int16"),
    **rules("LogSoftmax", "log-softmax", "int8 uint8"),
    **rules("L2Normalize", "l2-normalize", "int8 uint8"),
    **rules("Concatenate", "concatenate", "uint8"),
    **rules("Resize2D", "resize-q10", "int8 int16"),
    **only("Resize2D", "resize-float", "uint8"),
}

_SIGNED_PAIRS = "int8,int8 int16,int16"

# It has no uint8 kernels but those that convert.
MICRO_RULES = {
    **rules(f"{CONVOLUTIONS} Dense", "product", _INT8),
    **only(f"{CONVOLUTIONS} Dense", _WIDE_PRODUCT, _INT16),
    **only("Conv2D Dense", "product", _INT16_BIAS32),
    **rules("MatMul", "product", "int8,int8,int8"),
    **only("MatMul", _WIDE_PRODUCT, "int16,int16,int16"),
    **rules("Add Subtract", "add", _SIGNED_PAIRS),
    **rules("Multiply", "multiply", _SIGNED_PAIRS),
    **rules("Divide", "divide", _SIGNED_PAIRS),
    **rules("SquaredDifference", "squared-difference", _SIGNED_PAIRS),
    **rules("PRelu", "prelu", "int8,int8 int16,int8"),
    **rules(COMPARISONS, "compare", "int8,int8"),
    **rules("Maximum Minimum", "codes", "int8 int16"),
    **rules("ReduceMax ReduceMin", "codes", "int8"),
    **rules("ArgMax ArgMin", "real", "int8"),
    **rules("Mean Sum", "sum", "int8 int16"),
    **rules("AveragePool2D MaxPool2D", "pool", "int8 int16"),
    **rules(
        "Quantize", "requantize", f"{_SIGNED_PAIRS} int8,uint8 uint8,int8 int8,int16 int16,int8"
    ),
    **only("Quantize", "real", "float32,int8 float32,int16"),
    **rules("Dequantize", "real", _ALL),
    **rules("Activate LeakyRelu", _FLOAT_REQUANTIZE, _SIGNED_PAIRS),
    **rules("Relu6", "clamp-codes", _SIGNED_PAIRS),
    **rules("Abs", _FLOAT_REQUANTIZE, "int8 int16"),
    **rules("HardSwish", "hard-swish", "int8"),
    **rules("Sigmoid Tanh", "fixed-sigmoid", "int8"),
    **only("Sigmoid Tanh", "wide-sigmoid", "int16"),
    **rules("Elu", Rule("exp-elu", quantizing=Quantizing.RECIPROCAL_AWAY), "int8"),
    **rules("Rsqrt", "fixed-rsqrt", "int8 int16"),
    **rules("Softmax", "softmax", "int8,int8 int8,int16"),
    **only("Softmax", Rule("wide-softmax", derivation=Derivation.FLOAT32), "int16"),
    **rules("LogSoftmax", "log-softmax", "int8"),
    **rules("L2Normalize", "l2-normalize", "int8"),
    **rules("Concatenate", "concatenate"),
    **rules("Resize2D", "resize-q10", "int8"),
}

_BYTES = "int8,int8 uint8,uint8"
_XNNPACK_PRODUCT = Rule("product", Rounding.FLOAT32, Derivation.FLOAT32, Quantizing.SHIFTED_EVEN)
_XNNPACK_TABLE = Rule("float-table", quantizing=Quantizing.SHIFTED_RECIPROCAL)
_XNNPACK_REQUANTIZE = Rule("requantize-q8", Rounding.SINGLE)

_XNNPACK = {
    **_LITERT,
    # The operators that XNNPACK takes.
    **rules(f"{CONVOLUTIONS} Dense", _XNNPACK_PRODUCT, f"{_INT8} {_UINT8}"),
    **rules("MatMul", _XNNPACK_PRODUCT, "int8,int8,int8"),
    **only(
        "Add Subtract",
        Rule("multiply-add", Rounding.SINGLE, quantizing=Quantizing.SHIFTED_RECIPROCAL),
        _BYTES,
    ),
    **only(
        "Multiply",
        Rule("multiply", Rounding.FLOAT32, Derivation.FLOAT32, Quantizing.SHIFTED_RECIPROCAL),
        _BYTES,
    ),
    **only("Mean Sum", "float-sum", "int8 uint8"),
    **only("MaxPool2D", Rule("pool", quantizing=Quantizing.SHIFTED_EVEN), "int8 uint8"),
    **only("Quantize LeakyRelu", _XNNPACK_REQUANTIZE, _BYTES),
    **only("Quantize", Rule(quantizing=Quantizing.RECIPROCAL), "float32,int8 float32,uint8"),
    **only("Sigmoid Tanh", _XNNPACK_TABLE, "int8 uint8"),
    **only("Elu", _XNNPACK_TABLE, "int8"),
    **only("Resize2D", "resize-q11", "int8 uint8"),
    # The rest run on LiteRT's optimized kernels. These differ from its reference kernels.
    **rules("Softmax", "float-softmax", "int8,int8 uint8,uint8 int8,int16"),
    **rules("LogSoftmax", "float-log-softmax", "int8 uint8"),
}

PRESETS = (
    Arithmetic("litert", "ai-edge-litert 2.4.1, reference kernels", _LITERT),
    Arithmetic("tflite-micro", "tflite-micro 0.dev20261023182759, reference kernels", MICRO_RULES),
    Arithmetic("xnnpack", "ai-edge-litert 2.4.1, a stock session on x86-64", _XNNPACK),
)
