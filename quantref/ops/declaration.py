"""Declaring an operator."""

from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

from quantref.graph import Operator

OPERATORS: dict[str, type[Operator]] = {}

_Declared = TypeVar("_Declared", bound=Operator)


@dataclass_transform(frozen_default=True)
def operator(cls: type[_Declared]) -> type[_Declared]:
    """Make a class's fields its attributes, and list it in OPERATORS."""
    declared = dataclass(frozen=True)(cls)
    OPERATORS[cls.__name__] = declared
    return declared
