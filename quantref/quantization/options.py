"""What a user may choose. The defaults are the recipe."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from quantref.errors import require
from quantref.quantization.observers import OBSERVERS
from quantref.quantization.targets import TARGETS

FLOAT = "float32"
PRECISIONS = ("int8", "uint8", "int16", FLOAT)
_WEIGHT_STEPS = ("equalize", "compensate_rounding", "correct_bias")


@dataclass(frozen=True)
class Options:
    """The keywords of `quantize_model`; docs/quantization.md explains each."""

    target: str | None = None
    io: str = FLOAT
    activations: str | None = None
    weights: str = "int8"
    per_channel: bool = True
    symmetric: bool = False
    overrides: Mapping[str, str] = field(default_factory=dict)
    observer: str = "mse"
    percentile: float = 99.99
    consumer_ranges: bool = True
    headroom: bool = True
    equalize: bool = True
    compensate_rounding: bool = True
    correct_bias: bool = True
    max_drop: float | None = None
    raise_to: str = FLOAT
    time_budget: float = 300.0

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        """`ranges_only` switches off the steps that change weights, unless they are named too."""
        keywords = dict(keywords)
        if keywords.pop("ranges_only", False):
            keywords = dict.fromkeys(_WEIGHT_STEPS, False) | keywords
        known = [each.name for each in fields(cls)]
        unknown = [name for name in keywords if name not in known]
        require(not unknown, f"unknown options {unknown}; choose from: {', '.join(known)}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        _require_choice("target", self.target, (None, *TARGETS))
        _require_choice("io", self.io, PRECISIONS)
        _require_choice("activations", self.activations, (None, *PRECISIONS))
        _require_choice("weights", self.weights, ("int8", "uint8", "int4"))
        _require_choice("observer", self.observer, tuple(OBSERVERS))
        _require_choice("raise_to", self.raise_to, (FLOAT, "int16"))
        require(isinstance(self.overrides, Mapping), "overrides must map names to precisions")
        for pattern, precision in self.overrides.items():
            _require_choice(f"the override of '{pattern}'", precision, PRECISIONS)
        require(50 < self.percentile <= 100, "percentile must lie above 50, and at most at 100")
        require(self.max_drop is None or self.max_drop >= 0, "max_drop cannot be negative")
        require(self.time_budget > 0, "time_budget must be a positive number of seconds")
        if self.is_weight_only:
            chosen = {self.io, self.raise_to, *self.overrides.values()}
            require(chosen == {FLOAT}, "with float32 activations, io and overrides are float32 too")

    @property
    def is_weight_only(self) -> bool:
        return self.activations == FLOAT


def _require_choice(name: str, value: object, choices: tuple[str | None, ...]) -> None:
    listed = ", ".join(filter(None, choices))
    require(value in choices, f"{name} must be one of: {listed}; not {value!r}")
