"""Extending the edges of a tensor."""

from typing import Any, Literal

import numpy as np

from quantref.errors import require
from quantref.graph import TensorType, Value, constant
from quantref.graph.dims import element_count
from quantref.ops.declaration import operator
from quantref.ops.movement import Movement, moved
from quantref.ops.window import Pair


def real_zero(kind: TensorType) -> Value:
    """A scalar constant of this element type that stands for zero."""
    code = 0 if kind.quant is None else kind.quant.zero_point
    return constant(np.array(code, kind.dtype), kind.quant)


def check_fill(x: TensorType, fill: TensorType | None) -> None:
    if fill is None:
        require(x.quant is None, "a quantized input needs a fill operand, such as its real zero")
    else:
        require(element_count(fill.shape) == 1, "the fill must be a single value")
        require(fill.dtype == x.dtype, "the fill needs the input's dtype")
        require(
            (fill.quant is None) == (x.quant is None), "quantize both input and fill, or neither"
        )


@operator
class Pad(Movement):
    """(before, after) for each axis; negative amounts crop. A second operand gives the constant."""

    pads: tuple[Pair, ...]
    mode: Literal["constant", "reflect", "symmetric", "edge", "wrap"] = "constant"

    def infer(self, x: TensorType, fill: TensorType | None = None) -> TensorType:
        require(len(self.pads) == x.rank, "give one pair of amounts for each axis")
        if self.mode == "constant":
            check_fill(x, fill)
        for dim, (before, after) in zip(x.shape, self.pads, strict=True):
            kept = dim + min(before, 0) + min(after, 0)
            needed = int(self.mode != "constant" and max(before, after) > 0)
            require(
                not isinstance(kept, int) or kept >= needed, "nothing is left of an axis to pad"
            )
        return moved(x, (dim + sum(pair) for dim, pair in zip(x.shape, self.pads, strict=True)))

    def compute(self, x: np.ndarray, fill: np.ndarray | None = None) -> np.ndarray:
        if not self.pads:
            return x
        x = x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in self.pads)]
        options: dict[str, Any] = {}
        if self.mode == "constant" and fill is not None:
            options["constant_values"] = fill.reshape(())
        return np.pad(x, np.maximum(self.pads, 0), self.mode, **options)
