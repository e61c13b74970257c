"""Our files beside NNCF's, in a stock onnxruntime session on one thread."""

import os
from functools import partial
from statistics import median
from timeit import timeit

import numpy as np
import pytest

from benchmarks.quantization.measures import quantized_path
from benchmarks.quantization.tables import MODELS
from tests.support.avx2 import open_session


@pytest.mark.skipif("QUANTREF_PEERS" not in os.environ, reason="set QUANTREF_PEERS")
@pytest.mark.parametrize("title", MODELS)
def test_file_speed(benchmark, title):
    """The two files take turns on every run, so that a slow spell of the machine hits both."""
    feeds = {"image": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    ours, theirs = (
        partial(open_session(str(quantized_path(MODELS[title], tool)), {}, "").run, None, feeds)
        for tool in ("quantref", "nncf")
    )
    times = []
    benchmark.pedantic(
        ours, setup=lambda: times.append(timeit(theirs, number=1)), rounds=25, warmup_rounds=2
    )
    benchmark.extra_info["nncf_median"] = median(times)
    print(f"\n{title}: NNCF's file takes {median(times) * 1e3:.1f} ms")
