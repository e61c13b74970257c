"""The report on one model whose results should be equal in two places."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from quantref.analysis.comparison.differences import Example
from quantref.analysis.comparison.report import Column, Detail, Report
from quantref.analysis.text import counted, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class LayerMismatch:
    """Of `count` values, `differing` differ, and `own_differing` do so on equal inputs.

    `largest` and `own_largest` are in steps, or in real units for a float tensor.
    `explained_by` lists the presets, or else the rules, that give the other side's values exactly.
    """

    name: str
    operator: str
    depth: int
    count: int
    differing: int
    largest: float
    own_differing: int
    own_largest: float
    example: Example | None
    explained_by: list[str]


@dataclass(frozen=True, repr=False)
class MismatchReport(Report):
    """`layers` start with those to blame, in running order; then come those that only inherit.

    `explained_by` lists what explains them all. `first` names the first tensor that differs, even
    if the other side does not show that tensor but its explanation does. `rule` says how that
    explanation computes it.
    """

    layers: list[LayerMismatch]
    first: str | None
    rule: str
    explained_by: list[str]
    reference: str
    other: str
    samples: int
    unmatched: list[str]

    title = "Differences by layer"
    columns = (
        Column("Depth", ">"),
        Column("Tensor", "<"),
        Column("Operator", "<"),
        Column("Values", ">"),
        Column("Own", ">", "Values that differ although the layer has the other side's inputs."),
        Column("Own by", ">", "The largest of those differences, in steps."),
        Column("Total", ">", "Values that differ, inherited differences included."),
        Column("Total by", ">", "The largest of those differences, in steps."),
        Column("Explained by", "<"),
    )

    @property
    def blamed(self) -> list[LayerMismatch]:
        return [layer for layer in self.layers if layer.own_differing]

    @property
    def largest(self) -> float:
        return max(layer.largest for layer in self.layers)

    def summary(self) -> list[str]:
        lines = [f"{self.reference} against {self.other}, on {counted(self.samples, 'sample')}"]
        if self.unmatched:
            names = ", ".join(map(shortened, self.unmatched[:3]))
            lines.append(
                f"Not compared, for want of a tensor so named: {len(self.unmatched)} ({names})"
            )
        compared = counted(len(self.layers), "tensor")
        if self.first is None:
            return [*lines, f"No difference in {compared}."]
        layer = self.layers[0]
        lines.append(f"First layer that differs: '{self.first}'")
        where = "" if layer.name == self.first else f"At '{layer.name}', the next one shown, "
        example = "" if layer.example is None else f": {layer.example}"
        lines.append(
            f"{where}{layer.differing:,} of {counted(layer.count, 'value')} differ, "
            f"by at most {layer.largest:g}{example}."
        )
        lines.append(f"Layers that differ on equal inputs: {len(self.blamed)} of {compared}.")
        return [*lines, self._verdict(), *filter(None, [self.rule])]

    def _verdict(self) -> str:
        if self.explained_by:
            return f"Every difference is explained by: {', '.join(self.explained_by)}."
        counts = Counter(name for layer in self.blamed for name in layer.explained_by)
        if not counts:
            return "No preset or rounding rule explains it."
        [(best, count)] = counts.most_common(1)
        rest = [layer.name for layer in self.blamed if best not in layer.explained_by]
        if not rest:
            return f"{best} explains those layers, but would change others that are equal now."
        return f"{best} explains {count} of those layers, but not '{rest[0]}'."

    def rows(self) -> list[list[str]]:
        return [
            [
                str(layer.depth),
                layer.name,
                layer.operator,
                f"{layer.count:,}",
                f"{layer.own_differing:,}",
                f"{layer.own_largest:.4g}",
                f"{layer.differing:,}",
                f"{layer.largest:.4g}",
                _first_of(layer.explained_by) if layer.own_differing else "",
            ]
            for layer in self.layers
            if layer.differing or layer.own_differing
        ]

    def details(self, count: int, plots: bool) -> list[Detail]:
        return []

    def plot(self) -> Figure:
        from quantref.analysis.comparison.plots import plot_mismatches

        return plot_mismatches(self.layers)


def _first_of(names: list[str]) -> str:
    return f"{names[0]} and {len(names) - 1} more" if names[1:] else "".join(names) or "nothing"
