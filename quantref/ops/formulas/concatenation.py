"""Concatenating 8-bit tensors of unequal quantization."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import Rule
from quantref.arithmetic.dtypes import is_byte, saturate
from quantref.arithmetic.rescale import real_multiplier, rescale_by, round_away
from quantref.graph import Node
from quantref.ops.formulas.base import Numbers, formula, per_tensor
from quantref.ops.formulas.table import every_code
from quantref.ops.movement import Concatenate

# From an operand's codes, its scale and zero point, and the output's scale to the output's steps.
Steps = Callable[[np.ndarray, np.float32, int, np.float32], np.ndarray]


@dataclass(frozen=True, eq=False)
class OperandTables(Numbers):
    """Each operand goes through its own table, as in `Table`; then the operator moves the codes."""

    tables: tuple[np.ndarray, ...]

    def apply(self, node: Node, *parts: np.ndarray) -> np.ndarray:
        pairs = zip(self.tables, parts, strict=True)
        return node.op.compute(*(table[part.view(np.uint8)] for table, part in pairs))


def _tables(node: Node, steps: Steps) -> OperandTables | None:
    params, dtype = per_tensor(node), node.output.type.dtype
    if params is None or not is_byte(dtype) or node.inputs[0].type.dtype != dtype:
        return None
    *operands, (y_scale, y_zero) = params
    results = (steps(every_code(dtype), *operand, y_scale) + y_zero for operand in operands)
    return OperandTables(tuple(saturate(result, dtype) for result in results))


@formula("concatenate", Concatenate)
def _concatenate(node: Node, rule: Rule) -> OperandTables | None:
    def steps(codes: np.ndarray, scale: np.float32, zero: int, y_scale: np.float32) -> np.ndarray:
        ratio = scale * (1 / y_scale)
        return round_away(codes.astype(np.float32) * ratio - zero * ratio)

    return _tables(node, steps)


@formula("requantize-concatenate", Concatenate)
def _requantize_concatenate(node: Node, rule: Rule) -> OperandTables | None:
    def steps(codes: np.ndarray, scale: np.float32, zero: int, y_scale: np.float32) -> np.ndarray:
        real = real_multiplier(scale, 1, y_scale, rule.derivation)
        return rescale_by(real, rule).apply(codes - zero)

    return _tables(node, steps)
