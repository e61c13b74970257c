"""Packed weights, shared by all the plans of one interpreter."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

_Packed = TypeVar("_Packed")


class WeightCache:
    """What was derived from a constant array, for as long as that array lives."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[np.ndarray], dict[Hashable, Any]]] = {}
        self._size_after_sweep = 0

    def get(self, source: np.ndarray, key: Hashable, make: Callable[[], _Packed]) -> _Packed:
        entry = self._entries.get(id(source))
        if entry is None or entry[0]() is not source:
            self._sweep()
            entry = self._entries[id(source)] = (weakref.ref(source), {})
        derived = entry[1]
        if key not in derived:
            derived[key] = make()
        return derived[key]

    def _sweep(self) -> None:
        """Drop the entries of dead arrays, such as those folded for a plan that was evicted."""
        if len(self._entries) > 2 * self._size_after_sweep:
            entries = list(self._entries.items())
            self._entries = {key: entry for key, entry in entries if entry[0]() is not None}
            self._size_after_sweep = len(self._entries)
