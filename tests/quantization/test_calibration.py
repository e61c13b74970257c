"""Observers, statistics files, sources of samples, and executors."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref import ops
from quantref.formats.models import codec
from quantref.quantization import choose_range
from tests.support import digits
from tests.support.digits import PLAIN
from tests.support.float_models import (
    decibels,
    graph_of,
    images,
    mobile_block,
    normal,
    quantized,
    weights,
)

UNORDERED = ("minmax", "percentile", "entropy", "mse")
FREE = ops.variable("x", ("batch", "length", 4))
PLAIN_COPY = graph_of([FREE], ops.negate(FREE))
BATCHED = mobile_block("silu", batch="batch")


def observed(samples):
    return qr.calibrate(PLAIN_COPY, samples, threads=1).tensors["x"]


def file_of(samples, **options):
    return codec("onnx").write(quantized(BATCHED, samples, **options))


@settings(max_examples=8)
@given(st.permutations(range(40)), st.integers(1, 39))
def test_ranges_ignore_order_batching_and_merging(order, cut):
    samples = normal(40, 5, 4) ** 3
    first, second = (qr.calibrate(PLAIN_COPY, [p]) for p in np.split(samples[order], [cut]))
    whole, merged = observed(samples), first.merge(second).tensors["x"]
    np.testing.assert_array_equal([merged.lows, merged.highs], [whole.lows, whole.highs])
    for observer in UNORDERED:
        assert choose_range(merged, observer) == choose_range(whole, observer)


def test_samples_may_differ_in_shape():
    samples = [normal(1, length, 4) for length in (3, 0, 9, 1)]
    values = np.concatenate(samples, axis=1)
    assert choose_range(observed(samples), "minmax") == (values.min(), values.max())


@pytest.mark.parametrize("percentile", [99, 99.9])
def test_percentiles_are_those_of_the_data(percentile):
    samples = normal(50, 500, 4) + 1
    expected = np.percentile(samples, [100 - percentile, percentile])
    chosen = choose_range(observed(samples), "percentile", percentile=percentile)
    np.testing.assert_allclose(chosen, expected, rtol=1 / 60)


@pytest.mark.parametrize("observer", ["percentile", "entropy", "mse"])
def test_histogram_observers_cut_a_long_tail_and_keep_the_bulk(observer):
    samples = np.random.default_rng(0).laplace(size=(50, 5000, 4)).astype(np.float32)
    samples[0, 0, :2] = 25, -25
    low, high = choose_range(observed(samples), observer)
    assert 6 < -low < 24
    assert 6 < high < 24


def test_the_moving_average_follows_recent_samples_across_chunks():
    peaks = np.linspace(1, 9, 70, dtype=np.float32)
    samples = peaks[:, None, None] * np.float32([[1, -2, 0, 0]])
    expected = np.average(peaks, weights=0.95 ** np.arange(70)[::-1])
    assert choose_range(observed(samples), "average") == pytest.approx((-2 * expected, expected))


@pytest.mark.parametrize("observer", [*UNORDERED, "average"])
def test_each_observer_quantizes(observer):
    small = quantized(BATCHED, images(40), observer=observer)
    assert decibels(BATCHED, small, images(40)) > (10 if observer == "average" else 22)


class Tensor:
    """What the quantizer sees of a torch tensor."""

    def __init__(self, array):
        self._array, self.shape = array, array.shape

    def detach(self):
        return self

    cpu = detach

    def __array__(self, dtype=None, copy=None):
        return self._array


class Loader:
    """Like a DataLoader: batches of [images, labels], shuffled anew on each pass."""

    def __init__(self, samples):
        self._samples, self._random = samples, np.random.default_rng(0)

    def __iter__(self):
        for batch in np.array_split(self._random.permutation(self._samples), 3):
            yield [Tensor(batch), Tensor(np.zeros(len(batch), np.int64))]


def test_every_source_of_the_same_samples_gives_the_same_file(tmp_path):
    samples = images(20)
    np.save(tmp_path / "stack.npy", samples)
    np.savez(tmp_path / "stack.npz", x=samples)
    (tmp_path / "folder").mkdir()
    for index, sample in enumerate(samples):
        np.save(tmp_path / f"folder/{index}.npy", sample)
    sources = [tmp_path / name for name in ("stack.npy", "stack.npz", "folder")]
    sources += [samples[::-1], iter(samples), Loader(samples), [{"x": samples}]]
    assert {file_of(source) for source in sources} == {file_of(samples)}


def test_the_number_of_threads_does_not_change_the_file():
    one, two = (
        qr.quantize_model(digits.float_graph(), digits.CALIBRATION, threads=count)
        for count in (1, 2)
    )
    assert codec("onnx").write(one) == codec("onnx").write(two)


def test_a_leading_axis_that_is_no_batch_stays_whole():
    x = ops.variable("x", ("time", 4))
    y = ops.add(x, ops.sum(x, axes=(0,), keepdims=True), name="total")
    statistics = qr.calibrate(graph_of([x], ops.dense(y, weights(2, 4))), [np.ones((9, 4), "f")])
    assert statistics.tensors["total"].range == (10, 10)


def test_a_statistics_file_stands_in_for_samples(tmp_path):
    qr.calibrate(BATCHED, images(40), target="onnx").save(tmp_path / "stats.npz")
    report = qr.quantize_with_report(BATCHED, statistics=tmp_path / "stats.npz", target="onnx")
    assert "Skipped, because they need samples: weight rounding, bias correction" in str(report)
    assert "not measured" in str(report)
    assert decibels(BATCHED, report.graph, images(8, seed=1)) > 22


def test_a_statistics_file_holds_everything(tmp_path):
    statistics = qr.calibrate(BATCHED, images(10))
    statistics.save(tmp_path / "stats.npz")
    np.testing.assert_equal(fields(qr.Statistics.load(tmp_path / "stats.npz")), fields(statistics))


def test_foreign_statistics_are_refused(tmp_path, monkeypatch):
    other = qr.calibrate(mobile_block("silu", 50, "batch"), images(2))
    with pytest.raises(qr.QuantrefError, match="another model"):
        qr.quantize_model(BATCHED, statistics=other)
    with pytest.raises(qr.QuantrefError, match="different models"):
        other.merge(qr.calibrate(BATCHED, images(2)))
    np.savez(tmp_path / "arrays.npz", x=images(1))
    with pytest.raises(qr.QuantrefError, match="calibrate did not write it"):
        qr.Statistics.load(tmp_path / "arrays.npz")
    other.save(tmp_path / "stats.npz")
    monkeypatch.setattr("quantref.analysis.statistics.FILE_VERSION", 2)
    with pytest.raises(qr.QuantrefError, match="version 2"):
        qr.Statistics.load(tmp_path / "stats.npz")


def test_memory_does_not_grow_with_the_samples():
    graph = graph_of([FREE], ops.dense(FREE, weights(4, 4)))

    def peak(count):
        tracemalloc.start()
        quantized(graph, (normal(1, 4096, 4, seed=seed) for seed in range(count)), **PLAIN)
        bytes_used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return bytes_used

    assert peak(40) + (1 << 20) > peak(400)


def fields(statistics):
    return statistics.count, {name: vars(tensor) for name, tensor in statistics.tensors.items()}


@pytest.fixture(params=["threads", "dask"])
def executor(request):
    if request.param == "threads":
        with ThreadPoolExecutor(2) as pool:
            yield pool
        return
    from distributed import Client, LocalCluster

    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster) as client:
        yield client.get_executor()


def test_an_executor_gives_the_serial_results(executor):
    samples, labels = images(80), np.arange(80) % 4
    np.testing.assert_equal(
        fields(qr.calibrate(BATCHED, samples, executor=executor)),
        fields(qr.calibrate(BATCHED, samples)),
    )
    x = ops.variable("x", (1, 8, 8, 3))
    graph = graph_of([x], ops.dense(ops.reshape(x, (1, 192)), weights(4, 192)))
    serial, spread = (
        qr.quantize_with_report(graph, samples, labels=labels, executor=each)
        for each in (None, executor)
    )
    assert (spread.outputs, spread.score) == (serial.outputs, serial.score)
    assert codec("tflite").write(spread.graph) == codec("tflite").write(serial.graph)


def test_the_rows_of_an_array_need_no_spool_and_give_the_same_file(monkeypatch):
    graph, samples = mobile_block("relu"), images(12)
    spooled = qr.quantize_model(graph, iter(samples), ranges_only=True)
    monkeypatch.delattr("quantref.formats.samples.sources._Spool")
    direct = qr.quantize_model(graph, samples, ranges_only=True)
    assert codec("onnx").write(direct) == codec("onnx").write(spooled)
