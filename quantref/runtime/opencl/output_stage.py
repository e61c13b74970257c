"""The numbers and build options of output_stage.cl."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import FloatRescale, Rescale
from quantref.arithmetic.dtypes import integer_range
from quantref.arithmetic.rescale import UNCHANGED
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.formulas import OutputStage
from quantref.runtime.opencl.device import Options
from quantref.runtime.opencl.structs import activation_struct

RAW_SUMS = OutputStage(UNCHANGED, 0, *integer_range(np.dtype(np.int32)))


@dataclass(frozen=True)
class Stage:
    options: Options
    factors: np.ndarray
    struct: tuple[object, ...]


def can_finish(finish: OutputStage) -> bool:
    """Whether the kernels' 32-bit lanes hold this stage's numbers."""
    largest = max(abs(limit - finish.zero_point) for limit in (finish.low, finish.high))
    return all(_fits(rescale, largest) for rescale in _rescales(finish)) and (
        largest < 2**31 or finish.zero_point == 0 <= finish.high < 2**31
    )


def _fits(rescale: Rescale, largest_steps: int) -> bool:
    if isinstance(rescale, FloatRescale):
        is_narrow = rescale.factor.dtype == np.float64 or largest_steps < 2**21
        return is_narrow and bool(np.isfinite(rescale.factor).all())
    return bool(np.abs(rescale.multiplier).max() < 2**31 and rescale.tie.max() < 2**32)


def describe(finish: OutputStage | Activation, channels: np.ndarray, is_tuned: bool) -> Stage:
    """`channels` is [vectors, lanes]: the output channel of each lane.

    Unless it `is_tuned`, the stage takes the general form of its rounding, for fewer programs.
    """
    lanes = channels.shape[1]
    if isinstance(finish, Activation):
        options: Options = {"FINISH": "BY_ACTIVATION", "LEAKY": 0, "LANES": lanes}
        factors = np.zeros((len(channels), 5, lanes), np.int32)
        return Stage(options, factors, (activation_struct(finish), 0, 0, 0))
    rescales = _rescales(finish)
    has_ties = True
    if isinstance(finish.rescale, FloatRescale):
        name = f"BY_{finish.rescale.factor.dtype.name.upper()}"
    elif is_tuned:
        is_high = all(_fields(rescale)[1].min() >= 32 for rescale in rescales)
        name = "BY_HIGH_WORD" if is_high else "BY_FIXED"
        # Under a ReLU, negative sums clamp to one code however their ties round.
        has_ties = finish.low < finish.zero_point
    else:
        name = "BY_FIXED"
    fields = [field for rescale in rescales for field in _fields(rescale)]
    factors = np.stack([np.take(f, channels, mode="clip").astype(np.int32) for f in fields], 1)
    options = {"FINISH": name, "LEAKY": len(rescales) - 1, "TIES": int(has_ties), "LANES": lanes}
    zero_point = finish.zero_point
    limits = finish.low - zero_point, finish.high - zero_point
    return Stage(options, factors, (activation_struct(LINEAR), zero_point, *limits))


def _rescales(finish: OutputStage) -> list[Rescale]:
    return [each for each in (finish.rescale, finish.negative_rescale) if each is not None]


def _fields(rescale: Rescale) -> list[np.ndarray]:
    """Those of a `Factor`, each for one channel or for all."""
    zero = np.zeros((), np.int64)
    if not isinstance(rescale, FloatRescale):
        offset = rescale.offset
        return [rescale.multiplier, rescale.shift, offset, offset >> 32, rescale.tie]
    if rescale.factor.dtype == np.float32:
        return [rescale.factor.view(np.int32), zero, zero, zero, zero]
    fraction, exponent = np.frexp(np.abs(rescale.factor))
    wide = np.ldexp(fraction, 53).astype(np.int64)
    return [np.sign(rescale.factor), 64 - exponent, wide << 11, wide >> 21, zero]
