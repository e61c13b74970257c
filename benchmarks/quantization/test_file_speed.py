"""Our files beside NNCF's, in a stock onnxruntime session on one thread."""

import os

import numpy as np
import pytest

from benchmarks.quantization.measures import quantized_path
from benchmarks.quantization.tables import MODELS
from tests.support.avx2 import open_session


@pytest.mark.skipif("QUANTREF_PEERS" not in os.environ, reason="set QUANTREF_PEERS")
@pytest.mark.benchmark(max_time=0.2, min_rounds=5, warmup=True, warmup_iterations=2)
@pytest.mark.parametrize("tool", ["nncf", "quantref"])
@pytest.mark.parametrize("title", MODELS)
def test_file_speed(benchmark, title, tool):
    session = open_session(str(quantized_path(MODELS[title], tool)), {}, "")
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    benchmark.group = title
    benchmark(session.run, None, {"image": image})
