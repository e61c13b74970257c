"""The kernels that move and interpolate data, against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref.graph import Graph, apply, constant, variable
from quantref.ops.blocks import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth
from quantref.ops.indexing import Gather, GatherElements, GatherND, Slice
from quantref.ops.movement import BroadcastTo, Concatenate, Split, Tile, Transpose
from quantref.ops.padding import Pad
from quantref.ops.reductions import ArgMax
from quantref.ops.resize import Resize2D
from tests.support.operands import (
    LENGTHS,
    SEEDS,
    check_operator,
    check_outputs,
    random_input,
    random_params,
    shapes,
)

DTYPES = st.sampled_from(["uint8", "float32", "int16", "int64"])
SMALL = st.integers(1, 3)
SIZES = st.tuples(st.integers(1, 12), st.integers(1, 20))
COORDINATES = st.sampled_from(["half_pixel", "asymmetric", "align_corners"])


def check_move(op, shape, dtype, *others):
    x = random_input(np.random.default_rng(0), "x", shape, dtype)
    check_operator(op, [x, *others], tolerance=0)


@settings(max_examples=80)
@given(shapes(2, 5), DTYPES, st.data())
def test_transpose(shape, dtype, data):
    check_move(Transpose(tuple(data.draw(st.permutations(range(len(shape)))))), shape, dtype)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("channels", [2, 3, 4, 5, 19, 70])
def test_between_channels_first_and_last(dtype, channels):
    check_move(Transpose((0, 2, 3, 1)), (2, channels, 11, 13), dtype)
    check_move(Transpose((0, 3, 1, 2)), (2, 11, 13, channels), dtype)
    check_move(BroadcastTo((143, channels)), (143, 1), dtype)


@settings(max_examples=50)
@given(shapes(), DTYPES, st.data())
def test_slice(shape, dtype, data):
    parts = [data.draw(st.just(slice(None)) | st.slices(length)) for length in shape]
    starts, stops, steps = zip(
        *((part.start, part.stop, part.step or 1) for part in parts), strict=True
    )
    check_move(Slice(starts, stops, steps), shape, dtype)


@pytest.mark.parametrize("keeps_whole", [False, True])
def test_slices_read_through_a_transpose(keeps_whole):
    x, array = random_input(np.random.default_rng(0), "x", (19, 3, 2, 40), "uint8")
    whole = apply(Transpose((1, 2, 0, 3)), x)
    outputs = [apply(Slice((i, 1), (i + 1, None), (1, 2), (0, 2)), whole) for i in range(3)]
    outputs += [whole] * keeps_whole
    check_outputs(outputs, [(x, array)])
    assert len(qr.Interpreter(Graph([x], outputs)).profile(array, 1)) == (4 if keeps_whole else 1)


@settings(max_examples=30)
@given(shapes(1, 3), DTYPES, st.data())
def test_tile_and_broadcast(shape, dtype, data):
    check_move(Tile(tuple(data.draw(SMALL) for _ in shape)), shape, dtype)
    narrow = tuple(data.draw(st.sampled_from([1, length])) for length in shape)
    check_move(BroadcastTo((2, *shape)), narrow, dtype)


@settings(max_examples=60)
@given(
    shapes(),
    DTYPES,
    st.sampled_from(["constant"] * 3 + ["reflect", "symmetric", "edge", "wrap"]),
    st.data(),
)
def test_pad(shape, dtype, mode, data):
    amounts = [st.integers(-1 if length > 2 else 0, 3) for length in shape]
    pads = tuple((data.draw(each), data.draw(each)) for each in amounts)
    fill = [constant(np.array(7, dtype))] if mode == "constant" and data.draw(st.booleans()) else []
    check_move(Pad(pads, mode), shape, dtype, *fill)


@settings(max_examples=30)
@given(
    shapes(1, 3),
    DTYPES,
    st.lists(st.integers(0, 5) | st.just(33), min_size=1, max_size=25),
    st.data(),
)
def test_concatenate_and_split(shape, dtype, lengths, data):
    rng = np.random.default_rng(0)
    shape = tuple(min(length, 17) for length in shape)
    axis = data.draw(st.integers(0, len(shape) - 1))

    def resized(length):
        return (*shape[:axis], length, *shape[axis + 1 :])

    parts = [random_input(rng, f"x{i}", resized(n), dtype) for i, n in enumerate(lengths)]
    check_operator(Concatenate(axis), parts, tolerance=0)
    check_move(Split(tuple(lengths), axis), resized(sum(lengths)), dtype)


@pytest.mark.parametrize("preset", ["litert", "onnxruntime"])
def test_concatenate_with_unequal_scales(preset):
    rng = np.random.default_rng(0)
    parts = [random_input(rng, f"x{n}", (5, n), "uint8", quantized=True) for n in (3, 70, 16)]
    check_operator(Concatenate(1), parts, preset, random_params(rng, "uint8"))


@settings(max_examples=15)
@given(SMALL, SMALL, SMALL, LENGTHS, DTYPES)
def test_blocks(block, height, width, depth, dtype):
    for order in ("dcr", "crd"):
        check_move(DepthToSpace(block, order), (2, height, width, depth * block**2), dtype)
    check_move(SpaceToDepth(block), (2, height * block, width * block, depth), dtype)
    edges = ((1, block - 1), (0, 0))
    check_move(SpaceToBatch((block, 2), edges), (2, height * block, width * 2, depth), dtype)
    check_move(BatchToSpace((block, 2), edges), (4 * block, height + 1, width, depth), dtype)


@settings(max_examples=40)
@given(
    shapes(), DTYPES, st.sampled_from(["int32", "int64"]), st.lists(SMALL, max_size=2), st.data()
)
def test_gather(shape, dtype, index_dtype, extra, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    batch_dims = data.draw(st.integers(0, axis))
    index_shape = (*shape[:batch_dims], *extra)
    indices = np.random.default_rng(0).integers(-shape[axis], shape[axis], index_shape, index_dtype)
    check_move(
        Gather(axis, batch_dims), shape, dtype, (variable("i", index_shape, index_dtype), indices)
    )


@settings(max_examples=40)
@given(shapes(), DTYPES, st.sampled_from(["int32", "int64"]), LENGTHS, st.data())
def test_gather_by_coordinates(shape, dtype, index_dtype, count, data):
    rng = np.random.default_rng(0)
    axis = data.draw(st.integers(0, len(shape) - 1))
    lengths = np.array(shape[axis : axis + data.draw(st.integers(1, len(shape) - axis))])
    cases = {
        GatherND(axis): (lengths, (*shape[:axis], min(count, 65), len(lengths))),
        GatherElements(axis): (lengths[0], (*shape[:axis], min(count, 5), *shape[axis + 1 :])),
    }
    for op, (limit, index_shape) in cases.items():
        indices = rng.integers(-limit, limit, index_shape, index_dtype)
        check_move(op, shape, dtype, (variable("i", index_shape, index_dtype), indices))


@pytest.mark.parametrize("op", [Gather(), GatherElements(), GatherND()], ids=repr)
@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_gather_refuses_an_index_out_of_range(op, index):
    indices = variable("i", (2, 1), "int64")
    graph = Graph([indices], [apply(op, constant(np.ones((5, 1))), indices, name="picked")])
    with pytest.raises(qr.QuantrefError, match=r"picked.*out of range"):
        qr.Interpreter(graph).run(np.array([[0], [index]]))


@settings(max_examples=40)
@given(
    SIZES,
    SIZES,
    LENGTHS,
    COORDINATES,
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.booleans(),
)
def test_resize_floats(before, after, channels, coordinates, method, antialias):
    op = Resize2D(after, method, coordinates, antialias=antialias)
    x = random_input(np.random.default_rng(0), "x", (2, *before, channels), "float32")
    check_operator(op, [x], tolerance=1e-6)


@settings(max_examples=100)
@given(
    SIZES,
    st.data(),
    LENGTHS,
    COORDINATES,
    st.sampled_from(["uint8", "int8", "int16"]),
    st.sampled_from(["litert", "xnnpack", "onnxruntime"]),
    SEEDS,
)
def test_resize_codes(before, data, channels, coordinates, dtype, preset, seed):
    aligned = coordinates == "align_corners"
    # Steps of a power of two take a shorter way.
    powers = st.sampled_from([2, 4, 16]).map(
        lambda n: tuple((length - aligned) * n + aligned for length in before)
    )
    after = data.draw(SIZES | powers)
    channels = min(channels, 1 + 30_000 // int(np.prod(after)))
    x = random_input(
        np.random.default_rng(seed), "x", (2, *before, channels), dtype, quantized=True
    )
    check_operator(Resize2D(after, coordinates=coordinates), [x], preset, x[0].type.quant)


@settings(max_examples=25)
@given(SIZES, st.sampled_from([2, 4, 8]), LENGTHS, st.sampled_from(["int32", "int64"]), SEEDS)
def test_the_best_channel_of_a_resized_image(before, factor, channels, dtype, seed):
    x, array = random_input(
        np.random.default_rng(seed), "x", (1, *before, min(channels, 256)), "uint8", quantized=True
    )
    array &= [0xFF, 0xC0][seed % 2]  # many ties
    resized = apply(Resize2D((before[0] * factor, before[1] * factor)), x, quant=x.type.quant)
    best = apply(ArgMax(3, dtype=dtype), resized)
    check_outputs([best], [(x, array)], "litert")
    assert len(qr.Interpreter(Graph([x], [best]), arithmetic="litert").profile(array, 1)) == 1
