"""Optional test material, kept outside the repository. Tests that need it skip without it."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("QUANTREF_SHARED", Path(__file__).parents[3] / "shared"))


def shared_path(relative):
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"{relative} is not in the optional test material (set QUANTREF_SHARED)")
    return path
