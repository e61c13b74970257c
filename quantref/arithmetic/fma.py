"""The fused multiply-add of float32, which NumPy lacks."""

import numpy as np
from numpy.typing import ArrayLike


def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> np.ndarray:
    """`a * b + c` for finite float32 operands, rounded once."""
    a, b, c = (np.asarray(operand, np.float32).astype(np.float64) for operand in (a, b, c))
    product = a * b
    total = np.asarray(product + c)
    # The product is exact. An inexact sum takes an odd last bit, so it cannot become a false tie.
    from_c = total - product
    error = (product - (total - from_c)) + (c - from_c)
    needs_bit = (error != 0) & (total.view(np.int64) & 1 == 0)
    nudged = np.nextafter(total, np.copysign(np.inf, error))
    return np.where(needs_bit, nudged, total).astype(np.float32)
