"""Smooth functions of one tensor, tabulated as each runtime approximates them."""

import numpy as np

from quantref.arithmetic import Rule, libm
from quantref.arithmetic.dtypes import is_byte
from quantref.arithmetic.rescale import round_away
from quantref.graph import Node
from quantref.ops.formulas.base import formula, per_tensor
from quantref.ops.formulas.table import Table, WideTable, every_code, table_of


def _curve(node: Node, x: np.ndarray) -> np.ndarray:
    """The node's function in float32, rounded step by step as in C."""
    match node.op.name:
        case "Sigmoid":
            return 1 / (1 + libm.evaluate("exp", -x))
        case "Tanh":
            return libm.evaluate("tanh", x)
    return node.op.compute(x)


@formula("float-table")
def _float_table(node: Node, rule: Rule) -> Table | WideTable | None:
    dtype = node.inputs[0].type.dtype
    if (params := per_tensor(node)) is None or not is_byte(dtype):
        return None
    (x_scale, x_zero), (y_scale, y_zero) = params
    real = _curve(node, (every_code(dtype) - x_zero).astype(np.float32) * x_scale)
    return table_of(node, round_away(real * (1 / y_scale)) + y_zero)
