"""Holding the OpenCL kernels to the definitions, on the device of QUANTREF_OPENCL_DEVICE."""

import os
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import quantref as qr


def _finds_device():
    try:
        from quantref.runtime.opencl import list_devices

        return bool(list_devices())
    except qr.QuantrefError:
        return False


# With QUANTREF_REQUIRE_OPENCL, a missing driver fails the tests instead of skipping them.
HAS_OPENCL = bool(os.environ.get("QUANTREF_REQUIRE_OPENCL")) or _finds_device()
needs_opencl = pytest.mark.skipif(not HAS_OPENCL, reason="no PyOpenCL, or no OpenCL device")

_GPU = {"group": 128, "lanes": 4, "has_dot4": True}
# Any device can run the kernels as they are built for any other. The number of compute units
# decides between large and small tiles.
STYLES = {
    "native": {},
    "cpu": {"group": 1, "lanes": 8, "has_dot4": False},
    "small-gpu": _GPU | {"compute_units": 0},
    "large-gpu": _GPU | {"compute_units": 1000},
    "plain-gpu": _GPU | {"compute_units": 1, "has_dot4": False},
}


def styled(style, **changes):
    """A context in which new interpreters take their device for another kind."""
    from quantref.runtime.opencl import backend, device

    def traits_of(handle):
        return replace(device.traits_of(handle), **STYLES[style] | changes)

    return mock.patch.object(backend, "traits_of", traits_of)


def assert_same(actual, expected, tolerance, label=""):
    """Equal integers, and floats within `tolerance` of their range or one step of their dtype."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    if np.array_equal(actual, expected):
        return
    step = {"float16": 2**-10, "bfloat16": 2**-7}.get(expected.dtype.name, 0)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    span = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, step, tolerance * span, err_msg=label)


def assert_same_arrays(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(actual[name], array, tolerance, name)


def assert_matches_definition(graph, feeds, arithmetic=None, *, tolerance=1e-5, native=True):
    """For one run, and for several launched together. With `native`, nothing runs on the CPU."""
    reference, interpreter = (qr.Interpreter(graph, b, arithmetic) for b in ("numpy", "opencl"))
    if not isinstance(feeds, dict):
        feeds = {graph.inputs[0].name: feeds}
    if native:
        assert not interpreter.fallbacks(feeds)
    # Wide integers may be coordinates, which flipping would put out of range.
    flipped = {
        name: a if a.dtype in (np.int32, np.int64) else np.flip(a) for name, a in feeds.items()
    }
    plan, first = interpreter._plan(feeds)
    results = [plan.run(first), *plan.run_each([interpreter._plan(flipped)[1], first])]
    straight, turned = reference.run(feeds), reference.run(flipped)
    for actual, expected in zip(results, (straight, turned, straight), strict=True):
        for array, value in zip(actual, graph.outputs, strict=True):
            assert_same(array, expected[value.name], tolerance, value.name)
