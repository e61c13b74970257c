"""The strict check of what `Interpreter.run` is given. Kernels rely on it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from quantref.errors import QuantrefError
from quantref.graph import UNKNOWN, Dim, Value
from quantref.runtime.backend import Arrays


def bind_inputs(expected: Sequence[Value], given: Any) -> Arrays:
    """Aligned, C-contiguous arrays in the order of `expected`."""
    names = [value.name for value in expected]
    if not isinstance(given, Mapping):
        if len(names) != 1:
            raise QuantrefError(f"the model has {len(names)} inputs: pass a dict with {names}")
        given = {names[0]: given}
    if given.keys() != set(names):
        raise QuantrefError(f"the model's inputs are {names}, but it was given {list(given)}")
    symbols: dict[Dim, int] = {}
    return [_checked(value, given[value.name], symbols) for value in expected]


def _checked(value: Value, given: Any, symbols: dict[Dim, int]) -> np.ndarray:
    kind = value.type
    if not isinstance(given, np.ndarray | np.generic):
        raise QuantrefError(f"input '{value.name}' must be an array, not {type(given).__name__}")
    if given.dtype != kind.dtype:
        remedy = "cast it with astype" if kind.quant is None else "convert it with qr.quantize"
        raise QuantrefError(
            f"input '{value.name}' must be {kind.dtype}, not {given.dtype}: {remedy}, "
            "or use run_many, which converts samples"
        )
    fits = given.ndim == kind.rank and all(
        dim == UNKNOWN
        or length == (dim if isinstance(dim, int) else symbols.setdefault(dim, length))
        for dim, length in zip(kind.shape, given.shape, strict=True)
    )
    if not fits:
        bound = "".join(f", where {dim} is {n}" for dim, n in symbols.items() if dim in kind.shape)
        raise QuantrefError(
            f"input '{value.name}' must have shape {list(kind.shape)}{bound}, "
            f"not {list(given.shape)}"
        )
    return np.require(np.asarray(given), requirements=("C", "A"))
