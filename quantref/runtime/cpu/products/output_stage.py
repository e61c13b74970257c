"""The numbers of output_stage.pxi, and the choice of its fastest mode that is still exact."""

import math
from enum import IntEnum
from typing import Any

import numpy as np

from quantref._kernels.instruction_sets import InstructionSet
from quantref.arithmetic import FixedRescale, FloatRescale, Rescale
from quantref.arithmetic.dtypes import is_byte
from quantref.graph import Operator
from quantref.ops.activation import Activation
from quantref.ops.formulas import OutputStage
from quantref.ops.unary import Gelu, HardSwish, Silu
from quantref.runtime.cpu.products.packing import Panels, aligned_array
from quantref.runtime.lowering.layer import Layer, acts_as_int32


class Mode(IntEnum):
    CLAMP = 0
    CURVE = 1
    RAW = 2
    FIXED = 3
    FIXED_SIGNED = 4
    FIXED_BOOSTED = 5
    SPLIT = 6
    SPLIT_SIGNED = 7
    FLOAT32 = 8
    FLOAT64 = 9
    GENERAL = 10


# As in the `Curve` enum, where 0 is the leaky ReLU.
CURVES: dict[Operator | None, int] = {HardSwish(): 1, Silu(): 2, Gelu(): 3}


def choose_mode(layer: Layer, isa: InstructionSet) -> Mode:
    finish = layer.finish
    if finish is None:
        return Mode.RAW
    if isinstance(finish, Activation):
        return Mode.CLAMP if finish.slope == 1 and layer.curve is None else Mode.CURVE
    in_bytes = is_byte(layer.x.type.dtype) and is_byte(layer.y.type.dtype)
    if not in_bytes or finish.negative_rescale is not None or not acts_as_int32(layer, finish):
        return Mode.GENERAL
    rescale = finish.rescale
    if isinstance(rescale, FloatRescale):
        # Sums that stay small leave room for a large float32 factor.
        largest = _sum_bound(layer) / 2**30 if rescale.factor.dtype == np.float32 else 1
        return _rounding(rescale) if rescale.factor.max() * min(largest, 1) < 1 else Mode.GENERAL
    if rescale.multiplier.min() < 0 or rescale.multiplier.max() >= 2**31:
        return Mode.GENERAL
    rescale = _normalized(rescale)
    shift = rescale.shift
    if shift.min() < 32:
        # A boost clamps the sums; that is harmless while the clamped ones still saturate.
        return Mode.FIXED_BOOSTED if shift.min() > 12 else Mode.GENERAL
    # Under a ReLU, negative sums clamp to one code however their ties round.
    is_signed = rescale.tie.any() and finish.low < finish.zero_point
    if isa.directed_rounding and _can_split(rescale):
        return Mode.SPLIT_SIGNED if is_signed else Mode.SPLIT
    return Mode.FIXED_SIGNED if is_signed or not _can_nudge(layer, rescale) else Mode.FIXED


def _sum_bound(layer: Layer) -> float:
    """A quick bound on the size of a sum of byte products, with its bias."""
    bias = np.zeros(1) if layer.bias is None else layer.bias.data
    return math.inf if bias is None else 255 * 255 * layer.depth + np.abs(bias, dtype=float).max()


def _can_nudge(layer: Layer, rescale: FixedRescale) -> bool:
    """Whether `_nudge` exists, and the sums leave room for it."""
    return _sum_bound(layer) < 2**30 and bool(
        np.isin(rescale.offset & 0xFFFFFFFF, (0, 2**30)).all()
    )


def _nudge(rescale: FixedRescale) -> np.ndarray:
    """What to add to a sum so that its product gains the low half of the offset, 0 or 2^30.

    With a multiplier of `odd * 2^j`, that is `2^(30 - j)` if `odd` is 1 modulo 4, and else minus.
    """
    power = np.maximum(rescale.multiplier & -rescale.multiplier, 1)
    sign = 1 - (rescale.multiplier // power & 2)
    return sign * ((rescale.offset & 0xFFFFFFFF) // power)


def _split(rescale: FixedRescale) -> list[np.ndarray]:
    """Reals for `floor(a * coarse + (a * fine + offset))`, with a negative sum's offset last.

    In float32, rounding down, that is exact. `coarse` is a multiple of 2^-22, so the bracket has to
    reach such a multiple for the result to step; and below 4, float32 holds them all.
    """
    fine = rescale.multiplier % (1 << (rescale.shift - 22))
    parts = (rescale.multiplier - fine, fine, rescale.offset, rescale.offset - rescale.tie)
    return [part / 2.0**rescale.shift for part in parts]


def _can_split(rescale: FixedRescale) -> bool:
    """Whether the parts are floats, and results saturate before a sum of 3 * 2^22 makes it 4."""
    if (rescale.multiplier / 2.0**rescale.shift).min() < 2**-15:
        return False
    return all(
        (np.float32(part) == part).all() and np.abs(part).max() <= 1 for part in _split(rescale)
    )


def _rounding(rescale: Rescale) -> Mode:
    if isinstance(rescale, FixedRescale):
        return Mode.FIXED
    return Mode.FLOAT32 if rescale.factor.dtype == np.float32 else Mode.FLOAT64


def _normalized(rescale: FixedRescale) -> FixedRescale:
    """The same function with multipliers of 31 bits, as far as a shift of 62 allows."""
    up = np.clip(31 - np.frexp(rescale.multiplier)[1], 0, np.maximum(62 - rescale.shift, 0))
    scaled = (rescale.multiplier << up, rescale.offset << up, rescale.tie << up)
    return FixedRescale(*scaled, rescale.shift + up)


def stage_fields(layer: Layer, mode: Mode) -> dict[str, Any]:
    """The `Stage` struct."""
    element_bytes = layer.y.type.dtype.itemsize
    fields = {
        "mode": mode,
        "element_bytes": element_bytes,
        "pixel_bytes": element_bytes * layer.outputs,
        "channels": layer.outputs if layer.is_depthwise else layer.outputs // layer.groups,
        "real_low": -math.inf,
        "real_high": math.inf,
        "slope": 1,
        "is_curve_alone": False,
        "curve": CURVES.get(layer.curve, 0),
        "has_residual": layer.residual is not None,
    } | dict.fromkeys(("zero_point", "is_plain_uint8", "low", "high", "flip"), 0)
    fields |= {"rounding": mode, "accumulator_bits": 32, "saturates": False, "is_leaky": False}
    finish = layer.finish
    if isinstance(finish, Activation):
        fields |= {"real_low": finish.low, "real_high": finish.high, "slope": finish.slope}
        is_unlimited = (finish.low, finish.high) == (-math.inf, math.inf)
        fields["is_curve_alone"] = mode == Mode.CURVE and is_unlimited and layer.residual is None
    elif finish is not None:
        flip = -128 if layer.y.type.dtype == np.uint8 and mode != Mode.GENERAL else 0
        fields |= {
            "zero_point": finish.zero_point + (0 if mode == Mode.GENERAL else flip + 128),
            "is_plain_uint8": (finish.low, finish.high) == (0, 255),
            "low": finish.low + flip,
            "high": finish.high + flip,
            "flip": flip,
            "rounding": _rounding(finish.rescale),
            "accumulator_bits": finish.accumulator_bits,
            "saturates": finish.saturate,
            "is_leaky": finish.negative_rescale is not None,
        }
    return fields


def panel_numbers(layer: Layer, mode: Mode, panels: Panels, bias: np.ndarray) -> np.ndarray:
    """A `PanelNumbers` struct for each panel. `bias` is float32 or int64, for every channel."""
    width = 2 * panels.lanes
    table = aligned_array(len(panels) * 9 * width).reshape(len(panels), 9, width)
    table[...] = 0
    wide = table[:, 5:].reshape(len(panels), 2, 2 * width).view(np.int64)
    if mode == Mode.GENERAL:
        return table
    table[:, 0] = (bias.view(np.int32) if layer.is_float else bias)[panels.channels]
    if not isinstance(layer.finish, OutputStage):
        return table
    rescale = layer.finish.rescale
    if isinstance(rescale, FloatRescale):
        factor = _by_lane(rescale.factor, panels.channels)
        if mode == Mode.FLOAT32:
            table[:, 1] = factor.view(np.int32)
        else:
            wide[:, 0] = factor.view(np.int64)
        return table
    rescale = _normalized(rescale)
    if mode in (Mode.SPLIT, Mode.SPLIT_SIGNED):
        for row, part in enumerate(_split(rescale), 1):
            table[:, row] = _by_lane(part.astype(np.float32), panels.channels).view(np.int32)
        return table
    boost = np.maximum(32 - rescale.shift, 0)
    table[:, 1] = _by_lane(rescale.multiplier, panels.channels)
    table[:, 2, ::2] = table[:, 1, 1::2]
    table[:, 3] = _by_lane(rescale.shift + boost - 32, panels.channels)
    if mode == Mode.FIXED:
        nudge = _nudge(rescale)
        table[:, 0] = (bias + nudge)[panels.channels]
        table[:, 4] = _by_lane((rescale.offset - nudge * rescale.multiplier) >> 32, panels.channels)
        return table
    table[:, 4] = _by_lane(boost, panels.channels)
    even_first = panels.channels.reshape(len(panels), 2, -1, 2).swapaxes(2, 3).reshape(-1, width)
    wide[:, 0] = _by_lane(rescale.offset << boost, even_first)
    wide[:, 1] = _by_lane((rescale.offset - rescale.tie) << boost, even_first)
    return table


def general_numbers(layer: Layer, mode: Mode, panels: Panels, bias: np.ndarray) -> np.ndarray:
    """A `GeneralNumbers` struct for each panel, if the mode reads them."""
    finish = layer.finish
    if mode != Mode.GENERAL or not isinstance(finish, OutputStage):
        return np.zeros(1, np.int64)
    table = np.zeros((len(panels), 11, 2 * panels.lanes), np.int64)
    table[:, 0] = bias[panels.channels]
    for first, rescale in ((1, finish.rescale), (6, finish.negative_rescale or finish.rescale)):
        if isinstance(rescale, FloatRescale):
            factor = rescale.factor.astype(np.float64)
            table[:, first + 4] = _by_lane(factor, panels.channels).view(np.int64)
        else:
            fields = (rescale.multiplier, rescale.offset, rescale.tie, rescale.shift)
            for row, values in enumerate(fields, first):
                table[:, row] = _by_lane(values, panels.channels)
    return table


def _by_lane(values: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """One value for all channels, or one for each, spread over the lanes."""
    return np.take(values, channels, mode="clip")
