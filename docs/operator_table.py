"""Rewrites the table at the end of operators.md from the operators' declarations."""

import inspect
from pathlib import Path

from quantref.graph import Kind
from quantref.ops.builders.generic import builder_name, implied_signature
from quantref.ops.declaration import declared_operators

MARKER = "<!-- Generated from here on by operator_table.py. -->\n"
LETTERS = {Kind.FLOAT: "F", Kind.QUANTIZED: "Q", Kind.INTEGER: "I", Kind.BOOL: "B"}


def row(declaration):
    cells = (
        f"`{builder_name(declaration)}`",
        f"`{declaration.__name__}{implied_signature(declaration)}`",
        " ".join(LETTERS[kind] for kind in declaration.accepts),
        " ".join(inspect.getdoc(declaration).split()),
    )
    return f"| {' | '.join(cells)} |"


def updated(page):
    """The page with one table for each family."""
    families = {}
    for _, declaration in sorted(declared_operators().items()):
        families.setdefault(declaration.__module__, []).append(declaration)
    lines = []
    for module, declarations in sorted(families.items()):
        summary = inspect.getdoc(inspect.getmodule(declarations[0])).splitlines()[0]
        lines += ["", f"### {module.rpartition('.')[2].capitalize()}", "", summary, ""]
        lines += ["| Builder | Operands and attributes | Types | Meaning |", "|---|---|---|---|"]
        lines += map(row, declarations)
    return page[: page.index(MARKER)] + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    path = Path(__file__).with_name("operators.md")
    path.write_text(updated(path.read_text()))
