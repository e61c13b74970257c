"""Presets that users derive for their own hardware."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import quantref as qr
from quantref.ops.products import Dense
from quantref.ops.step import rule_for
from tests.support.kernels import assert_matches_definition
from tests.support.quantized_nodes import Case, Draw, draw_case
from tests.support.roundings import ROUNDINGS, times

MICRO = qr.PRESETS["tflite-micro"]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize(("width", "saturate"), [(32, False), (16, False), (16, True)])
@pytest.mark.parametrize("bits", [32, 8])
def test_a_dense_layer_computes_as_the_fields_say(rounding, width, saturate, bits):
    draw, unit = Draw(0), qr.QuantParams(1)
    x, w = draw.codes((9, 40), "int8"), draw.codes((7, 40), "int8")
    case = Case(Dense(), [(x, unit), (w, unit)], qr.QuantParams(700, 3))
    sums, half = x.astype(int) @ w.T, 2 ** (width - 1)
    assert np.abs(sums).max() > 2**15
    held = np.clip(sums, -half, half - 1) if saturate else (sums + half) % (2 * half) - half
    steps = np.vectorize(times)(held, 1 / 700, rounding, bits)

    changes = {"multiplier_bits": bits, "accumulator_bits": width, "saturate": saturate}
    npu = MICRO.derive("npu", "Dense", rounding=rounding, **changes)
    result = qr.Interpreter(case.graph, arithmetic=npu).run(x)["y"]
    np.testing.assert_array_equal(result, np.clip(steps + 3, -128, 127))


@pytest.mark.parametrize(
    "key",
    [
        *(f"{name}:int8,int8,int32,int8" for name in ("Conv2D", "DepthwiseConv2D", "Dense")),
        "ConvTranspose2D:int8,int8,int32,int8",
        "Conv2D:int16,int8,int64,int16",
        "MatMul:int8,int8,int8",
        *("Add:int8,int8", "Multiply:int8,int8", "Add:int16,int16"),
        *("Mean:int8", "AveragePool2D:int8", "Quantize:int8,int8", "LeakyRelu:int8,int8"),
    ],
)
def test_derived_rules_stay_on_the_kernels(key):
    draw = Draw(list(key.encode()))
    for seed, rounding in enumerate(qr.Rounding):
        npu = MICRO.derive(
            "npu",
            rounding=rounding,
            multiplier_bits=draw.pick(32, 24, 16, 8, 3),
            accumulator_bits=draw.pick(None, 48, 32, 20, 16, 12),
            saturate=draw.pick(False, True),
        )
        case = draw_case(key, seed, dyadic=seed % 2)
        # Only these have no kernel, and only for the roundings in floats.
        is_native = rounding in ROUNDINGS or key not in ("Add:int16,int16", "Mean:int8")
        assert_matches_definition(case.graph, case.inputs, npu, native=is_native)


def node(name):
    return draw_case(f"{name}:int8,int8,int32,int8", 0).node


def test_only_the_chosen_operator_and_its_forms_change():
    npu = MICRO.derive("npu", "Conv2D", rounding="single")
    for name in ("Conv2D", "DepthwiseConv2D"):
        assert rule_for(node(name), npu) == qr.Rule("product", "single")
    assert rule_for(node("Dense"), npu) == rule_for(node("Dense"), MICRO)
    assert rule_for(node("Conv2D"), MICRO) == qr.Rule("product", verified=True)


def test_a_form_can_change_apart_from_its_operator():
    base = qr.PRESETS["onnxruntime"]
    npu = base.derive("npu", "DepthwiseConv2D", accumulator_bits=24)
    before = rule_for(node("DepthwiseConv2D"), base)
    after = replace(before, accumulator_bits=24, verified=False)
    assert rule_for(node("DepthwiseConv2D"), npu) == after
    assert rule_for(node("Conv2D"), npu) == before


def test_changed_rules_are_reported_as_unverified():
    graph = draw_case("Dense:int8,int8,int32,int8", 0).graph
    counts = [
        len(qr.Interpreter(graph, arithmetic=MICRO.derive("npu", rounding=rounding)).unverified())
        for rounding in ("double", "floor")
    ]
    assert counts == [0, 1]


def test_a_derived_preset_reaches_other_processes():
    npu = MICRO.derive("npu", ["Dense", "Add"], multiplier_bits=16)
    assert str(pickle.loads(pickle.dumps(npu))) == str(npu)
    assert "multiplier_bits=16" in str(npu)


@pytest.mark.parametrize(
    ("operators", "changes", "message"),
    [
        ("Conv", {"rounding": "single"}, "no rule for 'Conv'.*Conv2D"),
        (None, {"rounding": "nearest"}, "double-up"),
        (None, {"multiplier_bits": 33}, "2 to 32"),
        (None, {"accumulator_bits": 1}, "2 to 64"),
        (None, {"saturate": "yes"}, "True or False"),
        (None, {"width": 8}, "multiplier_bits"),
        (None, {"verified": True}, "'verified' is none of"),
    ],
)
def test_bad_changes_name_their_cause(operators, changes, message):
    with pytest.raises(qr.QuantrefError, match=message):
        MICRO.derive("npu", operators, **changes)


@pytest.mark.parametrize(
    ("formula", "message"),
    [("guess", "none of.*product"), ("pool", "other"), ("fused-add", "other")],
)
def test_a_wrong_formula_names_the_node(formula, message):
    case = draw_case("Dense:int8,int8,int32,int8", 0)
    with pytest.raises(qr.QuantrefError, match=f"Dense.*{message}"):
        case.evaluate(MICRO.derive("npu", "Dense", formula=formula))


def test_a_formula_for_a_misspelt_operator_is_refused():
    graph = draw_case("Dense:int8,int8,int32,int8", 0).graph
    qr.Interpreter(graph, arithmetic=MICRO.derive("npu", "DepthwiseConv2D", formula="product"))
    with pytest.raises(qr.QuantrefError, match=r"rules for \['dense'\]"):
        qr.Interpreter(graph, arithmetic=MICRO.derive("npu", "dense", formula="product"))
