"""Quantization parameters, and conversion between real values and codes."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from quantref.arithmetic.dtypes import as_dtype, integer_range, is_integer, saturate
from quantref.arithmetic.rescale import round_away
from quantref.arithmetic.rules import Quantizing
from quantref.errors import require

_SMALLEST_SCALE = np.finfo(np.float32).tiny


class QuantParams:
    """`real = scale * (code - zero_point)`, for a whole tensor or for each index along `axis`.

    `scale` (float32) and `zero_point` (int64) are read-only arrays of one shape: scalars when
    `axis` is None, and vectors otherwise.
    """

    __slots__ = ("axis", "dtype", "scale", "zero_point")

    def __init__(
        self,
        scale: ArrayLike,
        zero_point: ArrayLike = 0,
        dtype: DTypeLike = "int8",
        axis: int | None = None,
    ) -> None:
        self.dtype = as_dtype(dtype)
        require(is_integer(self.dtype), f"codes need an integer dtype, not {self.dtype}")
        scales = np.array(scale, np.float32)
        zero_points = np.array(zero_point, np.int64)
        require(np.array_equal(zero_points, zero_point), "zero points must be whole numbers")
        count = max(scales.size, zero_points.size)
        require(
            {scales.size, zero_points.size} <= {1, count},
            f"{scales.size} scales do not go with {zero_points.size} zero points",
        )
        require(count == 1 or axis is not None, f"{count} scales need an axis to lie along")
        require(np.all((scales > 0) & np.isfinite(scales)), "scales must be positive and finite")
        low, high = integer_range(self.dtype)
        require(
            np.all((zero_points >= low) & (zero_points <= high)),
            f"zero points must lie in {low}..{high} for {self.dtype}",
        )
        self.axis = None if count == 1 else axis
        if self.axis is None:
            scales, zero_points = scales.reshape(()), zero_points.reshape(())
            shape: tuple[int, ...] = ()
        else:
            scales, zero_points, shape = scales.ravel(), zero_points.ravel(), (count,)
        self.scale = np.broadcast_to(scales, shape)
        self.zero_point = np.broadcast_to(zero_points, shape)

    @classmethod
    def from_range(
        cls,
        low: ArrayLike,
        high: ArrayLike,
        dtype: DTypeLike = "int8",
        *,
        symmetric: bool = False,
        axis: int | None = None,
    ) -> QuantParams:
        """Parameters that cover `low..high`, widened so that zero has an exact code.

        Symmetric parameters put zero in the middle, and leave the lowest code unused.
        """
        dtype = as_dtype(dtype)
        require(is_integer(dtype), f"codes need an integer dtype, not {dtype}")
        lows, highs = np.asarray(low, np.float64), np.asarray(high, np.float64)
        require(np.isfinite(lows).all() and np.isfinite(highs).all(), "a range must be finite")
        require(np.all(lows <= highs), f"the range {lows}..{highs} ends before it starts")
        lows, highs = np.minimum(lows, 0), np.maximum(highs, 0)
        first, last = integer_range(dtype)
        middle = (first + last + 1) // 2
        if symmetric:
            scale = np.maximum(-lows, highs) / (last - middle)
        else:
            scale = (highs - lows) / (last - first)
        scale = np.where(scale == 0, 1, np.maximum(scale, _SMALLEST_SCALE))
        zero_point = middle if symmetric else np.clip(round_away(first - lows / scale), first, last)
        return cls(scale, zero_point, dtype, axis)

    def along(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Scale and zero point, shaped to broadcast against an array of `shape`."""
        if self.axis is None:
            return self.scale, self.zero_point
        require(
            -len(shape) <= self.axis < len(shape) and shape[self.axis] == self.scale.size,
            f"{self.scale.size} scales do not fit axis {self.axis} of shape {shape}",
        )
        spread = [1] * len(shape)
        spread[self.axis] = -1
        return self.scale.reshape(spread), self.zero_point.reshape(spread)

    def with_axis(self, axis: int) -> QuantParams:
        return QuantParams(self.scale, self.zero_point, self.dtype, axis)

    def _key(self) -> tuple[object, ...]:
        return self.dtype, self.axis, self.scale.tobytes(), self.zero_point.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QuantParams) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale={self.scale:.6g}, zero_point={self.zero_point}"
        low, high = self.zero_point.min(), self.zero_point.max()
        zero_points = f"{low}" if low == high else f"{low}..{high}"
        scales = f"{self.scale.min():.3g}..{self.scale.max():.3g}"
        return f"scale={scales}, zero_point={zero_points}, axis={self.axis}"

    def __repr__(self) -> str:
        return f"QuantParams({self}, dtype={self.dtype})"


def quantize(
    values: ArrayLike, params: QuantParams, rounding: Quantizing | str = Quantizing.AWAY
) -> np.ndarray:
    """The nearest codes to `values`, saturated. NaN becomes the zero point."""
    # float32 is what runtimes use, but it cannot tell all 32-bit codes apart.
    precision = np.float32 if params.dtype.itemsize < 4 else np.float64
    require(rounding in tuple(Quantizing), f"rounding must be one of: {', '.join(Quantizing)}")
    with np.errstate(over="ignore", invalid="ignore"):
        real = np.asarray(values, precision)
        scale, zero_point = params.along(real.shape)
        steps = real * (1 / scale) if "reciprocal" in rounding else real / scale
    steps = np.where(np.isnan(steps), 0, steps)
    codes = round_steps(steps, zero_point.astype(precision), rounding)
    return np.asarray(saturate(codes, params.dtype))


def round_steps(steps: np.ndarray, zero_point: ArrayLike, rounding: Quantizing | str) -> np.ndarray:
    """Unclamped codes, for values in units of their scale."""
    nearest = round_away if "away" in rounding else np.rint
    return nearest(steps + zero_point) if "shifted" in rounding else nearest(steps) + zero_point


def dequantize(codes: ArrayLike, params: QuantParams) -> np.ndarray:
    """The float32 values that `codes` stand for."""
    stored = np.asarray(codes)
    scale, zero_point = params.along(stored.shape)
    wide = np.int32 if stored.dtype.itemsize < 4 else np.int64
    centered = stored.astype(wide) - zero_point.astype(wide)
    return np.asarray(centered.astype(np.float32) * scale)
