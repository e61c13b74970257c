"""Presets that were read from source code, and never run against the real thing.

None of their rules is verified. An operator without one computes on real values.
"""

from dataclasses import replace

from quantref.arithmetic.presets.tables import rules, unverified
from quantref.arithmetic.presets.tflite import CONVOLUTIONS, MICRO_RULES
from quantref.arithmetic.rules import Arithmetic, Derivation, Quantizing, Rounding, Rule

_NNAPI = {
    **rules(f"{CONVOLUTIONS} Dense", Rule("product", derivation=Derivation.MIXED)),
    **rules("Add", "add"),
    **rules("Subtract", "add-negated"),
    **rules("Multiply", Rule("multiply", derivation=Derivation.MIXED)),
    **rules("PRelu", Rule("prelu", derivation=Derivation.MIXED)),
    **rules("Mean", "truncated-mean"),
    **rules("AveragePool2D MaxPool2D", "pool"),
    **rules("Activate", "clamp-codes"),
    **rules("Maximum Minimum Select", Rule(quantizing=Quantizing.SHIFTED_AWAY)),
    **rules("HardSwish", Rule("hard-swish", derivation=Derivation.FLOAT32)),
    **rules("Sigmoid Tanh", "fixed-sigmoid"),
    **rules("Softmax", "softmax"),
    **rules("L2Normalize", "l2-normalize"),
    **rules("Concatenate", "concatenate"),
    **rules("Resize2D", "resize-float"),
}

# CMSIS-NN is a library of kernels; TFLite Micro calls it, and runs its own for other operators.
_CMSIS_NN = unverified(MICRO_RULES)
_CMSIS_NN_REQUANTIZES = f"{CONVOLUTIONS} Dense MatMul Add Multiply Softmax:int16".split()
_CMSIS_NN_SINGLE = {
    **_CMSIS_NN,
    **{
        key: replace(rule, rounding=Rounding.SINGLE)
        for key, rule in _CMSIS_NN.items()
        if {key, key.partition(":")[0]}.intersection(_CMSIS_NN_REQUANTIZES)
    },
    # These forms stay on TFLite Micro's kernels, which the build flag does not reach.
    **rules("BroadcastAdd", "add"),
    **rules("BroadcastMultiply", "multiply"),
    **rules("ConvTranspose2D:int16,int8,int32,int16", "product"),
}

_MACE_FLOAT_PRODUCT = Rule("float-product", derivation=Derivation.FLOAT32)
_MACE = {
    **rules("Conv2D DepthwiseConv2D MatMul", Rule("product", derivation=Derivation.FLOAT32)),
    **rules("DilatedDepthwiseConv2D", _MACE_FLOAT_PRODUCT),
    **rules("Dense", replace(_MACE_FLOAT_PRODUCT, quantizing=Quantizing.SHIFTED_AWAY)),
    **rules("Add Subtract", "add"),
    **rules("AveragePool2D MaxPool2D", "pool"),
    **rules("Mean", "rounded-mean"),
    **rules("Activate", Rule("clamp-codes", quantizing=Quantizing.SHIFTED_AWAY)),
}

# As its TFLite importer builds them. Python computes the limits of a clamp, with ties to even.
_TVM_RULE = Rule("real", Rounding.SINGLE, Derivation.MIXED, Quantizing.EVEN)
_TVM_REAL = replace(_TVM_RULE, quantizing=Quantizing.SHIFTED_AWAY)
_TVM = {
    **rules(f"{CONVOLUTIONS} Dense MatMul", replace(_TVM_RULE, formula="product")),
    **rules("Add Subtract", replace(_TVM_RULE, formula="requantize-add")),
    **rules("Multiply", replace(_TVM_RULE, formula="multiply")),
    **rules("Mean", replace(_TVM_RULE, formula="truncated-mean")),
    **rules("AveragePool2D MaxPool2D", Rule("pool", Rounding.FLOOR, quantizing=Quantizing.EVEN)),
    **rules("Quantize", replace(_TVM_REAL, formula="requantize")),
    **rules("Activate", replace(_TVM_RULE, formula="clamp-requantize")),
    **rules("LeakyRelu", _TVM_REAL),
    **rules("Concatenate", replace(_TVM_RULE, formula="requantize-concatenate")),
}

PRESETS = (
    Arithmetic("nnapi", "Android's CPU kernels of November 2021, not run", _NNAPI),
    Arithmetic("cmsis-nn", "CMSIS-NN of July 2026 under TFLite Micro, not run", _CMSIS_NN),
    Arithmetic(
        "cmsis-nn-single",
        "CMSIS-NN of July 2026 with CMSIS_NN_USE_SINGLE_ROUNDING, not run",
        _CMSIS_NN_SINGLE,
    ),
    Arithmetic(
        "mace",
        "MACE of March 2024, not run",
        _MACE,
        Rule(quantizing=Quantizing.SHIFTED_RECIPROCAL_AWAY),
    ),
    Arithmetic("tvm", "TVM 0.8.0, not run", _TVM, _TVM_REAL),
)
