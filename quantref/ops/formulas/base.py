"""The registry of formulas, those that hold for any operator, and what formulas share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from quantref.arithmetic import Quantizing, Rule, dequantize, quantize
from quantref.arithmetic.dtypes import compute_dtype, integer_range
from quantref.graph import Node, Operator, TensorType, Value
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.codes import Reinterpret

_NARROW = tuple(map(np.dtype, ("int8", "uint8", "int16", "uint16")))


class Numbers:
    """A frozen dataclass of plain numbers. `apply(node, *arrays)` defines what they compute."""

    apply: ClassVar[Callable[..., Any]]


@dataclass(frozen=True)
class Unverified:
    """Numbers for a node that lies outside what its rule was checked on."""

    numbers: Numbers


# A formula returns None for operands that it does not cover; the node then computes as `Real`.
Formula = Callable[[Node, Rule], Numbers | Unverified | None]
FORMULAS: dict[str, tuple[Formula, tuple[type[Operator], ...]]] = {}


F = TypeVar("F", bound=Formula)


def formula(name: str, *operators: type[Operator]) -> Callable[[F], F]:
    """Register a formula for these classes of operator, or else for all."""

    def register(function: F) -> F:
        FORMULAS[name] = function, operators or (Operator,)
        return function

    return register


@dataclass(frozen=True)
class Copy(Numbers):
    """Stored elements move as they are."""

    def apply(self, node: Node, *arrays: np.ndarray) -> Any:
        return node.op.compute(*arrays)


@dataclass(frozen=True)
class OnCodes(Numbers):
    """The operator's own definition on the stored codes: for maxima and minima."""

    def apply(self, node: Node, *arrays: np.ndarray) -> Any:
        return node.op.compute(*arrays)


@dataclass(frozen=True)
class Real(Numbers):
    """The operator's own definition on real values, between any dequantizing and quantizing."""

    quantizing: Quantizing

    def apply(self, node: Node, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        operands = [
            array.astype(compute_dtype(array.dtype), copy=False)
            if value.type.quant is None
            else dequantize(array, value.type.quant)
            for array, value in zip(arrays, node.inputs, strict=True)
        ]
        results = node.op.compute(*operands)
        results = results if isinstance(results, tuple) else (results,)
        return tuple(
            real if value.type.quant is None else quantize(real, value.type.quant, self.quantizing)
            for real, value in zip(results, node.outputs, strict=True)
        )


@formula("real")
def _real(node: Node, rule: Rule) -> Real:
    return Real(rule.quantizing)


@formula("real-by-eights")
def _real_by_eights(node: Node, rule: Rule) -> Real | Unverified:
    """As "real", for a kernel that rounds otherwise after its last whole vector of eight."""
    y, numbers = node.output.type, Real(rule.quantizing)
    return numbers if y.is_static and math.prod(y.dims) % 8 == 0 else Unverified(numbers)


@formula("codes")
def _codes(node: Node, rule: Rule) -> OnCodes | None:
    """Codes pass through, even where the scales of the inputs and outputs differ."""
    return OnCodes() if shares_dtype(node) else None


def is_quantized(node: Node) -> bool:
    return any(value.type.quant is not None for value in (*node.inputs, *node.outputs))


def is_copy(node: Node) -> bool:
    """Whether the node moves data between tensors of one quantization, whatever its axis."""
    if isinstance(node.op, Reinterpret):
        return True
    if not node.op.moves_data:
        return False
    quants = [value.type.quant for value in (*node.inputs, *node.outputs)]
    distinct = {quant.with_axis(0) for quant in quants if quant is not None}
    return not distinct or (len(distinct) == 1 and node.output.type.quant is not None)


def code_limits(activation: Activation, output: TensorType, rule: Rule) -> tuple[int, int]:
    """The codes that an activation clamps to."""
    if activation.low == -np.inf and activation.high == np.inf:
        return integer_range(output.dtype)
    low, high = quantize([activation.low, activation.high], output.params, rule.quantizing)
    return int(low), int(high)


def scale_and_zero(values: Sequence[Value]) -> list[tuple[np.float32, int]] | None:
    """The scale and zero point of each value, if all are 8-bit or 16-bit and have just one."""
    quants = [value.type.quant for value in values]
    usable = [quant for quant in quants if quant and quant.axis is None and quant.dtype in _NARROW]
    if len(usable) < len(quants):
        return None
    return [(np.float32(quant.scale), int(quant.zero_point)) for quant in usable]


def per_tensor(node: Node, widest: int = 2) -> list[tuple[np.float32, int]] | None:
    """`scale_and_zero` of the inputs and then the outputs, if none has over `widest` bytes."""
    values = (*node.inputs, *node.outputs)
    return scale_and_zero(values) if all(v.type.dtype.itemsize <= widest for v in values) else None


def has_output(node: Node, dtype: DTypeLike, scale: float | np.floating, zero_point: int) -> bool:
    """Whether the output has the quantization that a kernel assumes, to 0.1% as in TFLite."""
    y = node.output.type.params
    is_near = abs(float(y.scale / scale) - 1) <= 1e-3
    return y.dtype == dtype and int(y.zero_point) == zero_point and is_near


def clamp_limits(node: Node, rule: Rule) -> tuple[int, int] | None:
    """The codes that the node's output is clamped to; None if its activation is leaky."""
    activation = getattr(node.op, "activation", LINEAR)
    return code_limits(activation, node.output.type, rule) if activation.slope == 1 else None


def shares_dtype(node: Node) -> bool:
    """Whether the output and the quantized operands are codes of one dtype, each with one scale."""
    coded = [value for value in (*node.inputs, *node.outputs) if value.type.quant is not None]
    dtypes = {value.type.dtype for value in (node.inputs[0], node.output, *coded)}
    return node.output in coded and len(dtypes) == 1 and scale_and_zero(coded) is not None
