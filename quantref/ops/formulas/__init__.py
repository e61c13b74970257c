"""How runtimes compute on quantized tensors.

A formula turns a node and a rule into `Numbers`. Backends choose a kernel by the class of those
numbers, and never see which runtime they came from.
"""

from importlib import import_module
from pkgutil import iter_modules

from quantref.arithmetic import Rule
from quantref.errors import QuantrefError, require
from quantref.graph import Node
from quantref.ops.formulas.base import (
    FORMULAS,
    Copy,
    Numbers,
    Real,
    Unverified,
    is_copy,
    is_quantized,
)
from quantref.ops.formulas.overflow import may_overflow
from quantref.ops.formulas.pairs import SaturatedSums, saturates_pairs
from quantref.ops.formulas.product import OutputStage
from quantref.ops.formulas.table import Table, as_table
from quantref.ops.lookup import Lookup

__all__ = ["Copy", "Numbers", "OutputStage", "Real", "Table", "numbers_for"]

# Importing a module registers its formulas.
for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def numbers_for(node: Node, rule: Rule) -> tuple[Numbers, bool]:
    """The node's numbers, and whether they are known to give the runtime's own integers."""
    if isinstance(node.op, Lookup):
        return Table(node.op.entries), node.op.verified
    if is_copy(node):
        return Copy(), True
    if not is_quantized(node):
        if rule.saturate_pairs and saturates_pairs(node):
            return SaturatedSums(), rule.verified
        return Real(rule.quantizing), True
    found = _apply_formula(node, rule)
    if isinstance(found, Numbers):
        numbers = found
        verified = rule.verified and (isinstance(found, Real) or not may_overflow(node))
    else:
        numbers = found.numbers if found else Real(rule.quantizing)
        verified = False
    return as_table(node, numbers) or numbers, verified


def _apply_formula(node: Node, rule: Rule) -> Numbers | Unverified | None:
    if rule.formula not in FORMULAS:
        raise QuantrefError(f"formula {rule.formula!r} is none of: {', '.join(sorted(FORMULAS))}")
    function, operators = FORMULAS[rule.formula]
    require(isinstance(node.op, operators), f"formula {rule.formula!r} is for other operators")
    return function(node, rule)
