"""Bilinear resizing of the stored codes. As in the runtimes, the scales play no part."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from quantref.arithmetic import FixedRescale, Rounding, Rule
from quantref.arithmetic.dtypes import saturate
from quantref.arithmetic.rescale import fixed_rescale
from quantref.graph import Node
from quantref.ops.formulas.base import Copy, Numbers, formula, shares_dtype
from quantref.ops.resize import Resize2D

# For each output index along an axis: the two input indices, and the weight of the second.
Taps = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Bilinear(Numbers):
    """A sum of four `code * row_weight * column_weight`. Indices (int32) and weights are [n, 2].

    With a `rescale` the weights are int32, and the exact sum is rescaled. Without one they are
    float32: the terms multiply left to right and add in the order of (row, column) = (0, 0),
    (1, 0), (0, 1), (1, 1); then 0.5 is added and the fraction dropped.
    """

    rows: np.ndarray
    columns: np.ndarray
    row_weights: np.ndarray
    column_weights: np.ndarray
    rescale: FixedRescale | None

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        wide = x.astype(np.float32 if self.rescale is None else np.int64)
        total = np.zeros((), wide.dtype)
        for column, row in product(range(2), repeat=2):
            weighted = wide[:, self.rows[:, row]] * self.row_weights[:, row, None, None]
            picked = weighted[:, :, self.columns[:, column]]
            total = total + picked * self.column_weights[:, column, None]
        rounded = np.trunc(total + 0.5) if self.rescale is None else self.rescale.apply(total)
        return saturate(rounded, x.dtype)


def _step(op: Resize2D, length: int, count: int) -> tuple[int, int]:
    """The distance between two output pixels in the input, as a fraction."""
    aligned = op.coordinates == "align_corners" and count > 1
    return length - aligned, count - aligned


def _float_step(op: Resize2D, length: int, count: int) -> np.float32:
    return np.divide(*_step(op, length, count), dtype=np.float32)


def _float_taps(op: Resize2D, length: int, count: int) -> Taps:
    offset = 0.5 if op.coordinates == "half_pixel" else 0
    index = np.arange(count, dtype=np.float32)
    positions = (index + offset) * _float_step(op, length, count) - offset
    first = np.maximum(np.floor(positions), 0)
    return first, np.ceil(positions), positions - first


def _q10_taps(op: Resize2D, length: int, count: int) -> Taps:
    numerator, denominator = _step(op, length, count)
    step = ((numerator << 10) + denominator // 2) // denominator
    start = step // 2 - 512 if op.coordinates == "half_pixel" else 0
    positions = start + step * np.arange(count)
    first = np.maximum(positions >> 10, 0)
    return first, (positions + 1023) >> 10, positions - (first << 10)


def _q11_taps(op: Resize2D, length: int, count: int) -> Taps:
    step = _float_step(op, length, count)
    start = 0.5 * step - 0.5 if op.coordinates == "half_pixel" else 0
    positions = np.clip(np.arange(count, dtype=np.float32) * step + start, 0, length - 1)
    first = np.floor(positions)
    return first, first + 1, np.rint((positions - first) * 2048)


def _resize(
    node: Node, taps: Callable[[Resize2D, int, int], Taps], bits: int, rounding: Rounding | None
) -> Copy | Bilinear | None:
    """`bits` is the number of fractional bits in a weight; without a rounding they are floats."""
    op, x, y = node.op, node.inputs[0].type, node.output.type
    assert isinstance(op, Resize2D)
    if not (shares_dtype(node) and x.is_static and y.is_static):
        return None
    if op.moves_data:
        return Copy()
    # Only the forms that TFLite has.
    is_plain = op == Resize2D(op.size, coordinates=op.coordinates, nearest=op.nearest)
    if not is_plain or op.coordinates not in ("half_pixel", "asymmetric", "align_corners"):
        return None
    indices, weights = [], []
    for length, count in zip(x.dims[1:3], y.dims[1:3], strict=True):
        first, second, weight = taps(op, length, count)
        indices.append(np.clip(np.stack([first, second], 1), 0, length - 1).astype(np.int32))
        both = np.stack([2**bits - weight, weight], 1)
        weights.append(both if rounding is None else both.astype(np.int32))
    rescale = None if rounding is None else fixed_rescale(1, 31 - 2 * bits, rounding)
    return Bilinear(indices[0], indices[1], weights[0], weights[1], rescale)


@formula("resize-float", Resize2D)
def _resize_float(node: Node, rule: Rule) -> Copy | Bilinear | None:
    return _resize(node, _float_taps, 0, None)


@formula("resize-q10", Resize2D)
def _resize_q10(node: Node, rule: Rule) -> Copy | Bilinear | None:
    return _resize(node, _q10_taps, 10, Rounding.SINGLE_AWAY)


@formula("resize-q11", Resize2D)
def _resize_q11(node: Node, rule: Rule) -> Copy | Bilinear | None:
    return _resize(node, _q11_taps, 11, Rounding.SINGLE)
