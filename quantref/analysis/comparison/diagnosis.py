"""Why a layer errs, and the option of `quantref quantize` that mends it."""

import shlex
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from quantref.analysis.comparison.probe import Part
from quantref.analysis.comparison.spread import Spread
from quantref.graph import Value

# A range this many times wider than the values is a mistake, not a margin.
_MISTAKEN_WIDTH = 8
# No choice of samples makes one this wide.
ABSURD_WIDTH = 20
# Sound 8-bit layers reach 30 to 50 dB.
_RUINED_DECIBELS = 20
_DAMAGED_DECIBELS = 28
_NOTABLE_CLIPPING = 1e-3
# Wasting two bits is worth naming.
_NOTABLE_WASTE = 4
_UNEQUAL_WASTE = 5


class Cause(StrEnum):
    NONE = "none"
    RANGE_TOO_WIDE = "range too wide"
    CLIPPING = "clipping"
    UNEQUAL_CHANNELS = "unequal channels"
    WEIGHT_ROUNDING = "weight rounding"
    SATURATION = "16-bit saturation"
    ROUNDING = "output rounding"
    ARITHMETIC = "arithmetic"
    BAD_INPUT = "bad input range"


class Diagnosis(NamedTuple):
    """`option` mends the cause. `next_option` is for a model that was already quantized with it."""

    cause: Cause
    evidence: str = ""
    option: str = ""
    advice: str = ""
    next_option: str = ""


class Symptoms(NamedTuple):
    """`parts` weighs each part of the layer's own error. `limits` is its type's real range.

    `weights` are those of its product. `has_codes` is whether it reads any quantized constant.
    """

    source: str
    parts: Mapping[Part, float]
    own_snr: float
    spread: Spread
    limits: tuple[float, float] | None
    clipped: float
    weights: Value | None
    has_codes: bool

    @property
    def excess_width(self) -> float:
        """How many times wider the range is than the values."""
        used = self.spread.high - self.spread.low
        return (self.limits[1] - self.limits[0]) / used if self.limits and used else 1.0

    @property
    def largest_part(self) -> Part:
        parts = {part: size for part, size in self.parts.items() if part is not Part.OWN}
        parts[Part.INNER] -= parts[Part.ROUNDING]
        return max(parts, key=parts.__getitem__)


def is_victim(reader: Symptoms, operand: Symptoms) -> bool:
    """Whether a layer errs only because of the scale of a tensor that it reads.

    A mistaken scale no longer suits a reader's bias, or a reader that merely copies the codes.
    """
    width = operand.excess_width
    is_ruinous = width > _MISTAKEN_WIDTH and operand.own_snr < _RUINED_DECIBELS
    if not (is_ruinous or width > ABSURD_WIDTH) or width < reader.excess_width:
        return False
    if reader.largest_part is Part.CLIPPING:
        return reader.clipped < _NOTABLE_CLIPPING
    return reader.largest_part is Part.INNER and reader.own_snr < _DAMAGED_DECIBELS


def diagnose(symptoms: Symptoms) -> Diagnosis:
    parts, largest = symptoms.parts, symptoms.largest_part
    if not parts[Part.OWN]:
        return Diagnosis(Cause.NONE)
    rounding_counts = symptoms.weights is None or parts[Part.ROUNDING] > 1e-3 * parts[Part.OWN]
    if symptoms.excess_width > _MISTAKEN_WIDTH and rounding_counts:
        return _too_wide(symptoms)
    if largest is Part.SATURATION:
        return Diagnosis(
            Cause.SATURATION,
            "Pairs of products overflow 16 bits, as on x86 processors without VNNI.",
            advice="Quantize again: quantref's ONNX files do not saturate. "
            "Or set onnxruntime's session.x64quantprecision to 1.",
        )
    if largest is Part.CLIPPING:
        evidence = f"{symptoms.clipped:.3%} of the values lie outside the range. {_span(symptoms)}"
        advice = "Calibrate on samples like these, and keep their whole range."
        return Diagnosis(Cause.CLIPPING, evidence, "--observer minmax", advice)
    return _inner(symptoms) if largest is Part.INNER else _coarse(symptoms)


def bad_input(name: str) -> Diagnosis:
    evidence = f"Its input '{name}' has a range that is far too wide, and takes the blame."
    return Diagnosis(Cause.BAD_INPUT, evidence, advice="Mend that tensor first.")


def _span(symptoms: Symptoms) -> str:
    spread, (low, high) = symptoms.spread, symptoms.limits or (0, 0)
    return (
        f"The range is {low:.4g} to {high:.4g}; "
        f"the values go from {spread.low:.4g} to {spread.high:.4g}."
    )


def _override(symptoms: Symptoms, dtype: str) -> str:
    return f"--override {shlex.quote(f'{symptoms.source}={dtype}')}"


def _too_wide(symptoms: Symptoms, outliers: str = "") -> Diagnosis:
    advice = "Calibrate on samples like these, with ranges that minimize the error."
    evidence, wider = _span(symptoms) + outliers, _override(symptoms, "int16")
    return Diagnosis(Cause.RANGE_TOO_WIDE, evidence, "--observer mse", advice, wider)


def _coarse(symptoms: Symptoms) -> Diagnosis:
    """The steps of the output are too large. Name whatever wastes the most of its range."""
    spread = symptoms.spread
    used = spread.high - spread.low
    if symptoms.limits is None or not used:
        return Diagnosis(Cause.ROUNDING)
    unused = symptoms.excess_width
    width = min(used, symptoms.limits[1] - symptoms.limits[0])
    unequal = width / spread.narrow_channel
    outliers = width / spread.bulk(0.999)
    if unequal >= max(_UNEQUAL_WASTE, unused):
        return Diagnosis(
            Cause.UNEQUAL_CHANNELS,
            f"A quarter of the channels use less than 1/{unequal:.0f} of the range.",
            "--equalize",
            "Even out the channels, by scaling the weights on either side.",
            _override(symptoms, "float32"),
        )
    if max(unused, outliers) >= _NOTABLE_WASTE:
        return _too_wide(
            symptoms, f" 99.9% of them fit in {1 / outliers / max(unused, 1):.1%} of it."
        )
    evidence = "The range suits the values, so this is the cost of its number of bits."
    return Diagnosis(Cause.ROUNDING, evidence, _override(symptoms, "int16"), "Give it more bits.")


def _inner(symptoms: Symptoms) -> Diagnosis:
    keep_float = _override(symptoms, "float32")
    weights = symptoms.weights
    if weights is None and symptoms.has_codes:
        evidence = "Most of the error comes from a quantized constant, such as an embedding table."
        return Diagnosis(Cause.WEIGHT_ROUNDING, evidence, keep_float, "Keep the layer in float.")
    if weights is None or not symptoms.has_codes:
        evidence = "The layer's result differs by more than the rounding of its output."
        return Diagnosis(Cause.ARITHMETIC, evidence, keep_float, "Keep the layer in float.")
    evidence = f"Most of the error comes from its {weights.type.dtype} weights and its bias."
    if weights.type.quant is not None and weights.type.quant.axis is None:
        advice = "Give each output channel its own weight scale."
        return Diagnosis(Cause.WEIGHT_ROUNDING, evidence, "--per-channel", advice)
    advice = "Round the weights so that their errors cancel, and correct the bias."
    option = "--compensate-rounding --correct-bias"
    return Diagnosis(Cause.WEIGHT_ROUNDING, evidence, option, advice, keep_float)
