"""The property tests of the cpu kernels, on this backend."""

import inspect
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest

from tests.support import opencl, operands

pytestmark = opencl.needs_opencl

# These need many programs, each of which PoCL takes a second or so to compile.
SLOW = {
    "test_convolution",
    "test_depthwise_convolution",
    "test_dense",
    "test_transposed_convolution",
    "test_a_chain_keeps_every_bit",
    "test_float_pairs_are_exact",
}

# The CPU has the bits of these float definitions because it adds in float64, which devices may
# lack. Here they have the usual tolerance for floats; their codes must still be equal.
SUMS_IN_FLOAT64 = {"test_layer_norm"}

MODULES = [
    import_module(f"tests.runtime.{path.stem}")
    for path in sorted((Path(__file__).parents[1] / "runtime").glob("test_*_kernels.py"))
]


def _cpu_properties():
    """The tests that draw examples and hold them to the definitions."""
    return [
        pytest.param(function, id=name, marks=pytest.mark.slow if name in SLOW else ())
        for module in MODULES
        for name, function in vars(module).items()
        if hasattr(function, "hypothesis")
        and not inspect.signature(function).parameters
        and "check" in inspect.getsource(function)
    ]


def _on_opencl(least_tolerance, graph, feeds, arithmetic=None, *, tolerance=1e-5, native=True):
    """The two backends have kernels for different operands; test_kernels.py checks for ours."""
    tolerance = max(tolerance, least_tolerance)
    opencl.assert_matches_definition(graph, feeds, arithmetic, tolerance=tolerance, native=False)


@pytest.mark.parametrize("test", _cpu_properties())
def test_property(test, monkeypatch):
    check = partial(_on_opencl, 1e-5 if test.__name__ in SUMS_IN_FLOAT64 else 0)
    for module in (operands, *MODULES):
        monkeypatch.setattr(module, "assert_matches_definition", check, raising=False)
    test()
