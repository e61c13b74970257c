"""What every report can become: text, JSON, a page, or a notebook's output."""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from quantref.analysis.text import format_table, printable, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_VERSION = 1


class Column(NamedTuple):
    title: str
    align: str
    meaning: str = ""


class Detail(NamedTuple):
    """A closer look at one layer."""

    title: str
    lines: list[str]
    figure: Figure | None = None


class Report(ABC):
    """A dataclass whose fields are its JSON, but for those left out of its repr."""

    title: ClassVar[str]
    columns: ClassVar[tuple[Column, ...]]

    @abstractmethod
    def summary(self) -> list[str]:
        """The findings, a sentence or two each."""

    @abstractmethod
    def rows(self) -> list[list[str]]:
        """A cell for each column, for each layer, worst first."""

    @abstractmethod
    def details(self, count: int, plots: bool) -> list[Detail]:
        """The worst layers."""

    @abstractmethod
    def plot(self) -> Figure:
        """The error along the model's depth."""

    def table(self, top: int | None = 10) -> str:
        """The report as text, with the `top` worst layers."""
        rows = self.rows()
        shown = [[shortened(cell, 36) for cell in row] for row in rows[:top]]
        titles = [column.title for column in self.columns]
        align = "".join(column.align for column in self.columns)
        parts = ["\n".join(self.summary())]
        if shown:
            rest = f"\n... and {len(rows) - len(shown)} more" if len(shown) < len(rows) else ""
            parts.append(format_table(titles, shown, align) + rest)
        for detail in self.details(min(3, len(shown)), plots=False):
            parts.append("\n  ".join([detail.title, *detail.lines]))
        return printable("\n\n".join(parts))

    def to_json(self) -> str:
        """Strict JSON: a ratio that is infinite, as when there is no error at all, is null."""
        header = {"format": f"quantref-{type(self).__name__}", "version": _VERSION}
        return json.dumps(header | _plain(self), indent=1, allow_nan=False)

    def to_html(self) -> str:
        """One self-contained page."""
        from quantref.analysis.comparison.page import render

        return render(self, whole_page=True)

    def _repr_html_(self) -> str:
        from quantref.analysis.comparison.page import render

        return render(self, whole_page=False)

    def __repr__(self) -> str:
        return self.table()


def _plain(item: Any) -> Any:
    if is_dataclass(item):
        return {each.name: _plain(getattr(item, each.name)) for each in fields(item) if each.repr}
    if isinstance(item, list | tuple):
        return [_plain(part) for part in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
