"""One ONNX node, as the function that reads its operator sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import AttributeProto, helper

from quantref.errors import QuantrefError, require
from quantref.graph import UNKNOWN, Dim, TensorType, Value

if TYPE_CHECKING:
    from quantref.formats.onnx.builder import Builder
    from quantref.formats.onnx.scope import Scope

REQUIRED: Any = object()


class NotYetKnown(Exception):
    """Raised by a reader that needs the values of some `inputs`, or the `shape_of` one.

    It knows the `types` of its outputs, if only by rank and dtype.
    """

    def __init__(self, inputs: Sequence[int], *types: TensorType, shape_of: int | None = None):
        self.shape_of = shape_of
        self.inputs = inputs
        self.types = types


class OnnxNode:
    """A node's operands and attributes. `opset` is the version of its operator's domain."""

    def __init__(
        self,
        kind: str,
        opset: int,
        operands: Sequence[Value | None],
        attributes: Mapping[str, AttributeProto],
        wanted: Sequence[bool],
        scope: Scope,
    ) -> None:
        self.kind = kind
        self.opset = opset
        self.operands = operands
        self.wanted = wanted
        self.scope = scope
        self.build: Builder = scope.build
        self.attributes = attributes
        self.unread = set(attributes)

    def has(self, index: int) -> bool:
        return index < len(self.operands) and self.operands[index] is not None

    def wants(self, index: int) -> bool:
        """Whether the file gives this output a name."""
        return index < len(self.wanted) and self.wanted[index]

    def operand(self, index: int) -> Value:
        """An input, with whatever quantization its producer gave it."""
        value = self.operands[index] if index < len(self.operands) else None
        if value is None:
            raise QuantrefError(f"input {index} is missing")
        return value

    def input(self, index: int = 0) -> Value:
        """An input as ONNX sees it: codes are plain integers."""
        return self.build.reinterpret(self.operand(index), None)

    def inputs(self) -> list[Value]:
        return [self.input(index) for index in range(len(self.operands))]

    def moved(self, index: int = 0) -> Value:
        """An input whose elements are only moved, so that one scale for all of them stays true."""
        quant = self.operand(index).type.quant
        return self.operand(index) if quant is None or quant.axis is None else self.input(index)

    def known(self, *indices: int) -> bool:
        """Whether each of these inputs is absent or constant."""
        return all(self.operand(index).data is not None for index in indices if self.has(index))

    def data(self, index: int) -> np.ndarray:
        array = self.operand(index).data
        if array is None:
            raise QuantrefError(f"input {index} must be a constant")
        return array

    def scalar(self, index: int, default: Any = REQUIRED) -> Any:
        if default is not REQUIRED and not self.has(index):
            return default
        require(self.data(index).size == 1, f"input {index} must hold one value")
        return self.data(index).item()

    def vector(self, index: int) -> list[Any]:
        """A constant input's values; none if it is absent."""
        return self.data(index).ravel().tolist() if self.has(index) else []

    def dims(self, index: int) -> list[Dim]:
        """An input that holds dimensions. Those that depend on data are UNKNOWN."""
        return self.build.dims(self.operand(index))

    def length(self, index: int) -> int:
        """How many values an input holds, which a result's rank depends on."""
        return len(self.dims(index)) if self.has(index) else 0

    def integer(self, name: str, default: Any = REQUIRED) -> int:
        return self.attribute(name, AttributeProto.INT, default)

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def integers(self, name: str, default: Any = REQUIRED) -> tuple[int, ...]:
        return tuple(self.attribute(name, AttributeProto.INTS, default))

    def number(self, name: str, default: Any = REQUIRED) -> float:
        return self.attribute(name, AttributeProto.FLOAT, default)

    def choice(self, name: str, choices: Mapping[str, Any], default: str) -> Any:
        """What `choices` holds for a text attribute."""
        text = self.attribute(name, AttributeProto.STRING, b"").decode(errors="replace") or default
        require(text in choices, f"{name}={text!r} is not supported")
        return choices[text]

    def attribute(self, name: str, kind: int, default: Any = REQUIRED) -> Any:
        if name not in self.attributes:
            require(default is not REQUIRED, f"the attribute '{name}' is missing")
            return default
        self.unread.discard(name)
        require(self.attributes[name].type == kind, f"the attribute '{name}' has the wrong type")
        return helper.get_attribute_value(self.attributes[name])

    def ignore(self, *names: str) -> None:
        """Accept attributes that do not affect the result. Any other unread one is refused."""
        self.unread.difference_update(names)


def unknown(like: Value, rank: int | None = None) -> TensorType:
    """The type of `like` without quantization, and with no known dimension."""
    return TensorType([UNKNOWN] * (like.type.rank if rank is None else rank), like.type.dtype)


Reader = Callable[[OnnxNode], Value | Sequence[Value]]
READERS: dict[tuple[str, str], Reader] = {}


def reads(*kinds: str, domain: str = "") -> Callable[[Reader], Reader]:
    """Register the function that translates these operators."""

    def register(reader: Reader) -> Reader:
        READERS.update({(domain, kind): reader for kind in kinds})
        return reader

    return register
