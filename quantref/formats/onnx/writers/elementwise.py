"""Elementwise operators, which work in whichever layout their operands have."""

from collections.abc import Callable
from typing import Any

from quantref.arithmetic.dtypes import is_integer
from quantref.formats.onnx.emitter import Emitter
from quantref.formats.onnx.names import ELEMENTWISE, VARIADIC
from quantref.formats.onnx.placement import Placed, Placement, writes
from quantref.formats.onnx.tensors import code_of
from quantref.formats.onnx.writers.nodes import real_dtype
from quantref.graph import Node
from quantref.ops import binary, unary
from quantref.ops.codes import DequantizeBlocks, DynamicQuantize, Reinterpret
from quantref.ops.indexing import Select
from quantref.ops.lookup import Lookup
from quantref.ops.movement import Dropout, Identity

_NAMES = {kind: name for name, kind in (ELEMENTWISE | VARIADIC).items()} | {
    unary.IsInf: "IsInf",
    Select: "Where",
}


def _floor_mod(emit: Emitter, op: Any, a: str, b: str) -> str:
    rest = emit("Mod", a, b, fmod=1)
    is_opposed = emit("Equal", emit("Sign", rest), emit("Neg", emit("Sign", b)))
    return emit("Where", is_opposed, emit("Add", rest, b), rest)


def _square(emit: Emitter, x: str) -> str:
    return emit("Mul", x, x)


# Each is a function of the emitter, the operator and the real operands.
_SPELLED_OUT: dict[type, Callable[..., str]] = {
    unary.Activate: lambda emit, op, x: x,
    unary.Cast: lambda emit, op, x: emit(
        "Cast", x, to=code_of(op.dtype), saturate=0 if "float8" in op.dtype else None
    ),
    unary.Elu: lambda emit, op, x: emit("Elu", x, alpha=float(op.alpha)),
    unary.Gelu: lambda emit, op, x: emit("Gelu", x, approximate="tanh" if op.approximate else None),
    unary.HardSigmoid: lambda emit, op, x: emit(
        "HardSigmoid", x, alpha=float(op.alpha), beta=float(op.beta)
    ),
    unary.Rsqrt: lambda emit, op, x: emit("Reciprocal", emit("Sqrt", x)),
    unary.Silu: lambda emit, op, x: emit("Mul", x, emit("Sigmoid", x)),
    unary.Square: lambda emit, op, x: _square(emit, x),
    binary.FloorDivide: lambda emit, op, a, b: emit("Floor", emit("Div", a, b)),
    binary.FloorMod: _floor_mod,
    binary.Mod: lambda emit, op, a, b: emit("Mod", a, b, fmod=1),
    binary.NotEqual: lambda emit, op, a, b: emit("Not", emit("Equal", a, b)),
    binary.ShiftLeft: lambda emit, op, a, b: emit("BitShift", a, b, direction="LEFT"),
    binary.ShiftRight: lambda emit, op, a, b: emit("BitShift", a, b, direction="RIGHT"),
    binary.SquaredDifference: lambda emit, op, a, b: _square(emit, emit("Sub", a, b)),
}

_ON_INTEGERS: dict[type, Callable[..., str]] = {
    binary.FloorDivide: lambda emit, op, a, b: emit("Div", emit("Sub", a, emit("Mod", a, b)), b),
    binary.FloorMod: lambda emit, op, a, b: emit("Mod", a, b),
    binary.Mod: lambda emit, op, a, b: emit("Sub", a, emit("Mul", emit("Div", a, b), b)),
}


@writes(*_NAMES, *_SPELLED_OUT)
def _elementwise(out: Placement, node: Node, op: Any) -> Placed:
    layout = out.layout(*node.inputs)
    operands = [out.real(value, layout) for value in node.inputs]
    kind = type(op)
    if kind in _NAMES:
        return Placed(out.emit(_NAMES[kind], *operands), layout)
    on_integers = kind in _ON_INTEGERS and is_integer(real_dtype(node.output))
    spell = (_ON_INTEGERS if on_integers else _SPELLED_OUT)[kind]
    return Placed(spell(out.emit, op, *operands), layout)


@writes(Identity, Dropout, Reinterpret, unary.Quantize, unary.Dequantize)
def _convert(out: Placement, node: Node, op: Any) -> Placed | None:
    x, y = node.inputs[0], node.output
    layout = out.layout(x)
    if isinstance(op, Reinterpret) or x.type == y.type:
        out.place(y, Placed(out.codes(x, layout), layout))
    elif x.data is not None and y.type.quant is None and y.type.dtype == real_dtype(x):
        out.weights[y] = x
    else:
        return Placed(out.cast(out.real(x, layout), real_dtype(x), real_dtype(y)), layout)
    return None


@writes(Lookup)
def _lookup(out: Placement, node: Node, op: Lookup) -> None:
    layout = out.layout(*node.inputs)
    # A negative index counts from the table's end, which is where that byte's entry is.
    index = out.emit("Cast", out.codes(node.inputs[0], layout), to=code_of("int32"))
    out.place(node.output, Placed(out.emit("Gather", op.entries, index), layout))


@writes(DynamicQuantize)
def _dynamic_quantize(out: Placement, node: Node, op: DynamicQuantize) -> list[Any]:
    layout = out.layout(*node.inputs)
    x = out.real(node.inputs[0], layout)
    codes, *params = out.emit.several(3, "DynamicQuantizeLinear", x)
    return [Placed(codes, layout), *params]


@writes(DequantizeBlocks)
def _dequantize_blocks(out: Placement, node: Node, op: DequantizeBlocks) -> str:
    operands = map(out.codes, node.inputs)
    return out.emit("DequantizeLinear", *operands, axis=op.axis, block_size=op.block)
