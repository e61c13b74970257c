"""Values and the nodes that produce them. Neither changes once built."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from quantref.arithmetic import QuantParams
from quantref.errors import QuantrefError, require
from quantref.graph.dims import Dim
from quantref.graph.operator import Operator
from quantref.graph.types import TensorType
from quantref.graph.verifier import verify


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """A graph input, a constant (which has `data`) or a node's output (which has a `producer`).

    A Graph names the values that have no name, and marks them `synthetic`.
    """

    name: str
    type: TensorType
    data: np.ndarray | None = None
    producer: Node | None = None
    synthetic: bool = False

    @property
    def label(self) -> str:
        """The name as printed: quoted where it could break a line or steer a terminal."""
        return f"%{self.name}" if self.name.isprintable() else f"%{self.name!r}"

    def __repr__(self) -> str:
        return f"{self.label}: {self.type}"


class Node:
    """An operator applied to values. `make_node` and `apply` build one with checked types."""

    __slots__ = ("inputs", "name", "op", "outputs")

    def __init__(
        self, op: Operator, inputs: Iterable[Value], outputs: Iterable[Value], name: str = ""
    ) -> None:
        """The node makes its own outputs, with the names and types of `outputs`."""
        self.op = op
        self.name = name
        self.inputs = tuple(inputs)
        self.outputs = tuple(
            Value(value.name, value.type, None, self, value.synthetic) for value in outputs
        )

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def with_inputs(self, inputs: Sequence[Value], op: Operator | None = None) -> Node:
        """This node on other inputs. Outputs keep their names and quantization."""
        op = op or self.op
        if op is self.op and [new.type for new in inputs] == [old.type for old in self.inputs]:
            return Node(op, inputs, self.outputs, self.name)
        quants = [value.type.quant for value in self.outputs]
        types = _verified(op, inputs, quants, self.name or self.output.name)
        require(len(types) == len(quants), f"{self} has {len(types)} outputs, not {len(quants)}")
        outputs = [
            Value(old.name, new, synthetic=old.synthetic)
            for old, new in zip(self.outputs, types, strict=True)
        ]
        return Node(op, inputs, outputs, self.name)

    def __repr__(self) -> str:
        return f"{self.op.name} '{self.name or self.output.name}'"


def _verified(
    op: Operator, inputs: Sequence[Value], quants: Sequence[QuantParams | None], name: str
) -> list[TensorType]:
    types = [value.type for value in inputs]
    try:
        return verify(op, types, quants)
    except QuantrefError as error:
        label = f"{op.name} '{name}'" if name else op.name
        operands = f" on {', '.join(map(str, types[:8]))}" if types else ""
        raise QuantrefError(f"{label}{operands}: {error}") from None


def make_node(
    op: Operator,
    inputs: Sequence[Value],
    *,
    names: Sequence[str] = (),
    quants: Sequence[QuantParams | None] = (),
    name: str = "",
) -> Node:
    """A type-checked node called `name`. `names` and `quants` describe its leading outputs."""
    types = _verified(op, inputs, quants, name or "".join(names[:1]))
    outputs = map(Value, chain(names, repeat("")), types)
    return Node(op, inputs, outputs, name)


def apply(op: Operator, *inputs: Value, name: str = "", quant: QuantParams | None = None) -> Value:
    """The output of an operator that has one."""
    return make_node(op, inputs, names=[name], quants=[quant]).output


def variable(
    name: str,
    shape: Iterable[Dim | str | None],
    dtype: DTypeLike = "float32",
    quant: QuantParams | None = None,
) -> Value:
    """An input of a graph."""
    return Value(name, TensorType(shape, dtype, quant))


def constant(data: ArrayLike, quant: QuantParams | None = None, name: str = "") -> Value:
    """A constant. With `quant`, `data` holds the stored codes."""
    array = np.asarray(data)
    if quant is not None and array.dtype != quant.dtype:
        raise QuantrefError(f"'{name}' holds {array.dtype}, not {quant.dtype}")
    return Value(name, TensorType(array.shape, array.dtype, quant), array)
