"""Layers with 8-bit weights under float activations, which they quantize as they run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from quantref.arithmetic import Rule, dequantize
from quantref.graph import Node, Value
from quantref.ops.codes import QuantizeRows
from quantref.ops.formulas.base import Numbers, Unverified, formula
from quantref.ops.products import Product
from quantref.ops.recurrent import Lstm

HYBRID = "hybrid"


def has_hybrid_weights(w: Value, channel_axis: int) -> bool:
    """Whether integer kernels take these weights as they are stored."""
    quant = w.type.quant
    if quant is None or w.data is None or quant.dtype.name not in ("int8", "int4"):
        return False
    return quant.axis in (None, channel_axis) and not quant.zero_point.any()


@formula(HYBRID, Product)
def _hybrid(node: Node, rule: Rule) -> None:
    """`passes.hybrid` spells out the layers that this rule covers, so the rest stay real."""


@dataclass(frozen=True)
class HybridLstm(Numbers):
    """The float definition, with the rows of each matrix product quantized to int8 first."""

    def apply(self, node: Node, *arrays: np.ndarray) -> Any:
        op: Any = node.op

        def multiply(rows: np.ndarray, w: Value) -> np.ndarray:
            assert w.data is not None
            codes, scales, zero_points = QuantizeRows(op.asymmetric_inputs).compute(rows)
            sums = (codes.astype(np.float64) - zero_points) @ w.data.T
            return sums.astype(np.float32) * (scales * w.type.params.scale)

        def operand(value: Value, array: np.ndarray) -> Value | np.ndarray:
            if value.type.quant is None:
                return array
            return value if array.ndim == 2 else dequantize(array, value.type.quant)

        return op.compute(*map(operand, node.inputs, arrays), multiply=multiply)


@formula("hybrid-lstm", Lstm)
def _hybrid_lstm(node: Node, rule: Rule) -> Unverified | None:
    if any(value.type.dtype != np.float32 for value in node.inputs[:3]):
        return None
    matrices = [value for value in node.inputs[3:] if value.type.rank == 2]
    # The last bit of a sigmoid can move a code, so no bytes are promised.
    return Unverified(HybridLstm()) if all(has_hybrid_weights(w, 0) for w in matrices) else None
