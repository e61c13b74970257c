"""Facts about element types, the narrow ones of `ml_dtypes` included."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from quantref.errors import QuantrefError

FLOAT32 = np.dtype(np.float32)


def as_dtype(dtype: DTypeLike) -> np.dtype:
    try:
        return np.dtype(dtype)
    except TypeError:
        raise QuantrefError(f"{dtype!r} is not a dtype; use one like 'int8' or 'float32'") from None


@cache
def name_of(dtype: np.dtype) -> str:
    """NumPy is slow to make it."""
    return dtype.name


def is_float(dtype: np.dtype) -> bool:
    return "float" in name_of(dtype)


def is_integer(dtype: np.dtype) -> bool:
    return "int" in name_of(dtype)


def is_byte(dtype: np.dtype) -> bool:
    return dtype in (np.int8, np.uint8)


def compute_dtype(dtype: np.dtype) -> np.dtype:
    """Floats narrower than float32 are storage types only."""
    return FLOAT32 if dtype.itemsize < 4 and is_float(dtype) else dtype


@cache
def integer_range(dtype: np.dtype) -> tuple[int, int]:
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


def extremes(dtype: np.dtype) -> tuple[Any, Any]:
    """The lowest and the highest value of any dtype."""
    if dtype == np.bool_:
        return False, True
    return integer_range(dtype) if is_integer(dtype) else (-np.inf, np.inf)


def saturate(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Cast whole numbers to an integer dtype, clamping to its range."""
    low, high = integer_range(dtype)
    if values.dtype.kind == "f" and dtype.itemsize >= 4:
        # float32 cannot hold the int32 limit, nor float64 the int64 limit.
        limit = np.nextafter(float(high + 1), 0)
        return np.clip(values.astype(np.float64), low, limit).astype(dtype)
    return np.clip(values, low, high).astype(dtype)
