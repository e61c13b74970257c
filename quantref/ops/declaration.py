"""Declaring an operator."""

import inspect
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from quantref.graph import Operator

OPERATORS: dict[str, type[Operator]] = {}

_Declared = TypeVar("_Declared", bound=Operator)


@dataclass_transform(frozen_default=True)
def operator(cls: type[_Declared]) -> type[_Declared]:
    """Make a class's fields its attributes, and list it in OPERATORS.

    Its docstring describes it in the manual. One that only names a NumPy `function` needs none.
    """
    if cls.__doc__ is None and (function := vars(cls).get("function")):
        cls.__doc__ = f"NumPy's `{function.__name__}`."
    # Without new fields, the inherited methods serve, and making others would slow the import.
    declared = dataclass(frozen=True)(cls) if inspect.get_annotations(cls) else cls
    OPERATORS[cls.__name__] = declared
    return declared


def declared_operators() -> dict[str, type[Operator]]:
    """Every operator by name, with all families imported."""
    for module in iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")
    return OPERATORS


def frozen(attribute: Any) -> Any:
    """An attribute with tuples for its sequences, and Python's own numbers."""
    if isinstance(attribute, np.ndarray | np.generic):
        attribute = attribute.tolist()
    return tuple(map(frozen, attribute)) if isinstance(attribute, list | tuple) else attribute
