"""`Interpreter.run_many`: its order, its laziness and its errors."""

import itertools

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.runtime import interpreter as module
from tests.support.backends import each_backend

COUNT = 3000
TABLE = np.arange(COUNT, dtype="float32") * 2
# The first two take the shortcut for samples that are just what the kernels read.
SOURCES = {
    "array": np.array,
    "dicts": lambda rows: [{"index": row[None]} for row in rows],
    "array by columns": np.asfortranarray,
    "other dtype": lambda rows: np.array(rows, "int16"),
    "iterator": iter,
}
each_source = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


def doubler(backend="cpu", threads=3, shape=(1, 2)):
    index = ops.variable("index", shape, "int32")
    graph = qr.Graph(index, ops.gather(ops.constant(TABLE), index, name="y"))
    return qr.Interpreter(graph, backend, threads=threads)


def rows(count=COUNT):
    return [np.int32([i, 0]) for i in range(count)]


@each_source
@pytest.mark.parametrize("threads", [1, 3])
def test_results_come_in_order_and_stay(source, threads):
    results = list(doubler(threads=threads).run_many(source(rows())))
    assert [each["y"].tolist() for each in results] == [[[2 * i, 0]] for i in range(COUNT)]


def test_ready_samples_take_the_shortcut_until_one_is_not(monkeypatch):
    looked_at, feeds_for = [], module.feeds_for

    def spy(graph, samples):
        return (looked_at.append(feeds) or feeds for feeds in feeds_for(graph, samples))

    monkeypatch.setattr(module, "feeds_for", spy)
    samples = rows()
    assert len(list(doubler().run_many(samples))) == COUNT
    assert len(looked_at) == 1
    samples[2000] = samples[2000].astype("float64")
    samples[2001] = np.int32([2001, 9, 0, 9])[::2]
    assert [each["y"][0, 0] for each in doubler().run_many(samples)] == TABLE.tolist()


def test_samples_may_change_shape():
    samples = [np.full((1, 1 + i // 3 % 4), i, "int32") for i in range(100)]
    results = doubler(shape=(1, "n")).run_many(samples)
    assert [each["y"].tolist() for each in results] == [(2 * each).tolist() for each in samples]


@each_source
def test_no_samples_give_no_results(source):
    assert list(doubler().run_many(source(np.zeros((0, 2), "int32")))) == []


def test_an_endless_source_is_read_only_a_batch_ahead():
    counter = itertools.count()
    results = doubler().run_many(np.int32([i % COUNT, 0]) for i in counter)
    assert next(results)["y"].tolist() == [[0, 0]]
    assert next(counter) <= 3
    assert len(list(itertools.islice(results, 5000))) == 5000
    assert next(counter) < 5000 + 1100


def results_before_a_fault(results, message):
    seen = []
    with pytest.raises(qr.QuantrefError, match=message):
        seen.extend(each["y"][0, 0] for each in results)
    return seen


@pytest.mark.parametrize("source", [list, iter])
@pytest.mark.parametrize("place", [0, 1, 777])
def test_a_bad_sample_is_named_after_all_results_before_it(source, place):
    samples = rows(1000)
    samples[place] = np.zeros(3, "int32")
    results = doubler().run_many(source(samples))
    assert results_before_a_fault(results, f"sample {place}: shape") == TABLE[:place].tolist()


@each_backend
@each_source
def test_a_fault_while_running_comes_after_all_results_before_it(backend, source):
    samples, interpreter = rows(300), doubler(backend)
    samples[234][1] = COUNT
    results = interpreter.run_many(source(samples))
    assert results_before_a_fault(results, "'y'.*index") == TABLE[:234].tolist()
    assert interpreter.run(samples[5][None])["y"].tolist() == [[10, 0]]


def test_what_is_no_source_is_refused():
    with pytest.raises(qr.QuantrefError, match="iterable, not int"):
        list(doubler().run_many(5))


def test_the_rows_of_a_file_run_as_those_of_an_array(tmp_path):
    np.save(tmp_path / "rows.npy", np.tile(np.array(rows()), (20, 1)))
    results = doubler().run_many(tmp_path / "rows.npy")
    assert [each["y"][0, 0] for each in results] == TABLE.tolist() * 20
