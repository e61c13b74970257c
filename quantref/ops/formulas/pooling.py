"""Pooling on the stored codes. As in the runtimes, the scales play no part."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import Rounding, Rule
from quantref.graph import Node
from quantref.ops.formulas.base import Numbers, clamp_limits, formula, shares_dtype
from quantref.ops.pooling import AveragePool2D, MaxPool2D


@dataclass(frozen=True)
class WindowMaximum(Numbers):
    """The largest code in each window, clamped."""

    low: int
    high: int

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        assert isinstance(node.op, MaxPool2D)
        return np.clip(node.op.maxima(x), self.low, self.high)


@dataclass(frozen=True)
class WindowAverage(Numbers):
    """The mean of the raw codes in each window, clamped. Padding does not count.

    It rounds with ties away from zero, or toward zero if it `truncates`.
    """

    low: int
    high: int
    truncates: bool = False

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        assert isinstance(node.op, AveragePool2D)
        sums = node.op.sums(x.astype(np.int64))
        counts = np.maximum(node.op.counts(*x.shape[1:3]), 1)
        halves = 0 if self.truncates else counts // 2
        means = np.sign(sums) * ((np.abs(sums) + halves) // counts)
        return np.clip(means, self.low, self.high)


@formula("pool", MaxPool2D, AveragePool2D)
def _pool(node: Node, rule: Rule) -> WindowMaximum | WindowAverage | None:
    if not shares_dtype(node) or (limits := clamp_limits(node, rule)) is None:
        return None
    if isinstance(node.op, AveragePool2D):
        truncates = rule.rounding == Rounding.FLOOR
        return None if node.op.count_padding else WindowAverage(*limits, truncates)
    return WindowMaximum(*limits)
