"""The LSTM against LiteRT and TFLite Micro, over runs that carry its state."""

import numpy as np
import pytest

import quantref as qr
from quantref import QuantParams
from quantref.formats.tflite import read, write
from quantref.graph import constant
from tests.support.backends import each_backend
from tests.support.kernels import assert_matches_definition
from tests.support.runtimes import LiteRT, open_runtime, random_inputs
from tests.support.tflite_files import Fed, OneOperation, assert_same_tensors

NAME = "UNIDIRECTIONAL_SEQUENCE_LSTM"
TANH, RELU6 = 4, 3


def sizes(rng, time_major):
    batch, time, features, units = rng.integers([1, 1, 1, 2], [4, 12, 40, 40]).tolist()
    return (time, batch, features) if time_major else (batch, time, features), batch, units


def float_lstm(seed, features=(), **options):
    rng = np.random.default_rng(seed)
    shape, batch, units = sizes(rng, options.get("TimeMajor"))
    width = units + 3 if "projection" in features else units

    def weights(*dims, needs=None, compact=True):
        if needs and needs not in features:
            return None
        real = rng.normal(0, 0.3, dims).astype(np.float32)
        if "hybrid" not in features or not compact:
            return real
        quant = QuantParams.from_range(real.min(), real.max(), symmetric=True)
        return constant(qr.quantize(real, quant), quant)

    groups = [
        [weights(units, shape[2]) for _ in range(4)],
        [weights(units, width) for _ in range(4)],
        [weights(units, needs="peephole") for _ in range(3)],
        [weights(units, compact=False) for _ in range(4)],
        [weights(units, needs="norm", compact=False) for _ in range(4)],
    ]
    if "coupled" in features:
        groups = [[None, *group[1:]] for group in groups]
    w, r, peepholes, biases, gains = groups
    projection = [
        weights(width, units, needs="projection"),
        weights(width, needs="bias", compact=False),
    ]
    states = [Fed(np.zeros((batch, n), np.float32), is_state=True) for n in (width, units)]
    x = Fed(np.zeros(shape, np.float32))
    operands = [x, *w, *r, *peepholes, *biases, *projection, *states, *gains]
    options = {"FusedActivationFunction": TANH} | options
    return OneOperation(NAME, operands, options).file([(*shape[:2], width)])


def integer_lstm(seed, dtype="int8", coupled=False, own_hidden=False):
    rng = np.random.default_rng(seed)
    options = {"TimeMajor": bool(seed % 2), "CellClip": float(rng.choice([0, 0.7, 10]))}
    shape, batch, units = sizes(rng, options["TimeMajor"])

    def activations(reach):
        low, high = reach * rng.uniform(0.5, 1, 2)
        return QuantParams.from_range(-low, high, dtype, symmetric=dtype == "int16")

    x, hidden = activations(4), activations(1.3)
    cell = QuantParams(2.0 ** (seed % 7 - 15), 0, "int16")

    def weights(depth):
        # Some gates saturate their 16-bit sums.
        scale = 2 ** rng.uniform(-10, -4)
        return constant(rng.integers(-127, 128, (units, depth), np.int8), QuantParams(scale))

    def bias(w):
        quant = QuantParams(x.scale * w.type.quant.scale, 0, {"int8": "i4", "int16": "i8"}[dtype])
        return constant(qr.quantize(rng.normal(0, 1, units), quant), quant)

    w, r = ([weights(depth) for _ in range(4)] for depth in (shape[2], units))
    biases = list(map(bias, w))
    if coupled:
        w[0] = r[0] = biases[0] = None
    states = [Fed(np.zeros((batch, units), q.dtype), q, is_state=True) for q in (hidden, cell)]
    operands = [Fed(np.zeros(shape, dtype), x), *w, *r, *[None] * 3, *biases, None, None, *states]
    intermediates = (*["float32"] * 4, activations(1.3) if own_hidden else hidden)
    options["FusedActivationFunction"] = TANH
    operation = OneOperation(NAME, operands + [None] * 4, options, (hidden,), intermediates)
    return operation.file([(*shape[:2], units)])


def assert_follows(file, preset, backend, tolerance=0.0):
    """Two runs, a reset and a third run, in the runtime, here, and in the rewritten file."""
    graph = read(file)
    runtime = open_runtime(preset, file)
    others = qr.Interpreter(graph, backend, preset), open_runtime(preset, write(graph))
    for turn in range(3):
        if turn == 2:
            for each in (runtime, *others):
                each.reset()
        feeds = random_inputs(graph, turn)
        expected = runtime.run(feeds)
        for other in others:
            assert_same_tensors(other.run(feeds), expected, tolerance)
    return others[0]


@each_backend
@pytest.mark.parametrize(
    ("features", "options"),
    [
        ("", {}),
        ("", {"TimeMajor": True, "CellClip": 0.4}),
        ("", {"FusedActivationFunction": RELU6}),
        ("coupled", {}),
        ("peephole", {}),
        ("norm", {}),
        ("projection", {"ProjClip": 0.2}),
        ("peephole norm projection bias", {"TimeMajor": True}),
        ("coupled peephole norm projection bias", {}),
        ("hybrid", {}),
        ("hybrid", {"AsymmetricQuantizeInputs": True}),
        ("hybrid coupled peephole projection bias", {}),
    ],
    ids=str,
)
def test_float_lstm_follows_litert(features, options, backend):
    assert_follows(float_lstm(len(features), features.split(), **options), "litert", backend, 1e-4)


@each_backend
@pytest.mark.parametrize("seed", range(14))
@pytest.mark.parametrize(
    ("preset", "dtype"),
    [("litert", "int8"), ("xnnpack", "int8"), ("tflite-micro", "int8"), ("tflite-micro", "int16")],
)
def test_integer_lstm_has_the_runtime_s_bytes(preset, dtype, seed, backend):
    is_litert = preset != "tflite-micro"
    file = integer_lstm(seed, dtype, is_litert and seed % 3 == 0, own_hidden=seed % 4 == 0)
    assert not assert_follows(file, preset, backend).unverified()


@pytest.mark.parametrize("seed", range(4))
def test_kernels_match_the_definition(seed):
    for file, preset in [
        (float_lstm(seed, TimeMajor=bool(seed % 2), CellClip=seed / 4), "litert"),
        (float_lstm(seed, ["coupled"]), "litert"),
        (integer_lstm(seed, coupled=seed == 3), "litert"),
        (integer_lstm(seed), "tflite-micro"),
        (integer_lstm(seed, "int16"), "tflite-micro"),
    ]:
        graph = read(file)
        assert_matches_definition(graph, random_inputs(graph, seed), preset)


@each_backend
def test_state_carries_over_until_reset(backend):
    graph = read(integer_lstm(2))
    feeds = random_inputs(graph)
    interpreter = qr.Interpreter(graph, backend)
    first, second = (interpreter.run(feeds)["y0"] for _ in range(2))
    interpreter.reset()
    assert not np.array_equal(first, second)
    for outputs in interpreter.run_many([feeds, feeds]):
        np.testing.assert_array_equal(outputs["y0"], first)
    np.testing.assert_array_equal(interpreter.trace(feeds)["y0"], first)
    np.testing.assert_array_equal(interpreter.run(feeds)["y0"], second)


def test_a_hybrid_lstm_is_reported_as_unverified():
    [node] = qr.Interpreter(read(float_lstm(0, ["hybrid"]))).unverified()
    assert node.op.name == "Lstm"


def test_a_state_that_tflite_cannot_hold_is_refused():
    graph = read(float_lstm(0))
    LiteRT(graph)
    with pytest.raises(qr.QuantrefError, match="output that is an LSTM's state"):
        write(graph.replace(outputs=[graph.states[0].update]))
    variables = [state.variable for state in graph.states]
    with pytest.raises(qr.QuantrefError, match="state is not the graph's"):
        write(graph.replace(inputs=[*graph.inputs, *variables], states=()))


@pytest.mark.filterwarnings("ignore")  # noise calibrates badly, which is beside the point
def test_quantizing_leaves_an_lstm_in_float_between_integer_layers():
    graph = read(float_lstm(0))
    [sequence] = graph.outputs
    w = np.random.default_rng(0).standard_normal((5, sequence.type.shape[-1]), np.float32)
    graph = graph.replace(outputs=[qr.ops.dense(sequence, w, name="scores")])
    small = qr.quantize_model(graph, [random_inputs(graph, seed) for seed in range(8)])
    layers = {node.op.name: node.output.type.dtype for node in small.nodes}
    assert (layers["Lstm"], layers["Dense"]) == (np.float32, np.int8)
    assert_follows(write(small), "litert", "cpu", tolerance=0.01)


@pytest.mark.parametrize("seed", range(24))
def test_the_float_kernel_has_every_variant(seed):
    rng = np.random.default_rng(seed)
    names = ["coupled", "peephole", "norm", "projection", "bias", "hybrid"]
    features = [name for name in names if rng.random() < 0.5]
    if "projection" not in features and "bias" in features:
        features.remove("bias")
    options = {"TimeMajor": bool(seed % 2), "AsymmetricQuantizeInputs": seed % 3 == 0}
    options |= {"ProjClip": seed % 5 / 4, "FusedActivationFunction": TANH if seed % 4 else RELU6}
    graph = read(float_lstm(seed, features, **options))
    assert_matches_definition(graph, random_inputs(graph), "litert", tolerance=1e-4)
