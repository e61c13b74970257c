"""What the product kernels take over from their neighbours: each fires, and keeps the results."""

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.runtime.cpu import backend, instruction_sets
from tests.support.kernels import assert_matches_definition, random_array

SHAPE = (2, 7, 9)


@pytest.fixture
def builders(monkeypatch):
    """The builder of each plan that is made."""
    seen, link = [], backend.link

    def spy(builder, *arguments):
        seen.append(builder)
        return link(builder, *arguments)

    monkeypatch.setattr(backend, "link", spy)
    return seen


def float_layer(rng, form, channels):
    x = ops.variable("x", (*SHAPE, channels))
    kernel, groups = {"pointwise": (1, 1), "3x3": (3, 1), "depthwise": (3, channels)}[form]
    w = random_array(rng, (channels, kernel, kernel, channels // groups), "float32") / 8
    return x, ops.conv2d(x, w, padding="same", groups=groups)


@pytest.mark.parametrize("form", ["pointwise", "3x3", "depthwise"])
@pytest.mark.parametrize("channels", [5, 24, 72])
@pytest.mark.parametrize(
    "epilogue",
    [
        lambda y, x: ops.silu(y),
        lambda y, x: ops.hard_swish(y),
        lambda y, x: ops.gelu(y),
        lambda y, x: ops.relu(ops.add(x, y)),
        lambda y, x: ops.add(ops.silu(y), x),
    ],
)
def test_a_float_layer_takes_in_its_curve_and_residual(builders, form, channels, epilogue):
    rng = np.random.default_rng(channels)
    x, y = float_layer(rng, form, channels)
    feeds = {"x": random_array(rng, x.type.shape, "float32")}
    assert_matches_definition(qr.Graph([x], [epilogue(y, x)]), feeds)
    assert {len(builder.calls) for builder in builders} == {1}


def test_a_result_with_a_second_user_is_kept(builders):
    rng = np.random.default_rng(0)
    x, y = float_layer(rng, "pointwise", 32)
    feeds = {"x": random_array(rng, x.type.shape, "float32")}
    assert_matches_definition(qr.Graph([x], [y, ops.silu(y)]), feeds)
    assert {len(builder.calls) for builder in builders} == {2}


@pytest.mark.parametrize("activation", [None, "relu6"])
@pytest.mark.parametrize("zero_point", [-128, 5, 127])
def test_codes_between_products_change_their_sign_bit(builders, activation, zero_point):
    rng = np.random.default_rng(zero_point + 128)
    dtype = "uint8" if "neon" in instruction_sets() else "int8"
    quant = qr.QuantParams(0.1, zero_point + 128 * (dtype == "uint8"), dtype)
    x = y = ops.variable("x", (*SHAPE, 40), dtype, quant=quant)
    for kernel, groups in ((1, 1), (3, 40), (3, 1)):
        codes = random_array(rng, (40, kernel, kernel, 40 // groups), "int8")
        w = ops.constant(codes, qr.QuantParams(0.002))
        y = ops.conv2d(y, w, padding="same", groups=groups, activation=activation, quant=quant)
    assert_matches_definition(qr.Graph([x], [y]), {"x": random_array(rng, x.type.shape, dtype)})
    assert len(builders[0].recoded) == 2
