"""Plain text for terminals. Names come from users' files, so they may hold anything."""

import re
from collections.abc import Iterable, Sequence

from quantref.formats.vectors import leading_name

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with its control characters spelled out, except for line ends."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def shortened(name: str, width: int = 48) -> str:
    """One line that keeps both ends of a name, where converters' long names differ."""
    name = printable(name).replace("\n", "\\n")
    if len(name) > width and leading_name(name) != name:
        name = f"{leading_name(name)};..."
    head = (width - 3) // 2
    return name if len(name) <= width else f"{name[:head]}...{name[head + 3 - width :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_table(titles: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> str:
    """Columns of text. `align` has a `<` or `>` for each."""
    lines = [titles, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(align, widths, strict=True)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)
