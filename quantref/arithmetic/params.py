"""Quantization parameters, and conversion between real values and codes."""

from __future__ import annotations

import reprlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from quantref.arithmetic.dtypes import as_dtype, integer_range, is_integer, saturate
from quantref.arithmetic.rescale import round_away
from quantref.arithmetic.rules import Quantizing
from quantref.errors import QuantrefError, require

_SMALLEST_SCALE = np.finfo(np.float32).tiny
_BLOCK = 1 << 14


def _code_dtype(dtype: DTypeLike) -> np.dtype:
    checked = as_dtype(dtype)
    if not is_integer(checked):
        raise QuantrefError(f"codes need an integer dtype, not {checked}")
    return checked


def _numbers(values: ArrayLike, what: str, dtype: DTypeLike = np.float64) -> np.ndarray:
    # NumPy would read None as NaN, and drop an imaginary part.
    with suppress(TypeError, ValueError):
        if values is not None and not np.iscomplexobj(values):
            return np.asarray(values, dtype)
    raise QuantrefError(f"{what} must be numbers, not {reprlib.repr(values)}")


def _require_params(params: object) -> None:
    if not isinstance(params, QuantParams):
        raise QuantrefError(f"params must be QuantParams, not {reprlib.repr(params)}")


def _read_only(values: np.ndarray, dtype: DTypeLike, count: int) -> np.ndarray:
    """A scalar, or vector of `count`."""
    array = np.empty(() if count == 1 else count, dtype)
    array.reshape(-1)[:] = values.ravel()
    array.flags.writeable = False
    return array


def _non_zero_rule(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """MACE's scale and zero point, in its float32: the range starts a step below `low`."""
    low, high = low.astype(np.float32), np.maximum(high, 0).astype(np.float32)
    low = np.minimum(low - (high - low) / 254, 0)
    scale = (high - low) / 255
    scale = np.where(scale == 0, 1, np.maximum(scale, _SMALLEST_SCALE))
    steps = -low / scale
    nearest = round_away(steps)
    straddling = np.minimum(np.where(np.abs(steps - nearest) > 1e-6, np.ceil(steps), nearest), 255)
    return scale, np.select([low > -1e-6, high <= 1e-6], [0, 255], straddling)


@dataclass(frozen=True, init=False, eq=False, repr=False, slots=True)
class QuantParams:
    """`real = scale * (code - zero_point)`, for a whole tensor or for each index along `axis`.

    `scale` (float32) and `zero_point` (int64) are read-only arrays of one shape: scalars when
    `axis` is None, and vectors otherwise.
    """

    scale: np.ndarray
    zero_point: np.ndarray
    dtype: np.dtype
    axis: int | None

    def __init__(
        self,
        scale: ArrayLike,
        zero_point: ArrayLike = 0,
        dtype: DTypeLike = "int8",
        axis: int | None = None,
    ) -> None:
        object.__setattr__(self, "dtype", _code_dtype(dtype))
        scales = _numbers(scale, "scales")
        with np.errstate(over="ignore"):
            scales = scales.astype(np.float32)
        zero_points = _numbers(zero_point, "zero points")
        require(scales.size and zero_points.size, "there must be a scale and a zero point")
        count = max(scales.size, zero_points.size)
        require(
            {scales.size, zero_points.size} <= {1, count},
            f"{scales.size} scales do not go with {zero_points.size} zero points",
        )
        require(
            count == 1 or isinstance(axis, int | np.integer),
            f"{count} scales need an axis to lie along, not {axis!r}",
        )
        require(((scales > 0) & (scales < np.inf)).all(), "scales must be positive and finite")
        low, high = integer_range(self.dtype)
        is_code = (
            (zero_points >= low) & (zero_points <= high) & (zero_points == zero_points.round())
        )
        if not is_code.all():
            raise QuantrefError(f"zero points must be whole numbers in {low}..{high} for {dtype}")
        object.__setattr__(self, "axis", None if count == 1 else axis)
        object.__setattr__(self, "scale", _read_only(scales, np.float32, count))
        object.__setattr__(self, "zero_point", _read_only(zero_points, np.int64, count))

    @classmethod
    def from_range(
        cls,
        low: ArrayLike,
        high: ArrayLike,
        dtype: DTypeLike = "int8",
        *,
        symmetric: bool = False,
        non_zero: bool = False,
        axis: int | None = None,
    ) -> QuantParams:
        """Parameters that cover `low..high`, widened so that zero has an exact code.

        Symmetric parameters put zero in the middle, and leave the lowest code unused.
        `non_zero` is MACE's rule for uint8, which widens the range to leave code 0 unused.
        """
        dtype = _code_dtype(dtype)
        lows, highs = _numbers(low, "a range's ends"), _numbers(high, "a range's ends")
        sizes = {lows.size, highs.size}
        require(len(sizes - {1}) <= 1, f"{lows.size} lows do not go with {highs.size} highs")
        lows, highs = lows.ravel(), highs.ravel()
        require(np.isfinite(lows).all() and np.isfinite(highs).all(), "a range must be finite")
        if np.any(lows > highs):
            raise QuantrefError(
                f"the range {lows.squeeze()}..{highs.squeeze()} ends before it starts"
            )
        if non_zero:
            require(dtype == np.uint8 and not symmetric, "non_zero is for asymmetric uint8")
            return cls(*_non_zero_rule(lows, highs), dtype, axis)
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

    def __reduce__(self) -> tuple[object, ...]:
        return QuantParams, (self.scale, self.zero_point, self.dtype, self.axis)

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
    _require_params(params)
    # float32 is what runtimes use, but it cannot tell all 32-bit codes apart.
    precision = np.float32 if params.dtype.itemsize < 4 else np.float64
    require(rounding in tuple(Quantizing), f"rounding must be one of: {', '.join(Quantizing)}")
    with np.errstate(over="ignore", invalid="ignore"):
        real = _numbers(values, "values", precision)
        scale, zero_point = params.along(real.shape)
        factor, apply = (1 / scale, np.multiply) if "reciprocal" in rounding else (scale, np.divide)

        def codes(real: np.ndarray, factor: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
            steps = np.asarray(apply(real, factor))
            steps[np.isnan(steps)] = 0
            return saturate(round_steps(steps, zero_point, rounding), params.dtype)

        operands = real, factor, zero_point.astype(precision)
        if real.size <= _BLOCK:
            return np.asarray(codes(*operands))
        # In blocks, the intermediate arrays stay in the cache.
        result = np.empty(real.shape, params.dtype)
        access: Any = [["readonly"]] * 3 + [["writeonly"]]
        flags: Any = ["external_loop", "buffered"]
        with np.nditer([*operands, result], flags, access, buffersize=_BLOCK) as blocks:
            for *block, target in blocks:
                target[...] = codes(*block)
        return result


def round_steps(steps: np.ndarray, zero_point: ArrayLike, rounding: Quantizing | str) -> np.ndarray:
    """Unclamped codes, for values in units of their scale."""
    nearest = round_away if "away" in rounding else np.rint
    return nearest(steps + zero_point) if "shifted" in rounding else nearest(steps) + zero_point


def dequantize(codes: ArrayLike, params: QuantParams) -> np.ndarray:
    """The float32 values that `codes` stand for."""
    _require_params(params)
    stored = np.asarray(codes)
    if stored.size and not is_integer(stored.dtype):
        raise QuantrefError(f"codes must be integers, not {stored.dtype}")
    scale, zero_point = params.along(stored.shape)
    # float32 holds narrow codes exactly, and saves a copy.
    centered: Any = stored.astype(np.float32 if stored.dtype.itemsize < 4 else np.int64)
    centered -= zero_point.astype(centered.dtype)
    real = centered.astype(np.float32, copy=False)
    real *= scale
    return real
