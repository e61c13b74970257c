"""Terms for operators that compute by their own definition: on floats, integers or booleans."""

import numpy as np

from quantref.graph import Node, Operator, TensorType, constant
from quantref.ops import binary, unary
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.formulas import Real
from quantref.ops.indexing import Select
from quantref.runtime.cpu.elementwise.chain import Expression, term
from quantref.runtime.cpu.elementwise.storage import (
    FLOATS,
    INTS,
    decoded,
    encoded,
    holds_reals,
    widened,
    wrapped,
)

_Routines = dict[type[Operator], str]

_ARITHMETIC: _Routines = {
    binary.Add: "add",
    binary.Subtract: "subtract",
    binary.Multiply: "multiply",
    binary.Maximum: "maximum",
    binary.Minimum: "minimum",
}
# These give the very bits of their definitions.
_EXACT: _Routines = _ARITHMETIC | {
    binary.Divide: "divide",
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
_LOGIC: _Routines = {
    binary.LogicalAnd: "and_bytes",
    binary.LogicalOr: "or_bytes",
    binary.LogicalXor: "xor_bytes",
    binary.BitwiseAnd: "and_bytes",
    binary.BitwiseOr: "or_bytes",
    binary.BitwiseXor: "xor_bytes",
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
    if all(kind.dtype == np.int64 and kind.quant is None for kind in kinds):
        return None if y.quant else _int64_terms(op, operands)
    if isinstance(op, binary.Power) and kinds[0].dtype in FLOATS:
        # Only a constant exponent has a routine, and it may be an integer.
        kinds, operands = kinds[:1], operands[:1]
    if not all(map(holds_reals, kinds)):
        is_plain = all(kind.quant is None and kind.dtype in INTS for kind in (*kinds, y))
        return integer_terms(node, operands) if is_plain else None
    values = list(map(decoded, operands, kinds))
    if isinstance(op, binary.Comparison):
        return _compared(op, values, "")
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


def _compared(op: Operator, values: list[Expression], suffix: str) -> Expression:
    routine, swaps = _COMPARISONS[type(op)]
    result = term(routine + suffix, *(values[::-1] if swaps else values))
    return _negated(result) if isinstance(op, binary.NotEqual) else result


def _negated(x: Expression) -> Expression:
    return term("flip_bytes", x, flip=1)


def integer_terms(node: Node, operands: list[Expression]) -> Expression | None:
    """For stored integers of up to 32 bits. Arithmetic wraps."""
    op, dtype = node.op, node.output.type.dtype
    if type(op) in _LOGIC:
        return term(_LOGIC[type(op)], *operands) if dtype.itemsize == 1 else None
    if isinstance(op, unary.LogicalNot):
        return _negated(operands[0])
    values = [widened(x, v.type.dtype) for x, v in zip(operands, node.inputs, strict=True)]
    if isinstance(op, binary.Comparison):
        return _compared(op, values, "_ints")
    if isinstance(op, binary.Maximum | binary.Minimum) and dtype.itemsize == 1:
        flip = (0 if dtype.kind == "i" else -128) ^ -isinstance(op, binary.Minimum)
        return term("maximum_bytes", *operands, flip=flip)
    activation = getattr(op, "activation", LINEAR)
    if activation != LINEAR and (activation.slope != 1 or dtype != np.int32):
        return None
    if type(op) in _ARITHMETIC:
        values = [term(f"{_ARITHMETIC[type(op)]}_ints", *values)]
    elif not isinstance(op, unary.Activate):
        return None
    if activation != LINEAR:
        low, high = activation(np.array([-(2**31), 2**31 - 1], np.int32)).tolist()
        return term("clamp_ints", *values, low=low, high=high)
    return wrapped(values[0], dtype)


def _int64_terms(op: Operator, operands: list[Expression]) -> Expression | None:
    if isinstance(op, binary.Comparison):
        return _compared(op, operands, "_int64")
    is_plain = type(op) in _ARITHMETIC and getattr(op, "activation", LINEAR) == LINEAR
    return term(f"{_ARITHMETIC[type(op)]}_int64", *operands) if is_plain else None


def selected(node: Node, operands: list[Expression]) -> Expression | None:
    """A choice between stored elements, whatever they stand for."""
    size = node.output.type.dtype.itemsize
    if size > 4:
        return term("select_int64", *operands) if size == 8 else None
    bits = np.dtype(f"u{size}")
    condition, *choices = operands
    return wrapped(term("select", condition, *(widened(x, bits) for x in choices)), bits)


def _cast(x: Expression, source: TensorType, y: TensorType, numbers: Real) -> Expression | None:
    """Values pass through float32, int32 or int64, whichever keeps the definition's result."""
    dtype = source.dtype
    if dtype in FLOATS:
        x = decoded(x, source)
        if y.dtype in FLOATS:
            return encoded(x, y, numbers.quantizing)
        if y.dtype == np.bool_:
            return _negated(term("equal", x, constant(np.float32(0))))
        x, dtype = term("float_to_int64", x), np.dtype(np.int64)
    if dtype == np.int64:
        if y.dtype in INTS and y.dtype != np.bool_:
            return wrapped(term("int64_to_int", x), y.dtype)
        routines = {np.dtype(np.float32): "int64_to_float", np.dtype(np.bool_): "int64_to_bool"}
        if y.dtype in routines:
            return term(routines[y.dtype], x)
        return x if y.dtype == dtype else None
    if dtype not in INTS:
        return None
    x = widened(x, dtype)
    if y.dtype in FLOATS:
        return encoded(term("to_float", x), y, numbers.quantizing)
    if y.dtype == np.bool_:
        return _negated(term("equal_ints", x, constant(np.int32(0))))
    if y.dtype == np.int64:
        return term("int_to_int64", x)
    return wrapped(x, y.dtype) if y.dtype in INTS else None
