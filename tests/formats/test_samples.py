import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import quantref as qr
from quantref.formats import arrays
from quantref.formats.samples import (
    Repeated,
    feeds_for,
    feeds_together,
    load_samples,
    replayable,
)
from quantref.graph import apply, variable
from quantref.ops.movement import Identity

INT8 = qr.QuantParams(0.5, -10, "int8")


def model(*shapes, dtype="float32", quant=None):
    inputs = [
        variable(name, shape, dtype, quant) for name, shape in zip("ab", shapes, strict=False)
    ]
    return qr.Graph(inputs, [apply(Identity(), value) for value in inputs])


def ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def fed(graph, samples, **options):
    return [feeds["a"] for feeds in feeds_for(graph, samples, **options)]


@given(
    batch=st.sampled_from([1, "n"]),
    model_first=st.booleans(),
    sample_first=st.booleans(),
    group=st.sampled_from([None, 1, 2, 6]),
    dtype=st.sampled_from(["float32", "float64", "int16", ">f4"]),
)
def test_any_layout_batch_and_dtype_gives_the_same_examples(
    batch, model_first, sample_first, group, dtype
):
    images = ramp(6, 4, 5, 3)
    given_images = (images.transpose(0, 3, 1, 2) if sample_first else images).astype(dtype)
    samples = given_images if group is None else np.split(given_images, 6 // group)
    graph = model([batch, 3, 4, 5] if model_first else [batch, 4, 5, 3])
    result = np.concatenate(
        [qr.Interpreter(graph, "numpy").trace(x)["a"] for x in fed(graph, samples)]
    )
    assert np.array_equal(result, images.transpose(0, 3, 1, 2) if model_first else images)


@pytest.mark.filterwarnings("ignore:the samples go from")
def test_real_values_are_quantized_and_stored_integers_are_not():
    graph = model([1, 3], quant=INT8)
    for dtype in ("float64", "uint8"):
        assert fed(graph, [np.array([0, 1, 200], dtype)])[0].tolist() == [[-10, -8, 127]]
    assert fed(graph, [np.array([0, 1, 2], np.int8)])[0].tolist() == [[0, 1, 2]]


def test_axes_of_length_one_are_added():
    assert fed(model([1, 4, 5, 1]), ramp(2, 4, 5))[1].shape == (1, 4, 5, 1)


@pytest.mark.parametrize("shape", [(5, 4), (20,), (3, 4, 5), (4, 5, 3)])
def test_doubtful_shapes_are_refused(shape):
    with pytest.raises(qr.QuantrefError, match=r"sample 1: shape .* input 'a'"):
        fed(model([1, 4, 5, 1]), [ramp(4, 5), ramp(*shape)])


def test_a_fixed_batch_is_filled_or_cut():
    graph = model([4, 2])
    assert [x.shape for x in fed(graph, [ramp(8, 2)])] == [(4, 2)] * 2
    feeds = list(feeds_for(graph, ramp(3, 2)))
    assert all(isinstance(each, Repeated) for each in feeds)
    assert [each["a"].tolist() for each in feeds] == [[row] * 4 for row in ramp(3, 2).tolist()]


def test_two_models_get_the_same_examples():
    pairs = list(feeds_together([model(["n", 2]), model([1, 2])], [ramp(3, 2)]))
    assert [(a["a"].tolist(), b["a"].tolist()) for a, b in pairs] == [
        ([row], [row]) for row in ramp(3, 2).tolist()
    ]


def test_one_model_s_stored_integers_are_real_values_to_its_twin():
    graphs = [model([1, 2]), model([1, 2], quant=INT8)]
    [(real, codes)] = feeds_together(graphs, [np.array([-10, 2], np.int8)])
    assert (real["a"].tolist(), codes["a"].tolist()) == ([[0, 6]], [[-10, 2]])


@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e300, "large")])
def test_values_that_are_not_finite_name_their_sample(bad, word):
    samples = np.zeros((5, 2))
    samples[3, 1] = bad
    with pytest.raises(qr.QuantrefError, match=f"sample 3: input 'a' holds .*{word}"):
        fed(model([1, 2]), replayable(samples)[2:], finite=True)


def test_integer_inputs_refuse_fractions():
    graph = model([1, 2], dtype="int32")
    assert fed(graph, [[1.0, 2.0]])[0].dtype == np.int32
    with pytest.raises(qr.QuantrefError, match="do not fit"):
        fed(graph, [[1.5, 2.0]])


def test_loader_batches_drop_their_labels():
    loader = [[ramp(2, 3), np.array([7, 8])], ({"a": ramp(1, 3)}, 9)]
    assert np.concatenate(fed(model([1, 3]), loader)).tolist() == [[0, 1, 2], [3, 4, 5], [0, 1, 2]]


def reused_buffer():
    buffer = np.zeros(2, np.float32)
    for index in range(3):
        buffer[:] = index
        yield buffer


def test_a_generator_may_reuse_its_buffer():
    assert [x[0, 0] for x in fed(model([1, 2]), reused_buffer)] == [0, 1, 2]


def test_a_generator_is_spooled_for_several_passes():
    samples = replayable(reused_buffer())
    assert [x[0] for x in samples] == [x[0] for x in samples] == [0, 1, 2]
    assert samples.take([2, 0])[0][0] == 2


@pytest.mark.parametrize("in_memory", [0, 1 << 20])
@pytest.mark.parametrize("order", "CF")
def test_array_files(tmp_path, monkeypatch, in_memory, order):
    monkeypatch.setattr(arrays, "_IN_MEMORY_BYTES", in_memory)
    data = np.asarray(ramp(4, 2, 3), order=order)
    np.save(tmp_path / "x.npy", data)
    np.savez_compressed(tmp_path / "x.npz", images=data, labels=np.arange(4))
    np.savez(tmp_path / "two.npz", b=data + 1, a=data)
    for name in ("x.npy", "x.npz"):
        assert np.array_equal(np.concatenate(fed(model([1, 2, 3]), tmp_path / name)), data)
    last = list(feeds_for(model([1, 2, 3], [1, 2, 3]), tmp_path / "two.npz"))[-1]
    assert np.array_equal(last["b"], data[3:] + 1)


@given(start=st.integers(0, 9), stop=st.integers(0, 12), step=st.integers(1, 2))
def test_rows_read_in_blocks_equal_rows_read_alone(start, stop, step):
    graph, data = model([1, 20_000], quant=INT8), ramp(10, 20_000) % 97 - 40
    in_blocks = fed(graph, replayable(data)[start:stop:step])
    assert np.array_equal(in_blocks, fed(graph, list(data[start:stop:step])))


def test_a_file_may_hold_one_sample(tmp_path):
    np.save(tmp_path / "x.npy", ramp(4, 5, 3))
    assert [x.shape for x in fed(model([1, 4, 5, 3]), tmp_path / "x.npy")] == [(1, 4, 5, 3)]


def test_folders_are_in_natural_order_without_strays(tmp_path):
    for index in (10, 2, 1):
        np.save(tmp_path / f"s{index}.npy", np.full(2, index))
    np.save(tmp_path / "labels.npy", np.arange(3))
    for stray in ("notes.txt", "._s1.npy"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [x[0, 0] for x in fed(model([1, 2]), tmp_path)] == [1, 2, 10]


def test_pickles_and_false_sizes_are_refused(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}], object))
    with pytest.raises(qr.QuantrefError, match=r"pickle\.npy.*pickled"):
        load_samples(tmp_path / "pickle.npy")
    with (tmp_path / "huge.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(qr.QuantrefError, match="truncated"):
        load_samples(tmp_path / "huge.npy")
