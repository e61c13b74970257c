"""Any elementwise function of one 8-bit or 16-bit tensor is a lookup."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic.dtypes import is_byte, saturate
from quantref.graph import Node
from quantref.ops.formulas.base import Numbers
from quantref.ops.unary import Unary


@dataclass(frozen=True, eq=False)
class Table(Numbers):
    """256 entries of the output's dtype, indexed by the input's byte read as unsigned."""

    entries: np.ndarray

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        return self.entries[x.view(np.uint8)]


@dataclass(frozen=True, eq=False)
class WideTable(Numbers):
    """65,536 entries of the output's dtype, indexed by a 16-bit input read as unsigned."""

    entries: np.ndarray

    def apply(self, node: Node, x: np.ndarray) -> np.ndarray:
        return self.entries[x.view(np.uint16)]


def every_code(dtype: np.dtype) -> np.ndarray:
    """The codes of an 8-bit or 16-bit dtype in a table's order, as int64."""
    unsigned = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    return unsigned.view(dtype).astype(np.int64)


def table_of(node: Node, results: np.ndarray) -> Table | WideTable:
    """A table of the results for `every_code`, saturated to the node's output."""
    entries = saturate(results, node.output.type.dtype)
    return Table(entries) if len(entries) == 256 else WideTable(entries)


def as_table(node: Node, numbers: Numbers) -> Table | None:
    """`numbers` evaluated on every code, if that covers the node."""
    if isinstance(numbers, Table):
        return numbers
    if not isinstance(node.op, Unary) or not is_byte(node.inputs[0].type.dtype):
        return None
    x, y = node.inputs[0].type, node.output.type
    if any(kind.quant is not None and kind.quant.axis is not None for kind in (x, y)):
        return None
    entries = numbers.apply(node, np.arange(256, dtype=np.uint8).view(x.dtype))
    return Table(np.asarray(entries, y.dtype).reshape(256))
