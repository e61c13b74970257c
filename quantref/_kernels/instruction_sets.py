"""The builds of the vector kernels, and the choice among them."""

import os
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from quantref._kernels import cpu
from quantref.errors import require

_MODULES = "quantref._kernels.vector"


@dataclass(frozen=True)
class InstructionSet:
    """One build. Its attributes are also the modules of `vector/`, imported on first use."""

    name: str
    lanes: int
    # The time of `vi_dot4`, where `vi_dot2` takes 1, and whether it clamps pairs to int16.
    dot4_cost: float
    dot4_saturates: bool = False
    # Whether the first operand of `vi_dot4` is int8 rather than uint8.
    dot4_is_signed: bool = False
    directed_rounding: bool = False
    tile_rows: int = 6  # `full_rows(2)` of tile.pxi.tp

    if TYPE_CHECKING:
        from quantref._kernels.vector import (
            convolution,
            elementwise,
            movement,
            normalization,
            reduction,
            resize,
            sequence,
            suppression,
        )

    def __getattr__(self, module: str) -> Any:
        return import_module(f"{_MODULES}.{module}_{self.name}")


# The fastest first. The cost for neon is an estimate.
_KNOWN = (
    InstructionSet("avx512", 16, dot4_cost=1, directed_rounding=True, tile_rows=8),
    InstructionSet("avxvnni", 8, dot4_cost=1),
    InstructionSet("avx2", 8, dot4_cost=1.48, dot4_saturates=True),
    InstructionSet("neon", 4, dot4_cost=0.4, dot4_is_signed=True, tile_rows=8),
    InstructionSet("portable", 4, dot4_cost=10, dot4_saturates=True),
)


@cache
def _usable() -> dict[str, InstructionSet]:
    # A build may use its instructions while it initializes, so ask the processor first.
    features = cpu.features()
    return {
        each.name: each
        for each in _KNOWN
        if features[each.name] and find_spec(f"{_MODULES}.convolution_{each.name}")
    }


def instruction_sets() -> list[str]:
    """The instruction sets that were built and that this processor runs, the fastest first."""
    return list(_usable())


def selected_instruction_set() -> InstructionSet:
    """The one that QUANTREF_ISA names, or else the fastest."""
    names = instruction_sets()
    name = os.environ.get("QUANTREF_ISA") or names[0]
    require(name in names, f"QUANTREF_ISA is {name!r}, but this machine runs: {', '.join(names)}")
    return _usable()[name]
