"""onnx's node tests on the cpu backend: as they are, as real models use them, and rewritten."""

import re

import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

import quantref as qr
from quantref.formats.onnx import write
from quantref.formats.onnx.order import nested_nodes
from tests.support.onnx_cases import node_cases
from tests.support.ort_models import load, session

ORT_REFUSALS = (
    ort_errors.Fail,
    ort_errors.InvalidArgument,
    ort_errors.InvalidGraph,
    ort_errors.NotImplemented,
    ort_errors.RuntimeException,
    RuntimeError,
)


def run(model, feeds):
    return list(qr.Interpreter(load(model), "cpu", threads=1).run(feeds).values())


def survey(cases, runner):
    """The cases that pass and the messages of those that are refused. None may be wrong."""
    passed, refused, wrong = [], [], {}
    for case in cases:
        try:
            mismatch = case.mismatch(runner(case))
        except qr.QuantrefError as error:
            refused.append((case, str(error)))
            continue
        if mismatch:
            wrong[case.name] = mismatch
        else:
            passed.append(case)
    assert not wrong
    return passed, refused


@pytest.fixture(scope="module")
def outcome():
    return survey(node_cases(), lambda case: run(case.model, case.feeds))


@pytest.fixture(params=[5, pytest.param(1, marks=pytest.mark.slow)], ids=["sample", "all"])
def supported(request, outcome):
    cases = [case for case in outcome[0] if case.feeds and "_expanded" not in case.name]
    return cases[:: request.param]


def test_most_pass_and_none_is_wrong(outcome):
    assert len(outcome[0]) >= 2000


def test_each_refusal_names_an_operator_or_an_input(outcome):
    for case, message in outcome[1]:
        names = {node.op_type for node in nested_nodes(case.model.graph.node)}
        names |= {f"input '{info.name}'" for info in case.model.graph.input}
        assert any(re.search(rf"\b{re.escape(name)}(?!\w)", message) for name in names), message


def test_with_stored_operands_and_symbolic_shapes(supported):
    cases = [case.with_stored_operands().with_symbolic_shape() for case in supported]
    passed, _ = survey(cases, lambda case: run(case.model, case.feeds))
    assert len(passed) >= 0.97 * len(cases)


def passes_in_onnxruntime(case):
    try:
        return not case.mismatch(session(case.model, "onnxruntime").run(None, case.feeds))
    except ORT_REFUSALS:
        return False


@pytest.mark.parametrize("symbolic", [False, True])
def test_rewritten_files_run_here_and_in_onnxruntime(supported, symbolic):
    if symbolic:
        supported = [case.with_stored_operands().with_symbolic_shape() for case in supported[1::2]]
    confirmed = []

    def run_rewritten(case):
        model = onnx.ModelProto.FromString(write(load(case.model)))
        if passes_in_onnxruntime(case):
            results = session(model, "onnxruntime").run(None, case.feeds)
            assert not case.mismatch(results), case.name
            confirmed.append(case)
        return run(model, case.feeds)

    passed, _ = survey(supported, run_rewritten)
    assert len(passed) >= 0.95 * len(supported)
    assert len(confirmed) >= 0.6 * len(supported)
