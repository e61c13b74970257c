"""Operators for shapes and attributes that are known only at run time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from quantref.errors import QuantrefError, require
from quantref.graph import Node, Operator, Shape, TensorType, Value
from quantref.ops.declaration import frozen, operator


@operator
class ShapeOf(Operator):
    """The shape of x as a vector. It becomes a constant once that shape is known."""

    dtype: str = "int64"

    def infer(self, x: TensorType) -> TensorType:
        return TensorType((x.rank,), self.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.array(x.shape)


@operator
class Range(Operator):
    """The numbers from `start` up to `stop`, `step` apart. It has no operands."""

    start: float
    stop: float
    step: float = 1
    dtype: str = "int64"

    @property
    def count(self) -> int:
        steps = (self.stop - self.start) / self.step if self.step else math.nan
        require(math.isfinite(steps), "a range needs finite limits and a step other than 0")
        return max(0, math.ceil(steps))

    def infer(self) -> TensorType:
        return TensorType((self.count,), self.dtype)

    def compute(self) -> np.ndarray:
        return self.start + np.arange(self.count) * self.step


class Composite(Operator):
    """Stands for other operators. Folding replaces it by `expand(*inputs)`."""

    def expand(self, *inputs: Value) -> Sequence[Value]:
        """The outputs, nameless."""
        raise NotImplementedError


@operator
class Late(Operator):
    """`op`, with the attributes named in `fields` supplied by the last inputs, one tensor each.

    It becomes `op` as soon as those tensors are known. Until then its outputs have `shapes`.
    The attributes that `op` holds meanwhile are placeholders: a tuple asks for a tuple, and a
    number for a number. Where they do not fit the operands, outputs have the first one's dtype.
    """

    op: Operator
    fields: tuple[str, ...]
    shapes: tuple[Shape, ...]

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        require(0 < len(self.fields) <= len(inputs), "each late attribute needs an input")
        operands = inputs[: -len(self.fields)]
        try:
            inferred = self.op.infer(*operands)
        except QuantrefError:
            inferred = inputs[0]
        types = inferred if isinstance(inferred, tuple) else (inferred,)
        if len(types) != len(self.shapes):
            types = types[:1] * len(self.shapes)
        return tuple(kind.with_shape(shape) for kind, shape in zip(types, self.shapes, strict=True))

    def resolve(self, *attributes: np.ndarray) -> Operator:
        fields = zip(self.fields, attributes, strict=True)
        return replace(self.op, **{name: self._attribute(name, data) for name, data in fields})

    def _attribute(self, name: str, data: np.ndarray) -> Any:
        placeholder = getattr(self.op, name)
        if isinstance(placeholder, int | float):
            require(data.size == 1, f"{self.op.name} needs one number as its {name}")
            return data.item()
        return frozen(np.atleast_1d(data))


def split_late(node: Node) -> tuple[Any, tuple[Value, ...], dict[str, Value]]:
    """A node's operator, its operands, and the attributes that it is given as tensors."""
    if not isinstance(node.op, Late):
        return node.op, node.inputs, {}
    count = len(node.op.fields)
    late = dict(zip(node.op.fields, node.inputs[-count:], strict=True))
    return node.op.op, node.inputs[:-count], late
