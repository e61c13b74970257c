"""Preparing a node: its rule becomes plain numbers, which every backend consumes."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from quantref.arithmetic import PRESETS, Arithmetic, Rule
from quantref.errors import QuantrefError, require
from quantref.graph import Node
from quantref.ops.activation import RELU6
from quantref.ops.binary import Add, Multiply
from quantref.ops.declaration import declared_operators
from quantref.ops.formulas import Numbers, numbers_for
from quantref.ops.products import Conv2D, MatMul
from quantref.ops.unary import Activate, Cast


@dataclass(frozen=True, eq=False)
class Step:
    """A node with static types, and the numbers that it computes with."""

    node: Node
    rule: Rule
    numbers: Numbers
    # False for a quantized node that lies outside what was checked against the real runtime.
    verified: bool = False

    def evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        """The NumPy definition of this step, on stored values: the specification of its kernels."""
        try:
            with np.errstate(all="ignore"):
                results = self.numbers.apply(self.node, *arrays)
        except QuantrefError as error:
            raise QuantrefError(f"{self.node}: {error}") from None
        results = results if isinstance(results, tuple) else (results,)
        return tuple(
            _as_stored(np.asarray(result), value.type.dtype)
            for result, value in zip(results, self.node.outputs, strict=True)
        )


def _as_stored(result: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if result.dtype == dtype:
        return result
    with np.errstate(all="ignore"):
        return Cast(dtype.name).compute(result)


def check_arithmetic(arithmetic: Arithmetic) -> None:
    """Refuse a user's rule for a misspelt operator, which no node would ever compute by."""
    if arithmetic not in PRESETS.values():
        unknown = sorted(arithmetic.operators - declared_operators().keys())
        require(
            not unknown,
            f"{arithmetic.name} has rules for {unknown}, but no operator is called that: "
            "use the names that a printed graph shows, such as Conv2D",
        )


def rule_names(node: Node) -> tuple[str, ...]:
    """The names to try in an arithmetic table, the most specific first."""
    op = node.op
    names = op.rule_names(*(value.type for value in node.inputs))
    if isinstance(op, Activate) and op.activation.slope != 1:
        return ("LeakyRelu", *names)
    if isinstance(op, Activate) and op.activation == RELU6:
        return ("Relu6", *names)
    if isinstance(op, Conv2D) and "DepthwiseConv2D" in names and op.dilations != (1, 1):
        return ("DilatedDepthwiseConv2D", *names)
    if isinstance(op, MatMul) and (w := node.inputs[1].type.quant) and w.zero_point.any():
        return ("AsymmetricMatMul", *names)
    if isinstance(op, Add | Multiply) and _broadcasts(node):
        return (f"Broadcast{op.name}", *names)
    return names


def _broadcasts(node: Node) -> bool:
    a, b = (value.type.shape[::-1] for value in node.inputs)
    return any(first != second for first, second in zip_longest(a, b, fillvalue=1))


def rule_key(node: Node, arithmetic: Arithmetic) -> str | None:
    """The entry of the table that the node computes by; None for the default."""
    # No key names more operands than a product has.
    operands = (*node.inputs, *node.outputs)[:4]
    return arithmetic.key(rule_names(node), *(value.type.dtype for value in operands))


def rule_for(node: Node, arithmetic: Arithmetic) -> Rule:
    key = rule_key(node, arithmetic)
    return arithmetic.default if key is None else arithmetic.rules[key]


def prepare(node: Node, arithmetic: Arithmetic) -> Step:
    rule = rule_for(node, arithmetic)
    try:
        with np.errstate(all="ignore"):
            return Step(node, rule, *numbers_for(node, rule))
    except QuantrefError as error:
        raise QuantrefError(f"{node}: {error}") from None
