"""Every kernel in Oclgrind, a simulator that reports stray accesses and data races."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.opencl import needs_opencl

pytestmark = [
    needs_opencl,
    pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed"),
]
ROOT = Path(__file__).parents[2]

FAULTS = """
import pyopencl as cl
queue = cl.CommandQueue(cl.create_some_context(interactive=False))
text = "kernel void f(global int *a) { a[0] = get_global_id(0); a[8 + get_global_id(0)] = 1; }"
cl.Program(queue.context, text).build().f(queue, (2,), (2,), cl.Buffer(queue.context, 1, 4)).wait()
"""


def simulate(log, *arguments):
    """What the program printed, and what the simulator reported."""
    command = ["oclgrind", "--data-races", "--log", log, sys.executable, *arguments]
    variables = os.environ | {"PYOPENCL_NO_CACHE": "1", "QUANTREF_OPENCL_DEVICE": "oclgrind"}
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, log.read_text()


def test_the_simulator_sees_planted_faults(tmp_path):
    _, report = simulate(tmp_path / "log", "-c", FAULTS)
    assert "data race" in report
    assert "Invalid write" in report


@pytest.mark.parametrize(
    "style",
    [
        "small-gpu",
        *(pytest.param(s, marks=pytest.mark.slow) for s in ("large-gpu", "plain-gpu", "cpu")),
    ],
)
def test_no_stray_access_or_race(style, tmp_path):
    printed, report = simulate(tmp_path / "log", "-m", "tests.support.opencl_cases", style)
    assert not report
    sources = "".join(path.read_text() for path in (ROOT / "opencl").glob("*.cl"))
    assert set(printed.split()) == set(re.findall(r"^KERNEL (\w+)", sources, re.M))
