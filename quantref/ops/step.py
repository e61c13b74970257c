"""Preparing a node: its rule becomes plain numbers, which every backend consumes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import Arithmetic, Rule
from quantref.errors import QuantrefError
from quantref.graph import Node
from quantref.ops.formulas import Numbers, numbers_for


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
            np.asarray(result, value.type.dtype)
            for result, value in zip(results, self.node.outputs, strict=True)
        )


def prepare(node: Node, arithmetic: Arithmetic) -> Step:
    types = [value.type for value in node.inputs]
    rule = arithmetic.rule(node.op.rule_names(*types), (types or [node.output.type])[0].dtype)
    try:
        with np.errstate(all="ignore"):
            return Step(node, rule, *numbers_for(node, rule))
    except QuantrefError as error:
        raise QuantrefError(f"{node}: {error}") from None
