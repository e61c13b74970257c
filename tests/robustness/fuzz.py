"""Damages small files, and takes each through load, prepare and run.

    python -m tests.robustness.fuzz --cases 200000

A case must end in a result or a QuantrefError. It follows from its number alone, so
`--first N --cases 1` repeats it.
"""

import argparse
import faulthandler
import json
import os
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from functools import cache
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

import quantref as qr
from quantref.formats.models import codec
from quantref.runtime import footprint
from quantref.runtime.cpu import instruction_sets
from tests.robustness import mutations, seeds
from tests.support.isolation import separate_tensors

# CPU time after which a case counts as a hang.
SECONDS = 10
# A damaged size is often large but lawful. On so small a machine, such work is refused.
MEMORY_BYTES = 4 << 20


class Hang(BaseException):
    pass


def model_case(random, path, files, damaged_field):
    data, damaged = random.choice(files), None
    while damaged is None:
        damaged = random.choice([mutations.damaged_bytes, *[damaged_field] * 4])(random, data)
    path.write_bytes(damaged)
    graph = qr.load(path)
    str(graph)
    if random.random() < 0.15:
        codec(random.choice(["tflite", "onnx"])).write(graph)
    feeds = feeds_for(random, graph)
    if feeds is None:
        return "loaded"
    arithmetic = random.choice([None, None, random.choice(list(qr.PRESETS))])
    method = random.choice([qr.Interpreter.run] * 3 + [qr.Interpreter.trace])
    os.environ["QUANTREF_ISA"] = random.choice(instruction_sets())
    with separate_tensors():
        results = method(qr.Interpreter(graph, "cpu", arithmetic, threads=1), feeds)
    # A float's last bit may differ, and with it any integer that comes of it.
    if not any("float" in value.type.dtype.name for value in graph.activations):
        expected = method(qr.Interpreter(graph, "numpy", arithmetic), feeds)
        for name, array in expected.items():
            np.testing.assert_array_equal(results[name], array, strict=True)
    return "ran"


def feeds_for(random, graph):
    """Inputs that fit the graph, or None if they would be large."""
    rng = np.random.default_rng(random.getrandbits(32))
    free, feeds = random.choice([0, 1, 2, 3, 3, 4, 5]), {}
    for value in graph.inputs:
        shape = [dim if isinstance(dim, int) else free for dim in value.type.shape]
        if np.prod(shape, dtype=float) > 100_000:
            return None
        if value.type.quant is not None:
            numbers = rng.integers(-(2**15), 2**15, shape)
        elif "float" in value.type.dtype.name:
            numbers = rng.normal(1, 2, shape)
        else:
            numbers = rng.integers(0, 4, shape)
        array = np.asarray(numbers).astype(value.type.dtype)
        if random.random() < 0.25:
            array = np.resize(mutations.damaged_array(random, array), shape)
        feeds[value.name] = array
    return feeds


def tflite_case(random, folder):
    return model_case(random, folder / "m.tflite", seeds.tflite_files(), mutations.damaged_tflite)


def onnx_case(random, folder):
    return model_case(random, folder / "m.onnx", seeds.onnx_files(), mutations.damaged_onnx)


@cache
def good_statistics(folder):
    statistics = qr.calibrate(seeds.small_network(), seeds.IMAGES, target="tflite")
    statistics.save(folder / "good.npz")
    with np.load(folder / "good.npz") as arrays:
        return statistics, dict(arrays)


def statistics_case(random, folder):
    good, arrays = good_statistics(folder)
    style = random.randrange(4)
    if style == 0:
        data = mutations.damaged_bytes(random, (folder / "good.npz").read_bytes())
    elif style == 1:
        header = mutations.damaged_value(random, json.loads(arrays["header"].tobytes()))
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        data = seeds.saved(np.savez, **arrays | {"header": text})
    else:
        data = seeds.saved(np.savez, **mutations.damaged_value(random, arrays))
    (folder / "statistics.npz").write_bytes(data)
    statistics = qr.Statistics.load(folder / "statistics.npz")
    if random.random() < 0.2:
        statistics = good.merge(statistics)
    observer = random.choice(["mse", "minmax", "average", "percentile"])
    options = {"target": "tflite", "observer": observer, "statistics": statistics}
    small = qr.quantize_model(seeds.small_network(), **options)
    list(qr.Interpreter(small, threads=1).run_many(seeds.IMAGES))
    return "ran"


@cache
def classifier():
    return qr.Interpreter(seeds.small_network(), threads=1)


def samples_case(random, folder):
    suffix, data = random.choice(seeds.sample_files())
    path = folder / f"samples{suffix}"
    path.write_bytes(mutations.damaged_bytes(random, data))
    preprocessing = None if suffix in (".npy", ".npz") else "unit"
    list(classifier().run_many(qr.load_samples(path, classifier().graph, preprocessing)))
    return "ran"


def labels_case(random, folder):
    suffix, data = random.choice(seeds.label_files())
    path = folder / f"labels{suffix}"
    path.write_bytes(mutations.damaged_bytes(random, data))
    files = [Path(f"a/{index}.png") for index in range(random.choice([0, 3]))]
    assert qr.load_labels(path, files).min(initial=0) >= 0
    return "ran"


KINDS = {tflite_case: 42, onnx_case: 44, statistics_case: 1, samples_case: 9, labels_case: 4}


def run_case(number, folder):
    """The kind of case, and how it ended: in a word, or in the exception that should not be."""
    random = Random(number)
    [kind] = random.choices(list(KINDS), list(KINDS.values()))
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        outcome = kind(random, folder)
    except qr.QuantrefError:
        outcome = "refused"
    except (Exception, Hang) as error:
        outcome = error
    signal.setitimer(signal.ITIMER_PROF, 0)
    return kind.__name__.removesuffix("_case"), outcome


def fuzz(numbers, seconds, folder):
    """Prints the first fault at each place in the code, and returns the count of each outcome."""
    outcomes, places = Counter(), set()
    deadline = time.process_time() + seconds
    with (folder / "number").open("w") as latest:
        print(f"After a crash, {latest.name} names the case.", flush=True)
        for number in numbers:
            os.pwrite(latest.fileno(), b"%-20d" % number, 0)
            if outcomes.total() % 200 == 0:
                # A kernel that never returns would never let the signal's handler run.
                faulthandler.dump_traceback_later(60 * SECONDS, exit=True)
            kind, outcome = run_case(number, folder)
            if isinstance(outcome, BaseException):
                frames = traceback.extract_tb(outcome.__traceback__)
                ours = [frame for frame in frames if f"quantref{os.sep}" in frame.filename]
                place = ours[-1][:2] if ours else number
                if place not in places:
                    places.add(place)
                    lines = traceback.format_list(ours[-3:])
                    print(f"case {number}: {outcome!r:.400}\n{''.join(lines)}", flush=True)
                outcome = "FAULT"
            outcomes[kind, outcome] += 1
            if time.process_time() > deadline:
                break
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=sys.maxsize // 2)
    parser.add_argument("--seconds", type=float, default=np.inf, help="of CPU time")
    options = parser.parse_args()

    def hang(*_):
        raise Hang

    signal.signal(signal.SIGPROF, hang)
    faulthandler.enable()
    warnings.simplefilter("ignore")
    seeds.tflite_files(), seeds.onnx_files()
    with (
        TemporaryDirectory() as folder,
        mock.patch.multiple(footprint, _CERTAIN_BYTES=0, memory_bytes=lambda: MEMORY_BYTES),
    ):
        numbers = range(options.first, options.first + options.cases)
        outcomes = fuzz(numbers, options.seconds, Path(folder))
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{kind:12}{outcome:9}{count:7}")
    print(f"{outcomes.total()} cases")
    sys.exit(any(outcome == "FAULT" for _, outcome in outcomes))


if __name__ == "__main__":
    main()
