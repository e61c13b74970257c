"""The usual operands of the commonest operators.

A model that keeps to these loads without onnx's registry of schemas, which takes 8 MB. A test
holds each entry to that registry.
"""

from collections.abc import Sequence

from quantref.arithmetic.dtypes import name_of
from quantref.graph import Value

_CODES = ("int8", "uint8")

# The first opset, the operators, and the types of their operands.
_FORMS = [
    (7, "Relu LeakyRelu Sigmoid HardSigmoid Tanh Sqrt Softmax Identity", "float32"),
    (7, "MaxPool AveragePool GlobalAveragePool ReduceMean Flatten Transpose Shape", "float32"),
    (7, "Add Sub Mul Div Pow MatMul Conv ConvTranspose Concat", "float32 float32"),
    (7, "Conv ConvTranspose Gemm Concat", "float32 float32 float32"),
    (7, "BatchNormalization", "float32 float32 float32 float32 float32"),
    (7, "Reshape Gather", "float32 int64"),
    (7, "Constant", ""),
    (9, "Erf", "float32"),
    (10, "Slice", "float32 int64 int64 int64"),
    (10, "Slice", "float32 int64 int64 int64 int64"),
    (10, "DequantizeLinear", "int32 float32 int32"),
    *((10, "DequantizeLinear", f"{code} float32 {code}") for code in _CODES),
    *((10, "QuantizeLinear", f"float32 float32 {code}") for code in _CODES),
    (11, "Clip", "float32 float32 float32"),
    (13, "Split Squeeze Unsqueeze", "float32 int64"),
    (14, "HardSwish", "float32"),
    (17, "LayerNormalization", "float32 float32 float32"),
    (18, "ReduceMean", "float32 int64"),
]
FIRST_OPSETS = {(kind, types): opset for opset, kinds, types in _FORMS for kind in kinds.split()}


def are_usual(kind: str, opset: int, operands: Sequence[Value | None]) -> bool:
    types = " ".join(name_of(value.type.dtype) if value else "absent" for value in operands)
    return opset >= FIRST_OPSETS.get((kind, types), opset + 1)
