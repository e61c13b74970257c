"""Concatenating 8-bit tensors of unequal quantization."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import Rule
from quantref.arithmetic.dtypes import is_byte, saturate
from quantref.arithmetic.rescale import round_away
from quantref.graph import Node
from quantref.ops.formulas.base import Numbers, formula, per_tensor
from quantref.ops.formulas.table import every_code
from quantref.ops.movement import Concatenate


@dataclass(frozen=True, eq=False)
class OperandTables(Numbers):
    """Each operand goes through its own table, as in `Table`; then the operator moves the codes."""

    tables: tuple[np.ndarray, ...]

    def apply(self, node: Node, *parts: np.ndarray) -> np.ndarray:
        pairs = zip(self.tables, parts, strict=True)
        return node.op.compute(*(table[part.view(np.uint8)] for table, part in pairs))


@formula("concatenate", Concatenate)
def _concatenate(node: Node, rule: Rule) -> OperandTables | None:
    params, dtype = per_tensor(node), node.output.type.dtype
    if params is None or not is_byte(dtype) or node.inputs[0].type.dtype != dtype:
        return None
    *operands, (y_scale, y_zero) = params
    codes = every_code(dtype).astype(np.float32)

    def table(scale: np.float32, zero_point: int) -> np.ndarray:
        ratio = scale * (1 / y_scale)
        return saturate(round_away(codes * ratio - zero_point * ratio) + y_zero, dtype)

    return OperandTables(tuple(table(*operand) for operand in operands))
