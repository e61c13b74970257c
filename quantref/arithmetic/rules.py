"""Arithmetic as data: a table from operator to the rule that it computes by."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import Any

import numpy as np

from quantref.arithmetic.dtypes import name_of
from quantref.arithmetic.folding import Folding
from quantref.errors import require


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
    RECIPROCAL_AWAY = "reciprocal-away"  # away(x * (1 / scale)) + zero_point
    SHIFTED_AWAY = "shifted-away"  # away(x / scale + zero_point)
    SHIFTED_EVEN = "shifted-even"  # even(x / scale + zero_point)
    SHIFTED_RECIPROCAL = "shifted-reciprocal"  # even(x * (1 / scale) + zero_point)
    SHIFTED_RECIPROCAL_AWAY = "shifted-reciprocal-away"  # away(x * (1 / scale) + zero_point)


_CHOICES = {"rounding": Rounding, "derivation": Derivation, "quantizing": Quantizing}


# Forms of an operator that some runtime computes apart, each with the name that it falls back to.
_FORMS = {
    "DilatedDepthwiseConv2D": "DepthwiseConv2D",
    "DepthwiseConv2D": "Conv2D",
    "AsymmetricMatMul": "MatMul",
    "BroadcastAdd": "Add",
    "BroadcastMultiply": "Multiply",
    "GlobalAveragePool": "Mean",
    "LeakyRelu": "Activate",
    "Relu6": "Activate",
}


def _lineage(key: str) -> list[str]:
    """The operator name in a key, and then each more general one."""
    names = [key.partition(":")[0]]
    while names[-1] in _FORMS:
        names.append(_FORMS[names[-1]])
    return names


def _width(name: str, bits: Any, widest: int) -> int:
    is_valid = isinstance(bits, int | np.integer) and 2 <= bits <= widest
    require(is_valid, f"{name} must be a whole number from 2 to {widest}, not {bits!r}")
    return int(bits)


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
    # The width of the multiplier's mantissa, with its sign bit.
    multiplier_bits: int = 32
    # Whether a test compares this rule with the real runtime.
    verified: bool = False
    # The width of a product's sum. None is 32 bits, or 64 for 16-bit inputs without an int32 bias.
    accumulator_bits: int | None = None
    # Whether a sum that does not fit that width saturates. Otherwise it wraps.
    saturate: bool = False
    # Whether each two adjacent products of unsigned codes and int8 weights saturate to 16 bits.
    saturate_pairs: bool = False

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if not isinstance(value, choices):
                known = ", ".join(choices)
                require(value in tuple(choices), f"{name} {value!r} is none of: {known}")
                object.__setattr__(self, name, choices(value))
        widest = {"multiplier_bits": 32}
        if self.accumulator_bits is not None:
            widest["accumulator_bits"] = 64
        for name, limit in widest.items():
            object.__setattr__(self, name, _width(name, getattr(self, name), limit))
        for name in ("verified", "saturate", "saturate_pairs"):
            require(isinstance(getattr(self, name), bool), f"{name} must be True or False")

    def __str__(self) -> str:
        values = ((item, getattr(self, item.name)) for item in fields(self)[1:])
        changed = (f"{item.name}={value}" for item, value in values if value != item.default)
        return ", ".join([self.formula, *changed])


@dataclass(frozen=True, eq=False, repr=False)
class Arithmetic:
    """A runtime's rules, by operator name ("Dense") or by name and dtypes ("Dense:int16,int8").

    The dtypes of a key are the leading ones of the inputs and then the outputs. The longest key
    that matches a node gives its rule.
    """

    name: str
    version: str
    rules: Mapping[str, Rule] = field(default_factory=dict)
    default: Rule = field(default_factory=Rule)
    # How quantize and dequantize pairs become integer operators; None computes them as written.
    folding: Folding | None = None

    def __post_init__(self) -> None:
        for key, rule in {**self.rules, "default": self.default}.items():
            require(isinstance(rule, Rule), f"the entry for {key!r} is {rule!r}, not a Rule")

    @property
    def operators(self) -> set[str]:
        """The operators that it has a rule for, in any of their forms."""
        return {_lineage(key)[-1] for key in self.rules}

    def key(self, names: Iterable[str], *dtypes: np.dtype) -> str | None:
        """The longest matching key, for the first of `names` that has any."""
        signature = list(map(name_of, dtypes))
        for name in names:
            for length in range(len(signature), -1, -1):
                key = f"{name}:{','.join(signature[:length])}" if length else name
                if key in self.rules:
                    return key
        return None

    def derive(
        self, name: str, operators: str | Iterable[str] | None = None, **changes: Any
    ) -> "Arithmetic":
        """A copy with these fields changed in the rules of `operators`, or else in every rule.

        An operator includes its forms: "Conv2D" covers "DepthwiseConv2D". A rule that changes is
        no longer verified.
        """
        settings = [item.name for item in fields(Rule) if item.name != "verified"]
        for setting in changes:
            require(setting in settings, f"{setting!r} is none of: {', '.join(settings)}")
        table = dict(self.rules)
        chosen = None
        if operators is not None:
            chosen = {operators} if isinstance(operators, str) else set(operators)
            for operator in sorted(chosen):
                table |= self._entries_for(operator, "formula" in changes)

        def changed(rule: Rule) -> Rule:
            new = replace(rule, **changes)
            return rule if new == rule else replace(new, verified=False)

        rules = {
            key: changed(rule) if chosen is None or chosen.intersection(_lineage(key)) else rule
            for key, rule in table.items()
        }
        default = changed(self.default) if operators is None else self.default
        return Arithmetic(name, f"derived from {self.version}", rules, default, self.folding)

    def _entries_for(self, operator: str, has_formula: bool) -> dict[str, Rule]:
        """The rules that `operator` computes by now, under keys of its own."""
        entries: dict[str, Rule] = {}
        for name in reversed(_lineage(operator)):
            own = {key: rule for key, rule in self.rules.items() if _lineage(key)[0] == name}
            # A rule for any dtypes hides all those of the more general name.
            entries = {} if name in own else entries
            entries |= {operator + key.removeprefix(name): rule for key, rule in own.items()}
        known = ", ".join(sorted({_lineage(key)[0] for key in self.rules}))
        require(
            ":" not in operator and (entries or has_formula),
            f"{self.name} has no rule for {operator!r}; give a formula, or choose from: {known}",
        )
        return entries or {operator: self.default}

    def __repr__(self) -> str:
        return f"Arithmetic({self.name!r}, {self.version!r})"

    def __str__(self) -> str:
        rows = [*sorted(self.rules.items()), ("any other", self.default)]
        width = max(len(key) for key, _ in rows)
        lines = (f"  {key:{width}}  {rule}" for key, rule in rows)
        return "\n".join([f"{self.name} ({self.version})", *lines])
