"""The kernels' source text."""

import re
from functools import cache
from pathlib import Path

# A wheel has the sources inside the package, and a checkout has them beside it.
_PACKAGE = Path(__file__).parents[2]
FOLDER = _PACKAGE / "_cl" if (_PACKAGE / "_cl").is_dir() else _PACKAGE.parent / "opencl"


@cache
def source(name: str) -> str:
    """A file with its includes in place, so that a driver's cache sees every change to them."""
    text = (FOLDER / f"{name}.cl").read_text("utf-8")
    return re.sub(r'^#include "(\w+)\.cl"$', lambda match: source(match[1]), text, flags=re.M)


@cache
def enum(file: str, name: str) -> dict[str, int]:
    """The members of an enum in a source file, with their values."""
    [members] = re.findall(rf"enum {name} {{(.*?)}}", source(file), flags=re.S)
    return {member: value for value, member in enumerate(re.findall(r"\w+", members))}
