"""Arithmetic as data: a table from operator to the rule that it computes by."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from quantref.arithmetic.folding import Folding


class Rounding(StrEnum):
    """How an accumulator times a multiplier becomes an integer."""

    DOUBLE = "double"  # two roundings: ties upward, then ties away from zero
    DOUBLE_UP = "double-up"  # two roundings, both with ties upward
    SINGLE = "single"  # one rounding, ties upward
    SINGLE_AWAY = "single-away"  # one rounding, ties away from zero
    FLOOR = "floor"  # a plain arithmetic shift
    FLOAT32 = "float32"  # a float32 product, ties to even
    FLOAT64 = "float64"  # a float64 product, ties away from zero


class Derivation(StrEnum):
    """The precision of the real multiplier `x_scale * w_scale / y_scale`."""

    FLOAT64 = "float64"
    MIXED = "mixed"  # a float32 product, then a float64 division
    FLOAT32 = "float32"


class Quantizing(StrEnum):
    """How a real value becomes a code."""

    AWAY = "away"  # away(x / scale) + zero_point
    EVEN = "even"  # even(x / scale) + zero_point
    RECIPROCAL = "reciprocal"  # even(x * (1 / scale)) + zero_point


@dataclass(frozen=True)
class Rule:
    """How one operator computes on quantized tensors.

    `formula` names an entry of `quantref.ops.formulas`, which reads the other fields. The formula
    "real" dequantizes, computes in float32 and quantizes the result.
    """

    formula: str = "real"
    rounding: Rounding = Rounding.DOUBLE
    derivation: Derivation = Derivation.FLOAT64
    quantizing: Quantizing = Quantizing.AWAY
    multiplier_bits: int = 32
    verified: bool = False
    # The width of a product's sum. None is 32 bits, or 64 beside an int64 bias.
    accumulator_bits: int | None = None
    # Whether a sum that does not fit that width saturates. Otherwise it wraps.
    saturate: bool = False
    # Whether each two adjacent products of unsigned codes and int8 weights saturate to 16 bits.
    saturate_pairs: bool = False


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """A runtime's rules, by operator name ("Dense") or name and input dtype ("Dense:int16")."""

    name: str
    version: str
    rules: Mapping[str, Rule] = field(default_factory=dict)
    default: Rule = Rule()
    # How quantize and dequantize pairs become integer operators; None computes them as written.
    folding: Folding | None = None

    def rule(self, names: Iterable[str], dtype: np.dtype) -> Rule:
        """The rule for the first of `names` that has one."""
        for name in names:
            for key in (f"{name}:{dtype.name}", name):
                if key in self.rules:
                    return self.rules[key]
        return self.default

    def derive(self, name: str, **changes: Any) -> "Arithmetic":
        """A copy with these fields of every rule changed."""
        rules = {key: replace(rule, verified=False, **changes) for key, rule in self.rules.items()}
        return replace(self, name=name, rules=rules)
