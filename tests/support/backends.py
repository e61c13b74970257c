"""The backends that every conformance and specification test runs on."""

import pytest

import quantref as qr
from tests.support.opencl import HAS_OPENCL

BACKENDS = ["numpy", "cpu", *["opencl"] * HAS_OPENCL]

each_backend = pytest.mark.parametrize("backend", BACKENDS)


def evaluate(outputs, feeds, backend, **options):
    """One output value or a sequence of them, computed from `feeds`, a dict of value to array."""
    is_single = not isinstance(outputs, list | tuple)
    graph = qr.Graph(feeds, [outputs] if is_single else outputs)
    interpreter = qr.Interpreter(graph, backend, **options)
    results = interpreter.run({value.name: array for value, array in feeds.items()})
    arrays = [results[value.name] for value in graph.outputs]
    return arrays[0] if is_single else arrays


def run_on(backend, build, *arrays, **attributes):
    """`build(*inputs, **attributes)`, computed with each array as an input of the graph."""
    inputs = [qr.ops.variable(f"x{i}", a.shape, a.dtype) for i, a in enumerate(arrays)]
    return evaluate(build(*inputs, **attributes), dict(zip(inputs, arrays, strict=True)), backend)
