"""The registry of formulas, and the two that hold for any operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from quantref.arithmetic import Quantizing, Rule, dequantize, quantize
from quantref.arithmetic.dtypes import compute_dtype, integer_range
from quantref.graph import Node, TensorType
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.codes import Reinterpret


class Numbers:
    """A frozen dataclass of plain numbers. `apply(node, *arrays)` defines what they compute."""

    apply: ClassVar[Callable[..., Any]]


# A formula returns None for operands that it does not cover; the node then computes as `Real`.
Formula = Callable[[Node, Rule], Numbers | None]
FORMULAS: dict[str, Formula] = {}


def formula(name: str) -> Callable[[Formula], Formula]:
    def register(function: Formula) -> Formula:
        FORMULAS[name] = function
        return function

    return register


@dataclass(frozen=True)
class Copy(Numbers):
    """Stored elements move as they are."""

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


def per_tensor(node: Node, widest: int = 2) -> list[tuple[np.float32, int]] | None:
    """The scale and zero point of each input and output, if all have one and are narrow enough."""
    quants = [value.type.quant for value in (*node.inputs, *node.outputs)]
    usable = [q for q in quants if q and q.axis is None and q.dtype.itemsize <= widest]
    if len(usable) < len(quants):
        return None
    return [(np.float32(quant.scale), int(quant.zero_point)) for quant in usable]


def clamp_limits(node: Node, rule: Rule) -> tuple[int, int] | None:
    """The codes that the node's output is clamped to; None if its activation is leaky."""
    activation = getattr(node.op, "activation", LINEAR)
    return code_limits(activation, node.output.type, rule) if activation.slope == 1 else None


def keeps_quantization(node: Node) -> bool:
    """Whether all inputs and outputs share one scale and zero point."""
    quants = {value.type.quant for value in (*node.inputs, *node.outputs)}
    return len(quants) == 1 and per_tensor(node) is not None
