"""Small ONNX models in onnx's text syntax, checked against onnxruntime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

import quantref as qr
from quantref.formats.onnx import write
from tests.support.ort_models import BACKENDS, load, session


def parse(text, opset=21, **stored):
    """The model that `text` spells, with these arrays as its initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = parser.parse_model(header + text)
    model.ir_version = max(10, helper.find_min_ir_version_for(model.opset_import[:1]))
    for name, array in stored.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def rewritten(graph):
    """The graph as a model that has passed the full check."""
    model = onnx.ModelProto.FromString(write(graph))
    onnx.checker.check_model(model, full_check=True)
    return model


def run_onnxruntime(model, feeds):
    return session(model, "onnxruntime").run(None, feeds)


def assert_same(results, expected):
    """Integers are equal, and floats differ by no more than a change in the order of a sum."""
    for actual, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind == "f":
            tolerance = 1e-5 * np.abs(wanted).max(initial=0)
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True)


def assert_like_onnxruntime(model, *feeds, rewrite=True):
    """Each backend, and the file written from the graph, agree with onnxruntime on each feed."""
    graph = load(model)
    interpreters = [qr.Interpreter(graph, backend, threads=1) for backend in BACKENDS]
    for inputs in feeds:
        expected = run_onnxruntime(model, inputs)
        for interpreter in interpreters:
            assert_same(interpreter.run(inputs).values(), expected)
        if rewrite:
            assert_same(run_onnxruntime(rewritten(graph), inputs), expected)
    return graph
