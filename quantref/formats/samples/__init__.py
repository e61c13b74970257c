"""Sample data: real values, adapted to suit each model."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from quantref.arithmetic import quantize
from quantref.graph import Graph


def feeds_for(graph: Graph, samples: Iterable[Any]) -> Iterator[dict[str, np.ndarray]]:
    """Each sample, cast, batched and quantized for `Interpreter.run`."""
    for sample in samples:
        named = sample if isinstance(sample, Mapping) else {graph.inputs[0].name: sample}
        feeds = {}
        for value in graph.inputs:
            array = np.asarray(named[value.name])
            if value.type.quant is not None and array.dtype != value.type.dtype:
                array = quantize(array, value.type.quant)
            array = array.astype(value.type.dtype, copy=False)
            feeds[value.name] = array[None] if array.ndim < value.type.rank else array
        yield feeds
