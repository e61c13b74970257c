"""Whatever the passes find in a random network, its results hold."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref.passes.engine import transform
from tests.support.backends import each_backend
from tests.support.random_graphs import (
    assert_same_results,
    networks,
    optimized,
    run_as_written,
)
from tests.support.runtimes import random_inputs

DTYPES = pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])


@DTYPES
@settings(max_examples=60)
@given(data=st.data(), preset=st.sampled_from(["litert", "xnnpack", "onnxruntime"]))
def test_passes_keep_results(data, preset, dtype):
    once = optimized(*data.draw(networks(dtype)), qr.PRESETS[preset])
    optimized(once.inputs, once.outputs, qr.PRESETS[preset])


@each_backend
@DTYPES
@settings(max_examples=12)
@given(data=st.data())
def test_a_trace_holds_every_tensor_as_written(data, dtype, backend):
    graph = qr.Graph(*data.draw(networks(dtype)))
    feeds, interpreter = random_inputs(graph), qr.Interpreter(graph, backend)
    assert_same_results(interpreter.run(feeds).values(), run_as_written(graph, feeds))
    traced = interpreter.trace(feeds)
    assert list(traced) == [value.name for value in graph.activations]
    assert_same_results(traced.values(), run_as_written(graph.with_outputs(traced), feeds))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@settings(max_examples=40)
@given(data=st.data(), named=st.sets(st.integers(0, 3), min_size=1))
def test_passes_keep_results_on_named_dimensions(data, named, dtype):
    graph = qr.Graph(*data.draw(networks(dtype)))
    kind = graph.inputs[0].type
    shape = [f"d{axis}" if axis in named else dim for axis, dim in enumerate(kind.shape)]
    general = transform(graph, lambda *_: None, [qr.ops.variable("x", shape, dtype, kind.quant)])
    feeds = random_inputs(graph)
    results = qr.Interpreter(general, "numpy").run(feeds)
    assert_same_results(results.values(), run_as_written(graph, feeds))
