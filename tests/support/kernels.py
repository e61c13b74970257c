"""Holding the compiled kernels to the NumPy definitions."""

import os
from unittest import mock

import numpy as np

import quantref as qr
from quantref.runtime.cpu import instruction_sets, linker
from tests.support.isolation import separate_tensors, soil_workspaces


def random_array(rng, shape, dtype):
    """Normal floats, or integers over their whole range."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu":
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    info = np.iinfo(dtype)
    return rng.integers(info.min, info.max, shape, dtype, endpoint=True)


def assert_matches_definition(graph, feeds, arithmetic=None, *, tolerance=1e-5, native=True):
    """On every instruction set: equal integers, and floats within `tolerance` of their range.

    Three threads must give the bytes of one, and with `native` no node may run in NumPy.
    """
    expected = qr.Interpreter(graph, "numpy", arithmetic).run(feeds)
    for isa in instruction_sets():
        with (
            mock.patch.dict(os.environ, QUANTREF_ISA=isa),
            mock.patch.object(linker, "PARALLEL_CYCLES", 0),
        ):
            serial, parallel = (qr.Interpreter(graph, "cpu", arithmetic, n) for n in (1, 3))
            with separate_tensors():
                actual = serial.run(feeds)
            parallel.run(feeds)
            parallel.reset()
            soil_workspaces(parallel)
            threaded = parallel.run(feeds)
        assert not (native and serial.fallbacks(feeds))
        for name, wanted in expected.items():
            assert actual[name].tobytes() == threaded[name].tobytes(), isa
            assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape)
            if "float" in wanted.dtype.name:
                found, wanted = actual[name].astype(np.float64), wanted.astype(np.float64)
                span = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
                np.testing.assert_allclose(found, wanted, 0, tolerance * span, err_msg=isa)
            else:
                np.testing.assert_array_equal(actual[name], wanted, err_msg=isa)
