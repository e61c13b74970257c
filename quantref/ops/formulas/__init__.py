"""How runtimes compute on quantized tensors.

A formula turns a node and a rule into `Numbers`. Backends choose a kernel by the class of those
numbers, and never see which runtime they came from.
"""

from importlib import import_module
from pkgutil import iter_modules

from quantref.arithmetic import Rule
from quantref.errors import require
from quantref.graph import Node
from quantref.ops.formulas.base import FORMULAS, Copy, Numbers, Real, is_copy, is_quantized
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
        return Real(rule.quantizing), True
    require(rule.formula in FORMULAS, f"unknown formula {rule.formula!r}")
    numbers = FORMULAS[rule.formula](node, rule)
    verified = rule.verified and numbers is not None
    numbers = numbers or Real(rule.quantizing)
    return as_table(node, numbers) or numbers, verified
