"""The operators that are the same in ONNX and here, but for the name. Both directions use them."""

from quantref.graph import Operator
from quantref.ops import binary, reductions, unary

ELEMENTWISE: dict[str, type[Operator]] = {
    "Abs": unary.Abs,
    "Acos": unary.Acos,
    "Acosh": unary.Acosh,
    "Asin": unary.Asin,
    "Asinh": unary.Asinh,
    "Atan": unary.Atan,
    "Atanh": unary.Atanh,
    "BitwiseNot": unary.BitwiseNot,
    "Ceil": unary.Ceil,
    "Cos": unary.Cos,
    "Cosh": unary.Cosh,
    "Erf": unary.Erf,
    "Exp": unary.Exp,
    "Expm1": unary.Expm1,
    "Floor": unary.Floor,
    "HardSwish": unary.HardSwish,
    "IsNaN": unary.IsNan,
    "Log": unary.Log,
    "Log1p": unary.Log1p,
    "Neg": unary.Negate,
    "Not": unary.LogicalNot,
    "Reciprocal": unary.Reciprocal,
    "Round": unary.Round,
    "Sigmoid": unary.Sigmoid,
    "Sign": unary.Sign,
    "Sin": unary.Sin,
    "Sinh": unary.Sinh,
    "Softplus": unary.Softplus,
    "Sqrt": unary.Sqrt,
    "Tan": unary.Tan,
    "Tanh": unary.Tanh,
    "Add": binary.Add,
    "And": binary.LogicalAnd,
    "BitwiseAnd": binary.BitwiseAnd,
    "BitwiseOr": binary.BitwiseOr,
    "BitwiseXor": binary.BitwiseXor,
    "Div": binary.Divide,
    "Equal": binary.Equal,
    "Greater": binary.Greater,
    "GreaterOrEqual": binary.GreaterEqual,
    "Less": binary.Less,
    "LessOrEqual": binary.LessEqual,
    "Mul": binary.Multiply,
    "Or": binary.LogicalOr,
    "Pow": binary.Power,
    "PRelu": binary.PRelu,
    "Sub": binary.Subtract,
    "Xor": binary.LogicalXor,
}

# These take any number of operands in ONNX.
VARIADIC: dict[str, type[Operator]] = {"Max": binary.Maximum, "Min": binary.Minimum}

REDUCTIONS: dict[str, type[reductions.Reduction]] = {
    "ReduceMax": reductions.ReduceMax,
    "ReduceMean": reductions.Mean,
    "ReduceMin": reductions.ReduceMin,
    "ReduceProd": reductions.ReduceProduct,
    "ReduceSum": reductions.Sum,
}

NEAREST_MODES = {
    "floor": "floor",
    "ceil": "ceil",
    "round_prefer_ceil": "half_up",
    "round_prefer_floor": "half_down",
}

AUTO_PADS = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}

# The start of the name given to a dimension that the file leaves without one.
NAMELESS = "?"
