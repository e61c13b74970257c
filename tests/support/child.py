"""Running a Python of its own, which may fork, be limited, or be killed."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
# Only a hang takes this long.
TIMEOUT = 600


def python(*arguments, status=0):
    """What it prints."""
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def run_code(code, *arguments, status=0):
    return python("-c", dedent(code), *arguments, status=status)
