"""Random operands for testing one operator's kernels."""

import numpy as np
from hypothesis import strategies as st

import quantref as qr
from quantref.graph import Graph, make_node, variable
from quantref.ops.activation import LINEAR, RELU, RELU1, RELU6
from tests.support.kernels import assert_matches_definition, random_array

SEEDS = st.integers(0, 2**32 - 1)
CLAMPS = st.sampled_from([LINEAR, LINEAR, RELU, RELU1, RELU6])
# Around the widths of vectors, and of four vectors, on every instruction set.
LENGTHS = st.sampled_from([1, 2, 3, 4, 5, 8, 15, 16, 17, 21, 32, 33, 63, 64, 65, 100, 129, 257])
PRESETS = ["litert", "tflite-micro", "xnnpack", "onnxruntime", "nnapi", "cmsis-nn", "mace", "tvm"]
SPECIAL_FLOATS = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 0.5, -1.5, 2.5, 1e-40, -3e38])


def shapes(min_rank=1, max_rank=4):
    """One or two long axes, among short ones."""
    dims = st.lists(st.integers(1, 4) | LENGTHS, min_size=min_rank, max_size=max_rank)
    return dims.filter(lambda shape: np.prod(shape) <= 20_000).map(tuple)


def random_params(rng, dtype, reach=4.0):
    """Codes that span about `reach`, with a zero point at either end two times in three."""
    info = np.iinfo(dtype)
    zero_point = rng.choice([info.min, info.max, rng.integers(info.min, info.max)])
    factor = 1 if rng.random() < 0.2 else np.exp(rng.normal())
    return qr.QuantParams(reach / 2**info.bits * factor, zero_point, dtype)


def random_input(rng, name, shape, dtype, *, quantized=False, special=False):
    """A variable, and an array to feed it."""
    quant = random_params(rng, dtype) if quantized else None
    array = rng.random(shape) < 0.5 if dtype == "bool" else random_array(rng, shape, dtype)
    if special and "float" in dtype:
        with np.errstate(over="ignore"):
            specials = rng.choice(SPECIAL_FLOATS, shape).astype(dtype)
        array = np.where(rng.random(shape) < 0.1, specials, array)
    return variable(name, shape, dtype, quant), np.asarray(array)


def check_operator(op, operands, arithmetic=None, quant=None, **options):
    """Operands are constants, or the pairs that `random_input` makes."""
    values = [each[0] if isinstance(each, tuple) else each for each in operands]
    node = make_node(op, values, names=["y"], quants=[quant])
    check_outputs(node.outputs, operands, arithmetic, **options)


def check_outputs(outputs, operands, arithmetic=None, **options):
    fed = dict(each for each in operands if isinstance(each, tuple))
    feeds = {value.name: array for value, array in fed.items()}
    assert_matches_definition(Graph(list(fed), outputs), feeds, arithmetic, **options)
