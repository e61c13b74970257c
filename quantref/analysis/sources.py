"""The map, kept in a quantized file's metadata, from its tensors to those of the float model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from quantref.errors import QuantrefError, require
from quantref.graph import Graph

KEY = "quantref.sources"
VERSION = 1


@dataclass(frozen=True, eq=False)
class Source:
    """A tensor holds the float model's tensor `name`, with each channel times its factor.

    `channels_last` says that the float model has it channels-first, and the quantizer moved them.
    Factors lie along the last axis of the tensor as the quantizer held it.
    """

    name: str
    factors: np.ndarray | None = None
    channels_last: bool = False


def with_sources(graph: Graph, sources: Mapping[str, Source]) -> Graph:
    tensors = {
        name: {
            "name": source.name,
            "factors": None if source.factors is None else _rounded(source.factors),
            "channels_last": source.channels_last,
        }
        for name, source in sources.items()
    }
    text = json.dumps({"version": VERSION, "tensors": tensors}, separators=(",", ":"))
    user = {**graph.metadata.get("user", {}), KEY: text}
    return graph.replace(metadata=graph.metadata | {"user": user})


def _rounded(factors: np.ndarray) -> list[float]:
    return [float(f"{factor:.6g}") for factor in factors.tolist()]


def read_sources(graph: Graph) -> dict[str, Source]:
    """The source of each tensor, by name. It is empty for a model that others quantized."""
    text = graph.metadata.get("user", {}).get(KEY)
    if text is None:
        return {}
    try:
        stored = json.loads(text)
        require(stored["version"] == VERSION, f"this release reads version {VERSION} only")
        return {name: _source(**fields) for name, fields in stored["tensors"].items()}
    except (
        AttributeError,
        KeyError,
        QuantrefError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise QuantrefError(f"cannot read the model's metadata '{KEY}': {error}") from None


def _source(name: str, factors: list[float] | None, channels_last: bool) -> Source:
    if factors is None:
        return Source(str(name), None, bool(channels_last))
    array = np.array(factors, np.float32)
    require(array.ndim == 1 and np.all((array > 0) & np.isfinite(array)), "bad channel factors")
    return Source(str(name), array, bool(channels_last))
