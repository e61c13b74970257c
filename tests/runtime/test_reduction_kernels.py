"""Pooling, reductions, softmax and normalization, against their definitions."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref.graph import Graph, apply, constant, make_node, variable
from quantref.ops import normalization, reductions
from quantref.ops.bitserial import BitserialDense, pack_bit_planes
from quantref.ops.pooling import AveragePool2D, L2Pool2D, MaxPool2D
from quantref.ops.products import Conv2D, Dense
from quantref.ops.statistics import Summarize
from quantref.ops.window import Window
from quantref.runtime.cpu import instruction_sets
from tests.support.operands import (
    CLAMPS,
    LENGTHS,
    PRESETS,
    SEEDS,
    check_operator,
    check_outputs,
    random_input,
    random_params,
    shapes,
)

CODES = st.sampled_from(["int8", "uint8", "int16"])
PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))
MARGINS = st.tuples(st.integers(0, 1), st.integers(0, 2))


@st.composite
def windows(draw):
    """A window, and an image that it fits."""
    size = draw(st.tuples(st.integers(1, 9), st.integers(1, 9)))
    padding = draw(st.sampled_from(["valid", "same"]) | st.tuples(MARGINS, MARGINS))
    dilations = draw(st.just((1, 1)) | PAIRS)
    window = Window(
        draw(PAIRS | st.just(size)), draw(PAIRS), dilations, padding, draw(st.booleans())
    )
    shape = (draw(st.integers(1, 2)), *size, draw(LENGTHS))
    try:
        MaxPool2D(window).infer(qr.TensorType(shape))
    except qr.QuantrefError:
        assume(False)
    return window, shape


@st.composite
def reduced_axes(draw):
    shape = draw(shapes() | st.sampled_from([(1, 30, 32, 3), (2, 301, 40), (1031,), (1, 512, 2)]))
    return shape, tuple(draw(st.sets(st.integers(0, len(shape) - 1))))


@st.composite
def along_axis(draw):
    shape = draw(shapes(1, 3))
    return shape, draw(st.just(-1) | st.integers(0, len(shape) - 1))


@settings(max_examples=50)
@given(windows(), st.sampled_from(["float32", "float32", "float16"]), CLAMPS, st.booleans(), SEEDS)
def test_pooling_floats_is_exact(case, dtype, clamp, counts_padding, seed):
    window, shape = case
    x = random_input(np.random.default_rng(seed), "x", shape, dtype, special=seed % 2)
    ops = MaxPool2D(window, clamp), AveragePool2D(window, counts_padding, clamp), L2Pool2D(window)
    check_outputs([apply(op, x[0]) for op in ops], [x], tolerance=0)


@settings(max_examples=70)
@given(windows(), CODES, CLAMPS, st.sampled_from(PRESETS), SEEDS)
def test_pooling_codes(case, dtype, clamp, preset, seed):
    window, shape = case
    x = random_input(np.random.default_rng(seed), "x", shape, dtype, quantized=True)
    ops = MaxPool2D(window, clamp), AveragePool2D(window, activation=clamp)
    check_outputs([apply(op, x[0], quant=x[0].type.quant) for op in ops], [x], preset)


@settings(max_examples=60)
@given(reduced_axes(), st.sampled_from(["float32", "float32", "bfloat16"]), st.booleans(), SEEDS)
def test_reducing_floats(case, dtype, keep_dims, seed):
    shape, axes = case
    rng = np.random.default_rng(seed)
    x = random_input(rng, "x", shape, dtype)
    sums = [apply(op(axes, keep_dims), x[0]) for op in (reductions.Sum, reductions.Mean)]
    check_outputs(sums, [x], tolerance=1e-5 if dtype == "float32" else 2**-7)
    x[1].flat[:: 1 + seed % 500] = [np.nan, np.inf, -np.inf][seed % 3]
    extremes = [apply(op(axes), x[0]) for op in (reductions.ReduceMax, reductions.ReduceMin)]
    check_outputs(extremes, [x], tolerance=0)


@settings(max_examples=40)
@given(
    reduced_axes(), st.sampled_from(["int8", "uint8", "int16", "uint16", "int32", "bool"]), SEEDS
)
def test_reducing_plain_integers(case, dtype, seed):
    shape, axes = case
    x = random_input(np.random.default_rng(seed), "x", shape, dtype)
    ops = [reductions.ReduceMax, reductions.ReduceMin]
    ops += {"int32": [reductions.Sum], "bool": [reductions.ReduceAll, reductions.ReduceAny]}.get(
        dtype, []
    )
    check_outputs([apply(op(axes), x[0]) for op in ops], [x])


@settings(max_examples=70)
@given(reduced_axes(), CODES, st.sampled_from(PRESETS), SEEDS)
def test_reducing_codes(case, dtype, preset, seed):
    shape, axes = case
    rng = np.random.default_rng(seed)
    x = random_input(rng, "x", shape, dtype, quantized=True)
    ops = reductions.Mean, reductions.Sum, reductions.ReduceMax, reductions.ReduceMin
    quants = random_params(rng, dtype), random_params(rng, dtype, 400), *[x[0].type.quant] * 2
    outputs = [apply(op(axes), x[0], quant=quant) for op, quant in zip(ops, quants, strict=True)]
    check_outputs(outputs, [x], preset, native=preset == "litert")


@settings(max_examples=100)
@given(
    along_axis(),
    st.sampled_from(["float32", "uint8", "int8", "int16", "int32", "float16"]),
    st.sampled_from(["int32", "int64"]),
    st.booleans(),
    SEEDS,
)
def test_index_of_extreme(case, dtype, index_dtype, last, seed):
    shape, axis = case
    rng = np.random.default_rng(seed)
    x, array = random_input(rng, "x", shape, dtype, quantized=dtype == "uint8", special=seed % 2)
    if seed % 3 == 0:
        array = rng.choice(array.ravel()[:3], shape)  # many ties
    ops = reductions.ArgMax, reductions.ArgMin
    check_outputs([apply(op(axis, dtype=index_dtype, last=last), x) for op in ops], [(x, array)])


@settings(max_examples=50)
@given(along_axis(), st.sampled_from([1.0, 0.3]), st.sampled_from([1, 50]), SEEDS)
def test_softmax_of_floats(case, beta, spread, seed):
    shape, axis = case
    x, array = random_input(np.random.default_rng(seed), "x", shape, "float32")
    array *= spread
    array.flat[seed % 50 :: 37] = [-np.inf, -np.inf, np.inf, np.nan][seed % 4]
    ops = normalization.Softmax, normalization.LogSoftmax
    check_outputs([apply(op(axis, beta), x) for op in ops], [(x, array)], tolerance=1e-6)


@settings(max_examples=90)
@given(
    along_axis() | st.just(((2, 3000), -1)),
    st.sampled_from([("int8", "int8"), ("uint8", "uint8"), ("int8", "int16")]),
    st.sampled_from(["litert", "xnnpack", "onnxruntime"]),
    st.sampled_from([0.01, 4, 60]),
    SEEDS,
)
def test_softmax_of_bytes(case, dtypes, preset, reach, seed):
    (shape, axis), (source, target) = case, dtypes
    assume(preset != "onnxruntime" or source == target)
    rng = np.random.default_rng(seed)
    x = variable("x", shape, quant=random_params(rng, source, reach))
    info = np.iinfo(target)
    quant = qr.QuantParams(2.0**-info.bits, info.min, target)
    array = random_input(rng, "x", shape, source)[1]
    check_operator(
        normalization.Softmax(axis),
        [(x, array)],
        preset,
        quant,
    )


@settings(max_examples=60)
@given(reduced_axes(), st.booleans(), st.integers(0, 2), st.data(), SEEDS)
def test_layer_norm(case, center, parameters, data, seed):
    shape, axes = case
    rng = np.random.default_rng(seed)
    last = tuple(range(-data.draw(st.integers(1, len(shape))), 0))
    affine_shape = data.draw(st.sampled_from([shape[-1:], shape[last[0] :], shape, ()]))
    affine = [random_input(rng, f"p{i}", affine_shape, "float32") for i in range(parameters)]
    x = random_input(rng, "x", shape, "float32")
    check_operator(normalization.LayerNorm(axes, center=center), [x, *affine], tolerance=0)
    codes = random_input(rng, "x", shape, "uint8", quantized=True)
    op = normalization.LayerNorm(last, center=center)
    check_operator(op, [codes, *affine], "onnxruntime", random_params(rng, "uint8"))


@settings(max_examples=25)
@given(along_axis(), st.integers(1, 6), st.sampled_from([0.5, 0.75]), SEEDS)
def test_other_normalizations(case, size, beta, seed):
    shape, axis = case
    x = random_input(np.random.default_rng(seed), "x", shape, "float32")
    ops = normalization.L2Normalize(axis), normalization.LocalResponseNorm(size, 2, 0.3, beta, axis)
    check_outputs([apply(op, x[0]) for op in ops], [x])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_products_of_narrow_floats(dtype, tolerance):
    rng = np.random.default_rng(0)
    x = random_input(rng, "x", (1, 6, 7, 5), dtype)
    for op, shape in ((Conv2D(), (9, 3, 3, 5)), (Dense(), (9, 5))):
        weights = [constant(random_input(rng, "", each, dtype)[1]) for each in (shape, (9,))]
        check_operator(op, [x, *weights], tolerance=tolerance)


@pytest.mark.parametrize("isa", instruction_sets())
@settings(max_examples=25)
@given(shapes(), st.booleans(), st.booleans(), SEEDS)
def test_summary(isa, shape, by_channel, histogram, seed):
    rng = np.random.default_rng(seed)
    x, array = random_input(rng, "x", shape, "float32", special=seed % 2)
    op = Summarize(shape[-1] if by_channel else 1, histogram)
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setenv("QUANTREF_ISA", isa)
        interpreter = qr.Interpreter(Graph([x], make_node(op, [x]).outputs))
        wanted_moments, wanted_counts = op.compute(array)
    moments, counts = interpreter.run(array).values()
    assert not interpreter.fallbacks(array)
    np.testing.assert_array_equal(counts, wanted_counts)
    np.testing.assert_array_equal(moments[:2], wanted_moments[:2])
    np.testing.assert_allclose(moments[2], wanted_moments[2], 1e-5, 1e-37)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0)])
def test_empty_tensors(shape):
    x = random_input(np.random.default_rng(0), "x", shape, "float32")
    ops = reductions.Sum((1,)), reductions.ReduceMax((0,)), normalization.Softmax()
    check_outputs([apply(op, x[0]) for op in ops], [x])


@settings(max_examples=90)
@given(
    along_axis() | st.just(((2, 3000), -1)),
    st.sampled_from(["int8", "uint8"]),
    st.sampled_from(["litert", "xnnpack"]),
    st.sampled_from([0.01, 4, 60]),
    SEEDS,
)
def test_other_rows_of_codes(case, dtype, preset, reach, seed):
    shape, axis = case
    rng = np.random.default_rng(seed)
    x, wide = (
        variable(name, shape, quant=random_params(rng, name, reach)) for name in (dtype, "int16")
    )
    arrays = [random_input(rng, "", shape, name)[1] for name in (dtype, "int16")]
    if seed % 3 == 0:
        arrays[0][rng.random(shape) < 0.95] = x.type.quant.zero_point  # the shortest vectors
    high = np.iinfo(dtype).max
    outputs = [
        apply(normalization.LogSoftmax(axis), x, quant=qr.QuantParams(1 / 16, high, dtype)),
        apply(normalization.L2Normalize(axis), x, quant=qr.QuantParams(1 / 128, high - 127, dtype)),
        apply(normalization.Softmax(axis), wide, quant=qr.QuantParams(2**-15, 0, "int16")),
    ]
    check_outputs(outputs, list(zip((x, wide), arrays, strict=True)), preset)


@settings(max_examples=50)
@given(along_axis(), st.sampled_from(["float32", "uint8", "int16", "int32"]), st.data(), SEEDS)
def test_top_k(case, dtype, data, seed):
    shape, axis = case
    rng = np.random.default_rng(seed)
    x, array = random_input(rng, "x", shape, dtype, special=True)
    if seed % 3 == 0:
        array = rng.choice(array.ravel()[:3], shape)
    k, largest = data.draw(st.integers(1, shape[axis])), data.draw(st.booleans())
    op = reductions.TopK(k, axis, largest, data.draw(st.sampled_from(["int32", "int64"])))
    check_operator(op, [(x, array)], tolerance=0)


@settings(max_examples=30)
@given(along_axis(), st.sampled_from(["float32", "int32", "int64"]), st.booleans(), st.booleans())
def test_running_sums(case, dtype, exclusive, reverse):
    x = random_input(np.random.default_rng(0), "x", case[0], dtype)
    check_operator(reductions.CumSum(case[1], exclusive, reverse), [x], tolerance=0)


@settings(max_examples=20)
@given(
    st.integers(1, 8), st.integers(1, 8), st.sampled_from(["uint8", "uint32", "uint64"]), st.data()
)
def test_bitserial_dense(data_bits, weight_bits, word, data):
    rng = np.random.default_rng(0)
    x = random_input(rng, "x", (5, 128), data.draw(st.sampled_from(["uint8", "int16"])))
    w = random_input(rng, "w", (19, 128), "int8")[1]
    if data.draw(st.booleans()):
        w = pack_bit_planes(w, weight_bits, word)
    weights = constant(w) if data.draw(st.booleans()) else (variable("w", w.shape, w.dtype), w)
    op = BitserialDense(None, data_bits, weight_bits, word, unipolar=data.draw(st.booleans()))
    check_operator(op, [x, weights])
