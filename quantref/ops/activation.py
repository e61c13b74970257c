"""The activation that an operator may have fused into it."""

import math
from dataclasses import dataclass

import numpy as np

from quantref.arithmetic.dtypes import integer_range


@dataclass(frozen=True)
class Activation:
    """Multiply negative values by `slope`, then clamp to `low..high`."""

    low: float = -math.inf
    high: float = math.inf
    slope: float = 1.0

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self.slope != 1:
            values = np.where(values < 0, values * self.slope, values)
        if (self.low, self.high) == (-math.inf, math.inf):
            return values
        if values.dtype.kind in "iu":
            # Limits that are floats would take the values through float64.
            first, last = integer_range(values.dtype)
            low, high = (int(min(max(limit, first), last)) for limit in (self.low, self.high))
            return np.clip(values, low, high)
        return np.clip(values, self.low, self.high)

    def then(self, outer: "Activation") -> "Activation | None":
        """One activation that does this one and then `outer`, if there is a simple one."""
        if self == LINEAR:
            return outer
        if outer.slope != 1:
            return None
        low, high = (min(max(limit, outer.low), outer.high) for limit in (self.low, self.high))
        return Activation(low, high, self.slope)

    def __repr__(self) -> str:
        for name, activation in NAMED_ACTIVATIONS.items():
            if self == activation:
                return name
        if self == Activation(slope=self.slope):
            return f"leaky_relu({self.slope:g})"
        if self.slope != 1:
            return f"leaky_relu({self.slope:g}, {self.low:g}, {self.high:g})"
        return f"clamp({self.low:g}, {self.high:g})"


LINEAR = Activation()
RELU = Activation(0.0)
RELU1 = Activation(-1.0, 1.0)
RELU6 = Activation(0.0, 6.0)

NAMED_ACTIVATIONS = {"linear": LINEAR, "relu": RELU, "relu1": RELU1, "relu6": RELU6}
