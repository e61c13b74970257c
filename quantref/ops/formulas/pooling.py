"""Pooling on the stored codes, for an input and an output of one quantization."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import Rule
from quantref.graph import Node
from quantref.ops.formulas.base import Numbers, clamp_limits, formula, keeps_quantization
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
    """The mean of the raw codes in each window, with ties away from zero, clamped.

    Padding does not count.
    """

    low: int
    high: int

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        assert isinstance(node.op, AveragePool2D)
        sums = node.op.sums(x.astype(np.int64))
        counts = np.maximum(node.op.counts(*x.shape[1:3]), 1)
        means = np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)
        return np.clip(means, self.low, self.high)


@formula("pool")
def _pool(node: Node, rule: Rule) -> WindowMaximum | WindowAverage | None:
    if not keeps_quantization(node) or (limits := clamp_limits(node, rule)) is None:
        return None
    if isinstance(node.op, AveragePool2D):
        return None if node.op.count_padding else WindowAverage(*limits)
    return WindowMaximum(*limits)
