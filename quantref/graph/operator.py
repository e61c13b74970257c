"""What a graph needs to know of an operator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import Flag, auto
from typing import Any, ClassVar

from quantref.graph.types import TensorType


class Kind(Flag):
    """Families of element types."""

    FLOAT = auto()
    QUANTIZED = auto()
    INTEGER = auto()
    BOOL = auto()

    REAL = FLOAT | QUANTIZED
    NUMBER = REAL | INTEGER
    ANY = NUMBER | BOOL


@dataclass(frozen=True)
class Operator:
    """A frozen dataclass whose fields are the attributes. Each subclass defines two methods.

    `infer(*types)` checks the input types and returns the output type, or a tuple of them. Where
    the builder of a node gives the output's quantization, that replaces the inferred one.

    `compute(*arrays)` is the definition on real values: quantized operands arrive dequantized,
    and narrow floats as float32. A runtime's integer arithmetic is in `quantref.ops.formulas`.
    """

    infer: ClassVar[Callable[..., Any]]
    compute: ClassVar[Callable[..., Any]]

    # What the first operand may hold.
    accepts: ClassVar[Kind] = Kind.ANY

    # True if outputs are only copies of input elements. While all operands share one
    # quantization, `compute` then runs on the stored codes.
    moves_data: ClassVar[bool] = False

    # True if the output has the bytes of the first input in the same order.
    is_view: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__

    def rule_names(self, *inputs: TensorType) -> tuple[str, ...]:
        """The keys to try in an arithmetic table, the most specific first."""
        return (self.name,)

    def attributes(self) -> dict[str, Any]:
        """The attributes that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}
