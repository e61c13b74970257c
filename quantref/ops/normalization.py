"""Operators that normalize along axes."""

import numpy as np

from quantref.graph import Operator, TensorType
from quantref.graph.dims import normalize_axis
from quantref.ops.declaration import operator


@operator
class Softmax(Operator):
    """The softmax of `beta * x`."""

    axis: int = -1
    beta: float = 1.0

    def infer(self, x: TensorType) -> TensorType:
        normalize_axis(self.axis, x.rank)
        return x

    def compute(self, x: np.ndarray) -> np.ndarray:
        powers = np.exp((x - x.max(self.axis, keepdims=True, initial=-np.inf)) * self.beta)
        return powers / powers.sum(self.axis, keepdims=True)
