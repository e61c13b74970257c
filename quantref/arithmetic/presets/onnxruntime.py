"""The arithmetic of onnxruntime's CPU provider on x86-64. docs/onnxruntime.md explains it."""

from dataclasses import replace

from quantref.arithmetic.folding import Folding
from quantref.arithmetic.rules import Arithmetic, Derivation, Quantizing, Rounding, Rule

_BYTES = ("uint8", "int8")
_UNCHECKED = Rule("real", Rounding.FLOAT32, Derivation.FLOAT32, Quantizing.EVEN)

# These round each float32 operation correctly, so the runtime has the bits of their definitions.
_EXACT_IN_FLOAT = (
    *("Quantize", "Dequantize", "Activate", "HardSigmoid", "Abs", "Negate", "Sqrt"),
    *("Subtract", "Divide", "Maximum", "Minimum", "PRelu", "Concatenate", "Select"),
)

_PRODUCTS = ("Conv2D", "Dense", "MatMul")

_VERIFIED_FORMULAS = {
    **dict.fromkeys(_PRODUCTS, "product"),
    "Add": "fused-add",
    "Multiply": "float-multiply",
    "Sigmoid": "rational-sigmoid",
    "HardSwish": "gated-hard-swish",
    "MaxPool2D": "pool",
    "AveragePool2D": "float-average-pool",
    "GlobalAveragePool": "float-mean",
    "Softmax": "ratio-softmax",
}

_RULES = {
    **dict.fromkeys(_EXACT_IN_FLOAT, replace(_UNCHECKED, verified=True)),
    # The runtime has no integer kernels for wider codes; exact sums stay within a step of it.
    **dict.fromkeys((*_PRODUCTS, "ConvTranspose2D"), replace(_UNCHECKED, formula="product")),
    **{
        f"{name}:{dtype}": replace(_UNCHECKED, formula=formula, verified=True)
        for name, formula in _VERIFIED_FORMULAS.items()
        for dtype in _BYTES
    },
    # The runtime adds floats, in an order that depends on its layout. An integer sum is within a
    # step of that, and the same on every backend.
    "Mean": replace(_UNCHECKED, formula="float-mean"),
}

_FOLDING = Folding(
    {
        "Conv2D": ("uint8",),
        "MatMul": ("uint8",),
        **dict.fromkeys(("Dense", "AveragePool2D", "Mean", "Softmax"), _BYTES),
    },
    crosses=("MaxPool2D", "Reshape", "Transpose", "Squeeze", "ExpandDims", "Slice", "Pad"),
    float_results=("Dense", "MatMul"),
    trusts_bias=("Dense",),
    fuses_activations=False,
    quantizes_weights=True,
    merges_pairs=True,
    unsigned_pairs=True,
    broadcast_operand_last=True,
)

ONNXRUNTIME = Arithmetic(
    "onnxruntime",
    "onnxruntime 1.32.0, session.x64quantprecision=1",
    _RULES,
    _UNCHECKED,
    folding=replace(_FOLDING, unsigned_constants_beyond=64),
)

ONNXRUNTIME_AVX2 = Arithmetic(
    "onnxruntime-avx2",
    "onnxruntime 1.32.0, a default session on AVX2 without VNNI",
    {
        key: replace(rule, saturate_pairs=True) if key.partition(":")[0] in _PRODUCTS else rule
        for key, rule in _RULES.items()
    },
    _UNCHECKED,
    folding=_FOLDING,
)

ONNXRUNTIME_VNNI = Arithmetic(
    "onnxruntime-vnni",
    "onnxruntime 1.32.0, a default session with VNNI",
    _RULES,
    _UNCHECKED,
    folding=_FOLDING,
)

PRESETS = (ONNXRUNTIME, ONNXRUNTIME_AVX2, ONNXRUNTIME_VNNI)
