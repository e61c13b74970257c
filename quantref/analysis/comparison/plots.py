"""The figures of a report. They hold no tensor names: a layer goes by its depth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator, PercentFormatter

from quantref.analysis.comparison.spread import Spread

if TYPE_CHECKING:
    from quantref.analysis.comparison.errors_report import LayerError
    from quantref.analysis.comparison.mismatch_report import LayerMismatch

_BLUE, _ORANGE = "#1f6fb4", "#d95f02"
_WIDTH = 10
_DRAWN_BINS = 160
_DRAWN_CHANNELS = 1000


def _figure(height: float) -> Figure:
    return Figure((_WIDTH, height), layout="constrained")


def _finish(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    axes.set_axisbelow(True)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderpad=0)


def plot_errors(ranked: Sequence[LayerError]) -> Figure:
    layers = sorted(ranked, key=lambda layer: layer.depth)
    depths = [layer.depth for layer in layers]
    figure = _figure(5.5)
    ratios, shares = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    total = [layer.snr for layer in layers]
    own = [layer.own_snr for layer in layers]
    ratios.plot(depths, total, ".-", color=_BLUE, markersize=3, label="with inherited error")
    ratios.plot(depths, own, "o", color=_ORANGE, markersize=3.5, label="own error alone")
    _finish(ratios, "", "Signal-to-noise (dB)")
    decibels = np.array([np.inf if x.output_snr is None else x.output_snr for x in layers])
    harms = 10 ** (-np.maximum(decibels, -100) / 10)
    shares.bar(depths, harms / (harms.sum() or 1), color=_ORANGE)
    shares.yaxis.set_major_formatter(PercentFormatter(1))
    shares.xaxis.set_major_locator(MaxNLocator(integer=True))
    _finish(shares, "Depth", "Share of the harm")
    return figure


def plot_spread(spread: Spread, limits: tuple[float, float] | None) -> Figure:
    # A page holds many of these, and an automatic layout would draw each twice.
    margins = {"left": 0.07, "right": 0.99, "bottom": 0.18, "top": 0.88, "wspace": 0.22}
    figure = Figure((_WIDTH, 2.7))
    histogram, channels = figure.subplots(1, 2, gridspec_kw=margins)
    filled = np.flatnonzero(spread.counts)
    if filled.size:
        step = -(-(filled[-1] + 1 - filled[0]) // _DRAWN_BINS)
        starts = np.arange(filled[0], filled[-1] + 1, step)
        edges = spread.edges[[*starts, filled[-1] + 1]]
        counts = np.add.reduceat(spread.counts, starts)
        histogram.stairs(counts, edges, fill=True, color=_BLUE, label="reference's values")
        histogram.set(yscale="log", ylim=(0.5, None))
        histogram.yaxis.set(major_formatter=EngFormatter(sep=""), minor_locator=NullLocator())
    order = np.argsort(spread.lows - spread.highs)
    drawn = np.unique(np.linspace(0, len(order) - 1, _DRAWN_CHANNELS).astype(int))
    if order.size:
        lows, highs = spread.lows[order[drawn]], spread.highs[order[drawn]]
        edges = np.array([*drawn, len(order)])
        channels.stairs(highs, edges, baseline=lows, fill=True, color=_BLUE, label="each channel")
    for limit, label in zip(limits or (), ("chosen range", None), strict=False):
        histogram.axvline(limit, color=_ORANGE, linestyle="--", label=label)
        channels.axhline(limit, color=_ORANGE, linestyle="--", label=label)
    histogram.use_sticky_edges = channels.use_sticky_edges = False
    channels.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
    _finish(histogram, "Value", "Count")
    _finish(channels, "Channels, widest first", "Range")
    return figure


def plot_mismatches(blamed_first: Sequence[LayerMismatch]) -> Figure:
    layers = sorted(blamed_first, key=lambda layer: layer.depth)
    depths = [layer.depth for layer in layers]
    counts = np.maximum([layer.count for layer in layers], 1)
    figure = _figure(3.2)
    axes = figure.subplots()
    total = [layer.differing for layer in layers] / counts
    own = [layer.own_differing for layer in layers] / counts
    axes.plot(depths, total, ".-", color=_BLUE, label="with inherited differences")
    axes.bar(depths, own, color=_ORANGE, label="on equal inputs")
    # One value in a million must show beside a layer where all differ.
    axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(1 / counts.max())))
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(
        lambda share, _: f"{np.format_float_positional(share * 100, 9, trim='-')}%"
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _finish(axes, "Depth", "Values that differ")
    return figure
