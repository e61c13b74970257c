"""The C library's float32 functions.

Runtimes build their lookup tables with these. NumPy's own versions differ from them in the last
bit, which changes an entry that lies near a rounding tie.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np


@cache
def _function(name: str) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((f"{name}f", ctypes.CDLL(None)))


def evaluate(name: str, values: np.ndarray) -> np.ndarray:
    """A function such as "exp" or "tanh" of each element of a short vector."""
    return np.fromiter(map(_function(name), values.tolist()), np.float32, len(values))
