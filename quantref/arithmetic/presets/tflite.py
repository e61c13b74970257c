"""The arithmetic of LiteRT's reference kernels, of TFLite Micro and of a stock LiteRT session."""

from dataclasses import replace

from quantref.arithmetic.presets.tables import COMPARISONS, only, rules
from quantref.arithmetic.rules import Arithmetic, Derivation, Quantizing, Rounding, Rule

CONVOLUTIONS = "Conv2D DepthwiseConv2D ConvTranspose2D"

# The dtypes of a product: input, weights, any bias, and output.
_INT8 = "int8,int8,int8 int8,int8,int32,int8"
_INT4 = "int8,int4,int32,int8"
_UINT8 = "uint8,uint8,uint8 uint8,uint8,int32,uint8"
_INT16 = "int16,int8,int16 int16,int8,int64,int16"
_INT16_BIAS32 = "int16,int8,int32,int16"
_ALL = "int8 uint8 int16"
_ALL_PAIRS = "int8,int8 uint8,uint8 int16,int16"

# 64-bit sums take a 16-bit multiplier, so that their product fits in 64 bits too.
_WIDE_PRODUCT = Rule("product", Rounding.SINGLE, multiplier_bits=16)
_FLOAT_TABLE = Rule("float-table", quantizing=Quantizing.RECIPROCAL_AWAY)

_LITERT = {
    **rules(CONVOLUTIONS, "product", f"{_INT8} {_UINT8}"),
    **only("Conv2D DepthwiseConv2D", "product", _INT4),
    **only("Dense", Rule("product", Rounding.FLOAT64), _INT4),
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
    **only("SquaredDifference", "squared-difference", "int8,int8"),
    **rules("PRelu", "prelu", "int8,int8 uint8,uint8"),
    **only(COMPARISONS, "compare", "int8,int8 uint8,uint8"),
    **only("Equal NotEqual", "compare", "int16,int16"),
    **rules("Maximum Minimum ReduceMax ReduceMin", "codes", _ALL),
    **rules("ArgMax ArgMin", "real", "int8 uint8"),
    **rules("Mean Sum", "sum", _ALL),
    **only(
        "ReduceProduct", Rule("running-product", Rounding.SINGLE, multiplier_bits=16), "int8 int16"
    ),
    **rules("AveragePool2D MaxPool2D", "pool", _ALL),
    **rules("Quantize", "requantize", f"{_ALL_PAIRS} int8,uint8 uint8,int8 int8,int16 int16,int8"),
    **only("Quantize", "real", "float32,int8 float32,uint8 float32,int16"),
    **rules("Dequantize", "real", _ALL),
    **rules("Activate LeakyRelu", "requantize", _ALL_PAIRS),
    **rules("Abs", "requantize", "int8 int16"),
    **rules("HardSwish", Rule("hard-swish", derivation=Derivation.FLOAT32), "int8 uint8"),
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
    **only("Conv2D DepthwiseConv2D Dense MatMul", "hybrid", "float32,int8"),
    **only("Conv2D Dense", "hybrid", "float32,int4"),
    **rules("Lstm", Rule("fixed-lstm", derivation=Derivation.FLOAT32), "int8"),
    "Lstm:float32": Rule("hybrid-lstm"),
    **only("DetectBoxes", "real", "uint8,uint8,uint8"),
}

_SIGNED_PAIRS = "int8,int8 int16,int16"

# It has no uint8 kernels but those that convert.
MICRO_RULES = {
    **rules(f"{CONVOLUTIONS} Dense", "product", _INT8),
    **only(f"{CONVOLUTIONS} Dense", _WIDE_PRODUCT, _INT16),
    **only("Conv2D Dense", "product", _INT16_BIAS32),
    **only("Conv2D DepthwiseConv2D Dense", "product", _INT4),
    **rules("MatMul", "product", "int8,int8,int8"),
    **only("MatMul", _WIDE_PRODUCT, "int16,int16,int16"),
    **rules("Add Subtract", "add", _SIGNED_PAIRS),
    **rules("Multiply", "multiply", _SIGNED_PAIRS),
    **rules("Divide", "divide", "int8,int8"),
    **rules("SquaredDifference", "squared-difference", "int8,int8"),
    **rules("PRelu", "prelu", "int8,int8"),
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
    **rules("Activate LeakyRelu", "requantize", _SIGNED_PAIRS),
    **rules("Relu6", "clamp-codes", _SIGNED_PAIRS),
    **rules("Abs", "requantize", "int8 int16"),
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
    **rules("Lstm", "table-lstm", "int8 int16"),
}

_BYTES = "int8,int8 uint8,uint8"
_XNNPACK_PRODUCT = Rule("product", Rounding.FLOAT32, Derivation.FLOAT32, Quantizing.SHIFTED_EVEN)
_XNNPACK_ADD = Rule("multiply-add", Rounding.SINGLE, quantizing=Quantizing.SHIFTED_EVEN)
_XNNPACK_MULTIPLY = replace(_XNNPACK_PRODUCT, formula="bounded-multiply")
_XNNPACK_TABLE = Rule("float-table", quantizing=Quantizing.SHIFTED_RECIPROCAL)

# What XNNPACK does not take runs on LiteRT's optimized kernels. Most equal the reference kernels.
_XNNPACK = {
    **_LITERT,
    **only("Conv2D Dense", Rule("product", Rounding.DOUBLE_UP), _INT16_BIAS32),
    **only("Dense", Rule("product", Rounding.DOUBLE_UP), "int16,int8,int16"),
    **rules("AsymmetricMatMul", "product", "int8,int8,int8"),
    **only("Quantize", Rule("real-by-eights", quantizing=Quantizing.RECIPROCAL), "float32,int16"),
    **only("Quantize", "vector-requantize", "int8,uint8 uint8,int8"),
    **only("Sigmoid Tanh", "scaled-wide-sigmoid", "int16"),
    **rules("Softmax", "float-softmax", f"{_BYTES} int8,int16"),
    **rules("LogSoftmax", "float-log-softmax", "int8 uint8"),
    # These optimized kernels have arithmetic of their own, which is not reproduced.
    **rules(
        f"ConvTranspose2D:{_INT16_BIAS32} Conv2D:{_INT4} DepthwiseConv2D:{_INT4}",
        Rule("product", Rounding.DOUBLE_UP),
    ),
    "Sum:int16": Rule("sum"),
    "Add:int16,int16": Rule("add"),
    # XNNPACK quantizes the inputs of hybrid layers in ways of its own, which are not reproduced.
    **{key: Rule() for key, rule in _LITERT.items() if rule.formula == "hybrid"},
    # XNNPACK itself.
    **rules(
        f"{CONVOLUTIONS} Dense",
        replace(_XNNPACK_PRODUCT, formula="packed-product"),
        f"{_INT8} {_UINT8}",
    ),
    # It takes int4 weights only in rows of whole bytes.
    f"Dense:{_INT4}": _XNNPACK_PRODUCT,
    **rules("MatMul", _XNNPACK_PRODUCT, "int8,int8,int8"),
    **only("Add Subtract", _XNNPACK_ADD, _BYTES),
    **only("Multiply", _XNNPACK_MULTIPLY, _BYTES),
    **only("Mean Sum", "float-sum", "int8 uint8"),
    **only("MaxPool2D", Rule("pool", quantizing=Quantizing.SHIFTED_EVEN), "int8 uint8"),
    **only("Quantize LeakyRelu", Rule("requantize-q8", Rounding.SINGLE), _BYTES),
    **only("Quantize", Rule(quantizing=Quantizing.RECIPROCAL), "float32,int8 float32,uint8"),
    **only("Sigmoid", replace(_XNNPACK_TABLE, formula="float64-sigmoid"), "int8 uint8"),
    **only("Tanh", _XNNPACK_TABLE, "int8 uint8"),
    **only("Elu", _XNNPACK_TABLE, "int8"),
    **only("Resize2D", "resize-q11", "int8 uint8"),
}

PRESETS = (
    Arithmetic("litert", "ai-edge-litert 2.4.1, reference kernels", _LITERT),
    Arithmetic("tflite-micro", "tflite-micro 0.dev20261023182759, reference kernels", MICRO_RULES),
    Arithmetic("xnnpack", "ai-edge-litert 2.4.1, a stock session on x86-64", _XNNPACK),
)
