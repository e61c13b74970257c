"""Our own routines for operators that compute by their definition. `tracing` covers the rest."""

import numpy as np

from quantref.arithmetic.dtypes import FLOAT32
from quantref.graph import Node, Operator, TensorType
from quantref.ops import binary, unary
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.formulas import Real
from quantref.ops.formulas.base import is_quantized
from quantref.ops.indexing import Select
from quantref.runtime.cpu.elementwise.chain import Expression, term
from quantref.runtime.cpu.elementwise.loops import NUMPY_TYPES, applied, converted
from quantref.runtime.cpu.elementwise.storage import (
    FLOATS,
    codes_keep_order,
    decoded,
    encoded,
    holds_reals,
)

_Routines = dict[type[Operator], str]

# These give the very bits of their definitions.
_EXACT: _Routines = {
    binary.Add: "add",
    binary.Subtract: "subtract",
    binary.Multiply: "multiply",
    binary.Maximum: "maximum",
    binary.Minimum: "minimum",
    binary.Divide: "divide",
    binary.Mod: "mod",
    binary.FloorMod: "floor_mod",
    binary.PRelu: "prelu",
    unary.Abs: "abs",
    unary.Negate: "negate",
    unary.Sign: "sign",
    unary.Floor: "floor",
    unary.Ceil: "ceil",
    unary.Round: "rint",
    unary.Sqrt: "sqrt",
    unary.Rsqrt: "rsqrt",
    unary.Reciprocal: "reciprocal",
}
_APPROXIMATE: _Routines = {
    unary.Exp: "exp",
    unary.Log: "log",
    unary.Sin: "sin",
    unary.Cos: "cos",
    unary.Tan: "tan",
    unary.Asin: "asin",
    unary.Acos: "acos",
    unary.Atan: "atan",
    unary.Softplus: "softplus",
    unary.Sigmoid: "sigmoid",
    unary.Silu: "silu",
    unary.Tanh: "tanh",
    unary.Erf: "erf",
    unary.HardSwish: "hard_swish",
}
# The routine, and whether its operands swap.
_COMPARISONS: dict[type[Operator], tuple[str, bool]] = {
    binary.Equal: ("equal", False),
    binary.NotEqual: ("equal", False),
    binary.Less: ("less", False),
    binary.LessEqual: ("at_most", False),
    binary.Greater: ("less", True),
    binary.GreaterEqual: ("at_most", True),
}
_DIVISIONS: _Routines = {
    binary.Divide: "divide",
    binary.FloorDivide: "floor_divide",
    binary.Mod: "mod",
    binary.FloorMod: "floor_mod",
}


def real_terms(node: Node, numbers: Real, operands: list[Expression]) -> Expression | None:
    op, y = node.op, node.output.type
    kinds = [value.type for value in node.inputs]
    if isinstance(op, unary.Cast) and kinds[0].quant is None and y.quant is None:
        return _cast(operands[0], kinds[0], y, numbers)
    if isinstance(op, Select):
        if not all(map(holds_reals, (*kinds[1:], y))):
            return None
        choices = map(decoded, operands[1:], kinds[1:])
        return encoded(term("select", operands[0], *choices), y, numbers.quantizing)
    if type(op) in _DIVISIONS and not is_quantized(node) and y.dtype.kind in "iu":
        return _integer_division(op, operands, y.dtype)
    if isinstance(op, binary.Power) and kinds[0].dtype in FLOATS:
        # Only a constant exponent has a routine, and it may be an integer.
        kinds, operands = kinds[:1], operands[:1]
    if not all(map(holds_reals, kinds)):
        return None
    values = list(map(decoded, operands, kinds))
    if isinstance(op, binary.Comparison):
        quant = kinds[0].quant
        if quant and quant == kinds[1].quant and codes_keep_order(kinds[0]):
            return applied(op.function, operands, (quant.dtype, quant.dtype, y.dtype))
        return _compared(op, values)
    if not holds_reals(y):
        return None
    result = _exact(op, values)
    # An error in the last place could move a code, and integers must be equal.
    if result is None and y.quant is None:
        result = _approximate(node, values)
    return result and encoded(result, y, numbers.quantizing)


def activated(x: Expression, activation: Activation) -> Expression:
    if activation == LINEAR:
        return x
    routine = "clamp" if activation.slope == 1 else "leaky"
    return term(routine, x, low=activation.low, high=activation.high, alpha=activation.slope)


def _exact(op: Operator, values: list[Expression]) -> Expression | None:
    activation = getattr(op, "activation", LINEAR)
    if type(op) in _EXACT and activation.slope == 1:
        return term(_EXACT[type(op)], *values, low=activation.low, high=activation.high)
    if type(op) in _EXACT:
        return activated(term(_EXACT[type(op)], *values), activation)
    match op:
        case unary.Activate() | unary.Quantize() | unary.Dequantize():
            return activated(values[0], activation)
        case unary.HardSigmoid():
            return term("hard_sigmoid", *values, alpha=op.alpha, beta=op.beta)
        case unary.Square():
            return term("multiply", *values * 2)
        case binary.SquaredDifference():
            return term("multiply", *[term("subtract", *values)] * 2)
        case binary.FloorDivide():
            return term("floor", term("divide", *values))
    return None


def _approximate(node: Node, values: list[Expression]) -> Expression | None:
    op = node.op
    match op:
        case unary.Gelu():
            return term("gelu_by_tanh" if op.approximate else "gelu", *values)
        case unary.Elu():
            return term("elu", *values, alpha=op.alpha)
        case binary.Power():
            exponent = node.inputs[1]
            if exponent.data is None or exponent.type.size != 1 or exponent.type.quant:
                return None
            return _power(values[0], float(exponent.data.item()))
    return term(_APPROXIMATE[type(op)], *values) if type(op) in _APPROXIMATE else None


def _power(x: Expression, exponent: float) -> Expression | None:
    square = term("multiply", x, x)
    powers = {
        -1: term("reciprocal", x),
        -0.5: term("rsqrt", x),
        0.5: term("sqrt", x),
        1: x,
        2: square,
        3: term("multiply", square, x),
        4: term("multiply", square, square),
    }
    return powers.get(exponent)


def _compared(op: Operator, values: list[Expression]) -> Expression:
    routine, swaps = _COMPARISONS[type(op)]
    result = term(routine, *(values[::-1] if swaps else values))
    return term("flip_bytes", result, flip=1) if isinstance(op, binary.NotEqual) else result


def _integer_division(
    op: Operator, operands: list[Expression], dtype: np.dtype
) -> Expression | None:
    """NumPy divides one element at a time, and twice for `Divide`."""
    wide = np.promote_types(dtype, np.int32)
    if wide.kind != "i" or getattr(op, "activation", LINEAR) != LINEAR:
        return None
    values = (converted(x, dtype, wide) for x in operands)
    return converted(term(f"{_DIVISIONS[type(op)]}_{wide}", *values), wide, dtype)


def _cast(x: Expression, source: TensorType, y: TensorType, numbers: Real) -> Expression | None:
    dtype = source.dtype
    if dtype in FLOATS:
        x, dtype = decoded(x, source), FLOAT32
    if dtype not in NUMPY_TYPES or (dtype.kind == "f" and y.dtype == np.uint64):
        return None
    if y.dtype in NUMPY_TYPES:
        return converted(x, dtype, y.dtype)
    # Through float32, these would round twice on their way to a narrower float.
    if y.dtype not in FLOATS or dtype.itemsize == 8:
        return None
    return encoded(converted(x, dtype, FLOAT32), y, numbers.quantizing)
