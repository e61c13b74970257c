"""How two arrays that should be equal differ."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic.dtypes import is_float

# Floats depend on the order of their sums, so they count as equal within this share of their range.
FLOAT_TOLERANCE = 1e-4


def differing(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """A mask of the values that differ, for arrays of one shape."""
    if not is_float(expected.dtype):
        return np.asarray(expected != actual)
    first, second = expected.astype(np.float64), actual.astype(np.float64)
    tolerance = FLOAT_TOLERANCE * np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.asarray(~np.isclose(second, first, rtol=0, atol=tolerance, equal_nan=True))


def are_equal(expected: np.ndarray, actual: np.ndarray) -> bool:
    return expected.shape == actual.shape and not differing(expected, actual).any()


@dataclass(frozen=True)
class Example:
    """One value that differs, to look up in a debugger or a waveform."""

    sample: int
    index: list[int]
    expected: float
    actual: float

    def __str__(self) -> str:
        return f"sample {self.sample} has {self.actual:g} at {self.index}, not {self.expected:g}"


class Differences:
    """Running counts of one tensor's differences."""

    def __init__(self) -> None:
        self.values = self.count = 0
        self.largest = 0.0
        self.example: Example | None = None

    def add(self, sample: int, expected: np.ndarray, actual: np.ndarray) -> None:
        self.values += actual.size
        if expected.shape != actual.shape:
            self.count += max(expected.size, actual.size)
            self.largest = np.inf
            return
        mask = differing(expected, actual)
        if not mask.any():
            return
        ours, theirs = expected[mask].astype(np.float64), actual[mask].astype(np.float64)
        gaps = np.nan_to_num(np.abs(theirs - ours), nan=np.inf, posinf=np.inf)
        self.count += len(gaps)
        self.largest = max(self.largest, float(gaps.max()))
        if self.example is None:
            index = [int(i) for i in np.unravel_index(mask.argmax(), mask.shape)]
            self.example = Example(sample, index, float(ours[0]), float(theirs[0]))
