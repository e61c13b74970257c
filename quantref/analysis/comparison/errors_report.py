"""The report on a quantized model against its reference."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from quantref.analysis.accuracy import Accuracy
from quantref.analysis.comparison.diagnosis import ABSURD_WIDTH, Cause
from quantref.analysis.comparison.report import Column, Detail, Report
from quantref.analysis.comparison.saturation import SATURATING_PRESET
from quantref.analysis.comparison.spread import Spread
from quantref.analysis.text import counted, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class OutputError:
    """`agreement` is the share of examples with the same largest entry, for a vector of scores."""

    name: str
    snr: float
    cosine: float
    agreement: float | None


@dataclass(frozen=True)
class LayerError:
    """One tensor: `tensor` in the quantized model, and `source` in the reference.

    Ratios are in decibels; `ErrorReport.columns` defines them. `limits` is the chosen range,
    and `excess_width` is its width over that of the values.
    """

    name: str
    tensor: str
    source: str
    operator: str
    depth: int
    output_snr: float | None
    own_snr: float
    snr: float
    cosine: float
    clipped: float
    excess_width: float
    limits: tuple[float, float] | None
    cause: Cause
    evidence: str
    option: str
    advice: str
    next_option: str
    spread: Spread = field(repr=False)


@dataclass(frozen=True, repr=False)
class ErrorReport(Report):
    """`layers` come worst first. `accuracy` is the reference's, then the quantized model's.

    `may_saturate` counts the layers that can overflow in a way that this arithmetic does not show.
    """

    layers: list[LayerError]
    outputs: list[OutputError]
    accuracy: tuple[Accuracy, Accuracy] | None
    arithmetic: str
    samples: int
    layer_samples: int
    unmatched: list[str]
    may_saturate: int

    title = "Quantization error by layer"
    columns = (
        Column("Depth", ">"),
        Column("Tensor", "<"),
        Column("Operator", "<"),
        Column("Output dB", ">", "The outputs' signal-to-noise ratio if only this layer erred."),
        Column("Own dB", ">", "This tensor's ratio, from the layer's own error alone."),
        Column("Total dB", ">", "This tensor's ratio, with the errors that it inherits."),
        Column("Cosine", ">"),
        Column("Clipped", ">", "The share of the reference's values outside the chosen range."),
        Column("Cause", "<"),
    )

    def summary(self) -> list[str]:
        lines = []
        for output in self.outputs:
            line = f"Output '{shortened(output.name)}': signal-to-noise {_decibels(output.snr)} dB"
            line += f", cosine {output.cosine:.5f}"
            if output.agreement is not None:
                line += f", top-1 agreement {output.agreement:.2%}"
            lines.append(f"{line}, on {counted(self.samples, 'sample')}")
        if self.accuracy is not None:
            lines.append(f"Reference accuracy: {self.accuracy[0]}")
            lines.append(f"Quantized accuracy: {self.accuracy[1]}")
        absurd = [layer for layer in self.layers if layer.excess_width > ABSURD_WIDTH]
        lines += [
            f"The range of '{shortened(layer.name)}' is {layer.excess_width:.0f} times as wide "
            "as its values: check its scale."
            for layer in absurd[:3]
        ]
        if self.may_saturate:
            lines.append(
                f"{counted(self.may_saturate, 'layer')} can saturate 16 bits in onnxruntime on x86 "
                f"without VNNI: measure that with --arithmetic {SATURATING_PRESET}."
            )
        line = f"{counted(len(self.layers), 'layer')}, the most harmful first"
        line += f", on {counted(self.layer_samples, 'sample')}, with {self.arithmetic} arithmetic"
        if self.unmatched:
            line += f"; tensors with no match, counted with the next layer: {len(self.unmatched)}"
        return [*lines, line]

    def rows(self) -> list[list[str]]:
        return [
            [
                str(layer.depth),
                layer.name,
                layer.operator,
                *map(_decibels, (layer.output_snr, layer.own_snr, layer.snr)),
                f"{layer.cosine:.4f}",
                f"{layer.clipped:.2%}",
                layer.cause,
            ]
            for layer in self.layers
        ]

    def details(self, count: int, plots: bool) -> list[Detail]:
        details = []
        for rank, layer in enumerate(self.layers[:count], 1):
            if layer.cause is Cause.NONE:
                break
            lines = [line for line in (layer.evidence, layer.advice) if line]
            if layer.option:
                lines.append(f"Remedy: quantref quantize {layer.option}")
            if layer.next_option:
                lines.append(f"If it was quantized that way already: {layer.next_option}")
            figure = self.plot_layer(layer) if plots else None
            details.append(
                Detail(f"{rank}. {shortened(layer.name, 72)}: {layer.cause}", lines, figure)
            )
        return details

    def plot(self) -> Figure:
        from quantref.analysis.comparison.plots import plot_errors

        return plot_errors(self.layers)

    def plot_layer(self, layer: LayerError) -> Figure:
        """A layer's histogram and its channels' ranges, with the chosen range drawn in."""
        from quantref.analysis.comparison.plots import plot_spread

        return plot_spread(layer.spread, layer.limits)


def _decibels(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return "exact" if ratio == math.inf else f"{ratio:.1f}"
