"""The cores, memory and instruction set that an interpreter takes."""

import itertools
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import quantref as qr
from quantref import ops
from quantref._kernels import cpu
from quantref.runtime import resources
from quantref.runtime.cpu import instruction_sets
from quantref.runtime.lowering.memory import ALIGNMENT, plan_arena

X = ops.variable("x", (2,))
GRAPH = qr.Graph(X, ops.negate(X, name="y"))


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Writes the files of a machine with 8 cores, where this process is in the group pod/job."""

    def write(files):
        for name, text in {"membership": "0::/pod/job\n", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    return write


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"pod/cpu.max": "200000 100000\n", "pod/job/cpu.max": "400000 100000\n"}, 2),
        ({"pod/job/cpu.max": "400000 100000\n", "other/cpu.max": "100000 100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_threads_keep_within_a_quota(cgroups, files, threads):
    cgroups(files)
    assert qr.Interpreter(GRAPH).threads == threads
    assert qr.Interpreter(GRAPH, threads=5).threads == 5


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_threads_keep_within_the_affinity():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert qr.Interpreter(GRAPH).threads == 1
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("name", ["pod/memory.max", "memory/memory.limit_in_bytes"])
def test_a_plan_keeps_within_a_memory_limit(cgroups, name):
    cgroups({name: f"{2**28}\n", "memory.max": "max\n"})
    wide = ops.tile(X, 2**26, name="wide")
    with pytest.raises(qr.QuantrefError, match=r"out of memory: .*'wide'.* 0\.5 GiB.* 0\.2 GiB"):
        qr.Interpreter(qr.Graph(X, wide)).run(np.zeros(2, "float32"))


def test_the_fastest_instruction_set_is_the_default(monkeypatch):
    monkeypatch.delenv("QUANTREF_ISA", raising=False)
    assert qr.Interpreter(GRAPH).backend.instruction_set.name == instruction_sets()[0]
    assert all(cpu.features()[name] for name in instruction_sets())


@pytest.mark.parametrize("name", [*cpu.features(), "sse9"])
def test_an_instruction_set_is_chosen_only_if_it_can_run(monkeypatch, name):
    monkeypatch.setenv("QUANTREF_ISA", name)
    if name in instruction_sets():
        interpreter = qr.Interpreter(GRAPH)
        assert interpreter.backend.instruction_set.name == name
        assert interpreter.run(np.float32([1, -2]))["y"].tolist() == [-1, 2]
    else:
        with pytest.raises(qr.QuantrefError, match=f"'{name}', but .*{instruction_sets()[0]}"):
            qr.Interpreter(GRAPH)


@given(
    st.lists(st.lists(st.integers(0, 11), max_size=4), max_size=25),
    st.lists(st.integers(0, 700), min_size=12, max_size=12),
)
def test_tensors_that_live_together_never_overlap(uses, sizes):
    offsets, total = plan_arena(uses, dict(enumerate(sizes)))
    steps = {tensor: [i for i, used in enumerate(uses) if tensor in used] for tensor in offsets}
    assert offsets.keys() == {tensor for used in uses for tensor in used}
    assert all(at % ALIGNMENT == 0 and at + sizes[t] <= total for t, at in offsets.items())
    for low, high in itertools.combinations(sorted(offsets, key=offsets.get), 2):
        if steps[low][0] <= steps[high][-1] and steps[high][0] <= steps[low][-1]:
            assert offsets[low] + sizes[low] <= offsets[high]


def test_a_chain_needs_room_for_two_tensors():
    uses = list(itertools.pairwise(range(100)))
    assert plan_arena(uses, dict.fromkeys(range(100), 1024))[1] == 2048
