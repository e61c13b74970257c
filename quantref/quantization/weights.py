"""The grid that a layer's weights are rounded to."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import QuantParams, quantize
from quantref.arithmetic.dtypes import as_dtype, integer_range

# Beside 255, two neighbouring weights of one sign must not add up to more, or 16 bits saturate.
PAIR_LIMIT = 128
# Half of the accumulator's range is left for the products, and for correcting the bias.
_BIAS_LIMIT = 2.0**30
# Runtimes flush a smaller requantization multiplier to zero, or refuse it.
_SMALLEST_MULTIPLIER = 2.0**-30
_SMALLEST_BIAS_SCALE = 1e-35


@dataclass(frozen=True)
class WeightFormat:
    """How one layer stores its weights, which are [outputs, features] here.

    uint8 weights are asymmetric and the others symmetric. `x` and `y` are the quantization of the
    layer's input and output, where they have one.
    """

    dtype: str
    per_channel: bool
    limits_pairs: bool
    x: QuantParams | None
    y: QuantParams | None

    @property
    def limits(self) -> tuple[int, int]:
        low, high = integer_range(as_dtype(self.dtype))
        # TFLite's specification leaves -128 unused.
        return (-high if self.dtype == "int8" else low), high

    def params(self, weights: np.ndarray, bias: np.ndarray) -> QuantParams:
        first, last = self.limits
        low, high = np.minimum(weights.min(1), 0), np.maximum(weights.max(1), 0)
        if self.limits_pairs:
            pairs = weights[:, :-1:2] + weights[:, 1::2]
            high = np.maximum(high, np.abs(pairs).max(1, initial=0))
        floor = self._smallest_scales(bias)
        if not self.per_channel:
            low, high, floor = low.min(keepdims=True), high.max(keepdims=True), floor.max()
        if self.dtype == "uint8":
            scales = np.maximum((high - low) / last, floor)
            return QuantParams(scales, np.clip(np.rint(-low / scales), first, last), self.dtype, 0)
        scales = np.maximum(-low, high) / last
        if self.dtype == "int4":
            scales = self._least_error(weights, np.maximum(scales, floor))
        return QuantParams(np.maximum(scales, floor), 0, self.dtype, 0)

    def nearest(self, weights: np.ndarray, params: QuantParams) -> np.ndarray:
        return quantize(weights, params, "even")

    def _smallest_scales(self, bias: np.ndarray) -> np.ndarray:
        """The bias is stored in steps of both scales, so tiny weights could make it overflow."""
        floor = np.full(len(bias), _SMALLEST_BIAS_SCALE)
        if self.x is None:
            return floor
        floor = np.maximum(floor, np.abs(bias) / _BIAS_LIMIT)
        if self.y is not None:
            floor = np.maximum(floor, float(self.y.scale) * _SMALLEST_MULTIPLIER)
        return np.maximum(floor / self.x.scale, _SMALLEST_BIAS_SCALE)

    def _least_error(self, weights: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """With so few codes, clipping the largest weights pays."""
        rows = weights.reshape(len(scales), -1)
        candidates = np.linspace(1, 0.4, 13)[:, None] * scales

        def errors(steps: np.ndarray) -> np.ndarray:
            codes = np.clip(np.rint(rows / steps), *self.limits)
            return np.square(codes * steps - rows).sum(1)

        best = np.argmin([errors(each[:, None].astype(np.float32)) for each in candidates], axis=0)
        return candidates[best, np.arange(len(scales))]


@dataclass(frozen=True, eq=False)
class Rounded:
    """A layer's codes, as [outputs, features], and the real bias that goes with them."""

    codes: np.ndarray
    params: QuantParams
    bias: np.ndarray


def round_to_nearest(weights: np.ndarray, bias: np.ndarray, form: WeightFormat) -> Rounded:
    params = form.params(weights, bias)
    return Rounded(form.nearest(weights, params), params, bias)
