"""Values and the nodes that produce them. Neither changes once built."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from quantref.arithmetic import QuantParams
from quantref.errors import QuantrefError, require
from quantref.graph.dims import Dim
from quantref.graph.operator import Operator
from quantref.graph.types import TensorType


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

    def __repr__(self) -> str:
        return f"%{self.name}: {self.type}"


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
        types = _infer(op, inputs, self.name or self.output.name)
        outputs = [
            Value(old.name, _quantized(new, old.type.quant), synthetic=old.synthetic)
            for old, new in zip(self.outputs, types, strict=True)
        ]
        return Node(op, inputs, outputs, self.name)

    def __repr__(self) -> str:
        return f"{self.op.name} '{self.name or self.output.name}'"


def _infer(op: Operator, inputs: Sequence[Value], name: str) -> tuple[TensorType, ...]:
    types = [value.type for value in inputs]
    try:
        inferred = op.infer(*types)
    except QuantrefError as error:
        label = f"{op.name} '{name}'" if name else op.name
        raise QuantrefError(f"{label} on {', '.join(map(str, types))}: {error}") from None
    return inferred if isinstance(inferred, tuple) else (inferred,)


def _quantized(inferred: TensorType, quant: QuantParams | None) -> TensorType:
    return inferred if quant is None else TensorType(inferred.shape, quant=quant)


def make_node(
    op: Operator,
    inputs: Sequence[Value],
    *,
    names: Sequence[str] = (),
    quants: Sequence[QuantParams | None] = (),
    name: str = "",
) -> Node:
    """A type-checked node called `name`. `names` and `quants` describe its leading outputs."""
    types = _infer(op, inputs, name or "".join(names[:1]))
    outputs = [
        Value(
            names[index] if index < len(names) else "",
            _quantized(inferred, quants[index] if index < len(quants) else None),
        )
        for index, inferred in enumerate(types)
    ]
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
    if quant is not None:
        require(array.dtype == quant.dtype, f"'{name}' holds {array.dtype}, not {quant.dtype}")
    return Value(name, TensorType(array.shape, array.dtype, quant), array)
