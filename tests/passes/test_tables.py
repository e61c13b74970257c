"""Chains of elementwise operators become one table, with the bytes of the real runtimes."""

import numpy as np
import pytest

import quantref as qr
from quantref import QuantParams, ops
from tests.support.ort_models import PRESETS, Builder, assert_same_bytes, random_params
from tests.support.runtimes import open_runtime

CODES = np.arange(-128, 128, dtype=np.int8)


def operators(interpreter):
    return [step.node.op.name for step in interpreter.steps()]


def shifted_silu(seed, addend=(9,)):
    scales = np.random.default_rng(seed).uniform(0.02, 0.08, 4)
    x_quant, silu_quant, addend_quant, y_quant = (QuantParams(scale, -20) for scale in scales)
    x = ops.variable("x", CODES.shape, "int8", quant=x_quant)
    gate = ops.sigmoid(x, quant=QuantParams(1 / 256, -128), name="gate")
    silu = ops.multiply(x, gate, quant=silu_quant, name="silu")
    y = ops.add(silu, ops.constant(np.int8(addend), addend_quant), quant=y_quant, name="y")
    return qr.Graph([x], [y])


@pytest.mark.parametrize("preset", ["litert", "tflite-micro", "xnnpack"])
@pytest.mark.parametrize("seed", range(3))
def test_a_chain_is_one_table(preset, seed):
    graph = shifted_silu(seed)
    interpreter = qr.Interpreter(graph, arithmetic=preset)
    expected = open_runtime(preset, graph).run(CODES)["y"]
    assert operators(interpreter) == ["Lookup"]
    assert not interpreter.unverified()
    np.testing.assert_array_equal(interpreter.run(CODES)["y"], expected)
    np.testing.assert_array_equal(interpreter.trace(CODES)["y"], expected)


def test_a_chain_ends_at_an_operand_that_varies():
    assert operators(qr.Interpreter(shifted_silu(0, addend=CODES))) == ["Lookup", "Add"]


def test_one_unverified_link_makes_the_table_unverified():
    arithmetic = qr.PRESETS["litert"].derive("npu", "Multiply", rounding="floor")
    [node] = qr.Interpreter(shifted_silu(0), arithmetic=arithmetic).unverified()
    assert node.op.name == "Lookup"


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("gate", ["Sigmoid", "HardSigmoid"])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_gate_between_pairs_is_one_table(preset, gate, dtype):
    for seed in range(4):
        rng, builder = np.random.default_rng(seed), Builder()
        x = builder.paired_input(CODES.view(dtype), random_params(rng, dtype))
        gated = builder.pair(builder.node(gate, x), random_params(rng, dtype, 0.004))
        y = builder.pair(builder.node("Mul", x, gated), random_params(rng, dtype))
        interpreter = assert_same_bytes(builder, y, preset)
        assert operators(interpreter) == ["Quantize", "Lookup", "Dequantize"]
