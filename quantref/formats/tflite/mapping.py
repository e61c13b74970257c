"""How builtin operators are declared: once, for reading and for writing.

Most are one `builtin(...)` line. The rest pair a `@reads` function with a `@writes` function.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from quantref.arithmetic import QuantParams, get_arithmetic
from quantref.errors import QuantrefError, require
from quantref.formats.tflite.records import Operation, Tensor, dtype_of
from quantref.formats.tflite.tensors import read_quant
from quantref.graph import UNKNOWN, Node, Operator, Shape, Value, apply, constant, make_node
from quantref.graph.limits import MAX_RANK
from quantref.ops.codes import Reinterpret
from quantref.ops.dynamic import Late, Range, split_late
from quantref.passes.folding import fold_node

Options = dict[str, Any]
Results = Value | Sequence[Value]


class Inexpressible(QuantrefError):
    """A builtin cannot hold this node, though another may."""


def expressible(condition: object, what: str) -> None:
    if not condition:
        raise Inexpressible(f"TFLite has no {what}")


@dataclass
class Call:
    """An operation being read. Its readers get the input values as arguments beside it."""

    operation: Operation
    options: Options
    outputs: list[Tensor]
    intermediates: list[Tensor]
    # The new contents of variable tensors, by their position among the inputs.
    updates: dict[int, Value] = field(default_factory=dict)

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.outputs[0].type)

    def apply(
        self, op: Operator, *inputs: Value, rank: int | None = None, **attributes: Value
    ) -> Sequence[Value]:
        """The file's outputs, from `op` with these attributes taken from tensors.

        Where those are known only at run time, `rank` overrules a file that declares another.
        """
        require((rank or 0) <= MAX_RANK, f"a rank of {rank} is over the limit of {MAX_RANK}")
        shapes = [_declared_shape(tensor) for tensor in self.outputs]
        shapes = [s if rank in (None, len(s)) else (UNKNOWN,) * (rank or 0) for s in shapes]
        op, inputs = supplied(op, inputs, attributes, shapes)
        quants = [read_quant(tensor) for tensor in self.outputs]
        moves_data = (op.op if isinstance(op, Late) else op).moves_data
        if not moves_data or self.operation.name == "CONCATENATION":
            return make_node(op, inputs, quants=quants).outputs
        # These builtins copy codes, even between tensors of different scales.
        moved = make_node(op, inputs).outputs
        require(len(moved) == len(quants), f"it has {len(moved)} outputs, not {len(quants)}")
        return list(map(reinterpreted, moved, quants))


def reinterpreted(value: Value, quant: QuantParams | None) -> Value:
    """The same stored integers under another quantization, or none."""
    if value.type.quant == quant:
        return value
    require(quant is None or quant.dtype == value.type.dtype, "the output has another type")
    if value.data is not None:
        return constant(value.data, quant, value.name)
    return apply(Reinterpret(), value, quant=quant)


def supplied(
    op: Operator, inputs: Sequence[Value], attributes: Mapping[str, Value], shapes: Sequence[Shape]
) -> tuple[Operator, tuple[Value, ...]]:
    """An operator and its inputs, with attributes from tensors: now, or else at run time."""
    if not attributes:
        return op, tuple(inputs)
    for name, value in attributes.items():
        _check_attribute(np.shape(getattr(op, name)), value, is_real=isinstance(op, Range))
    late = Late(op, tuple(attributes), tuple(shapes))
    data = [value.data for value in attributes.values() if value.data is not None]
    if len(data) == len(attributes):
        return late.resolve(*data), tuple(inputs)
    return late, (*inputs, *attributes.values())


def _check_attribute(placeholder: tuple[int, ...], value: Value, is_real: bool) -> None:
    """A placeholder that is a pair, or a list of pairs, asks for the same."""
    kind = value.type
    if placeholder[-1:] == (2,):
        fits = kind.rank == len(placeholder) and kind.shape[-1] == 2
    else:
        fits = kind.rank <= 1
    require(
        fits and kind.dtype.kind in ("if" if is_real else "i"), f"'{value.name}' cannot be {kind}"
    )


def computed(op: Operator, *inputs: Value) -> Value:
    """An operator on shapes or indices, which is a constant if they are."""
    return fold_node(make_node(op, inputs), get_arithmetic("litert"))[0]


def _declared_shape(tensor: Tensor) -> Shape:
    return tuple(UNKNOWN if dim < 0 else dim for dim in tensor.shape_signature or tensor.shape)


@dataclass
class Written:
    """The operation that stands for a node."""

    name: str
    inputs: Sequence[Value | None]
    options: Options = field(default_factory=dict)
    outputs: Sequence[Value] = ()  # the node's, unless given
    intermediates: Sequence[Value] = ()
    custom_options: bytes = b""
    # The axis along which the weights must list a scale for each channel, even if all are one.
    scales_along: int | None = None
    # The inputs that the builtin overwrites, each with the node's output that it then holds.
    updates: Mapping[Value, Value] = field(default_factory=dict)


class Reader(NamedTuple):
    read: Callable[..., Results]
    table: str
    optional: frozenset[int]


READERS: dict[str, Reader] = {}
# By operator, and by whether it is Late.
WRITERS: dict[tuple[type[Operator], bool], list[Callable[[Node], Written]]] = defaultdict(list)

_Function = TypeVar("_Function", bound=Callable[..., Any])


def reads(
    name: str, table: str = "", optional: Sequence[int] = ()
) -> Callable[[_Function], _Function]:
    """Declare `function(call, *inputs)`. Inputs at the `optional` positions may be None."""

    def register(function: _Function) -> _Function:
        READERS[name] = Reader(function, table, frozenset(optional))
        return function

    return register


def writes(*ops: type[Operator], late: bool = False) -> Callable[[_Function], _Function]:
    """Declare `function(node) -> Written`, which may raise Inexpressible.

    With `late`, it also gets the nodes whose attributes arrive at run time.
    """

    def register(function: _Function) -> _Function:
        for op in ops:
            WRITERS[op, False].append(function)
            if late:
                WRITERS[op, True].append(function)
        return function

    return register


class Field(NamedTuple):
    """An attribute of an operator, from and to a builtin's options."""

    read: Callable[[Options], Any]
    write: Callable[[Any], Options]


def read_fields(fields: Mapping[str, Field], options: Options) -> dict[str, Any]:
    return {name: each.read(options) for name, each in fields.items()}


def write_fields(fields: Mapping[str, Field], op: Any) -> Options:
    options: Options = {}
    for name, each in fields.items():
        options |= each.write(getattr(op, name))
    return options


def integers(numbers: Any) -> Value:
    """An attribute as the int32 constant that builtins take."""
    array = np.array(numbers)
    expressible(array.dtype != object, "constants of symbolic dimensions")
    return constant(np.clip(array, -(2**31), 2**31 - 1).astype(np.int32))


def builtin(
    name: str,
    prototype: Operator,
    table: str = "",
    *,
    inputs: int | None = 1,
    operands: Sequence[str] = (),
    **fields: Field,
) -> None:
    """Declare a builtin that is one operator, on that many `inputs` (None for any number).

    The attributes in `operands` are further inputs, those in `fields` are options, and the rest
    equal the prototype's.
    """

    @reads(name, table)
    def read(call: Call, *values: Value) -> Results:
        count = len(values) if inputs is None else inputs
        require(len(values) == count + len(operands) > 0, "wrong number of inputs")
        op = replace(prototype, **read_fields(fields, call.options))
        attributes = dict(zip(operands, values[count:], strict=True))
        return call.apply(op, *values[:count], rank=None, **attributes)

    @writes(type(prototype), late=True)
    def write(node: Node) -> Written:
        op, values, late = split_late(node)
        free = {attribute: getattr(prototype, attribute) for attribute in (*fields, *operands)}
        expressible(replace(op, **free) == prototype, f"operator like {op}")
        expressible(inputs in (None, len(values)), f"{op.name} of {len(values)} inputs")
        expressible(late.keys() <= set(operands), f"{op.name} with a run-time {', '.join(late)}")
        tensors = [operand(op, late, each) for each in operands]
        return Written(name, [*values, *tensors], write_fields(fields, op))


def known(value: Value) -> np.ndarray:
    """The contents of an integer input that must be a constant."""
    if value.data is None:
        raise QuantrefError(f"'{value.name}' must be a constant")
    require(value.data.dtype.kind == "i", f"'{value.name}' must hold signed integers")
    return value.data


def operand(op: Operator, late: Mapping[str, Value], name: str) -> Value:
    """An attribute as an input of a builtin."""
    value = late.get(name) or integers(getattr(op, name))
    expressible(value.type.dtype == np.int32, f"{op.name} with a {name} of {value.type.dtype}")
    if name == "pads" and value.data is not None:
        expressible((value.data >= 0).all(), "negative padding")
    return value
