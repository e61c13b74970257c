"""Shorthand for writing a preset's table."""

from dataclasses import replace

from quantref.arithmetic.rules import Rule

COMPARISONS = "Equal NotEqual Less LessEqual Greater GreaterEqual"


def rules(operators: str, rule: Rule | str, verified: str = "") -> dict[str, Rule]:
    """Entries for some keys, and verified ones for some dtypes. Both are separated by spaces.

    A formula's name stands for its plain rule.
    """
    rule = Rule(rule) if isinstance(rule, str) else rule
    return dict.fromkeys(operators.split(), rule) | only(operators, rule, verified)


def only(operators: str, rule: Rule | str, verified: str) -> dict[str, Rule]:
    """Just the verified entries, for dtypes whose rule differs from the operator's general one."""
    checked = replace(Rule(rule) if isinstance(rule, str) else rule, verified=True)
    return {
        f"{name}:{dtypes}": checked for name in operators.split() for dtypes in verified.split()
    }


def unverified(table: dict[str, Rule]) -> dict[str, Rule]:
    """A table to start another runtime's from."""
    return {key: replace(rule, verified=False) for key, rule in table.items()}
