"""Tensors that a device wrote: a dict, a .npz file, or a folder of .npy or raw files.

Each holds one tensor's values for every sample, one sample after another.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from quantref.arithmetic import quantize
from quantref.arithmetic.dtypes import is_float
from quantref.errors import QuantrefError, require
from quantref.formats.arrays import Array, StoredArray, read_arrays
from quantref.formats.files import PathLike, reading
from quantref.formats.samples.sources import list_files
from quantref.formats.vectors import identifier, leading_name
from quantref.graph import Graph, Value

RAW_SUFFIXES = (".bin", ".raw")

Tensors = dict[str, np.ndarray]


def _simplified(name: str) -> str:
    """A name as it may look once a tool has made it safe for a file system."""
    return re.sub(r"[\W_]+", "_", name).strip("_")


class DeviceDump:
    """`names` are the graph's tensors that the dump holds, in running order."""

    def __init__(self, source: Mapping[str, Any] | PathLike, graph: Graph) -> None:
        self._graph = graph
        self._arrays: dict[str, Array] = {}
        self.unmatched: list[str] = []
        activations = {value.name: value for value in graph.activations}
        aliases: dict[str, list[str]] = {}
        for name, value in activations.items():
            if value.synthetic and graph.format:
                continue
            for alias in {_simplified(name), _simplified(leading_name(name)), identifier(name)}:
                aliases.setdefault(alias, []).append(name)
        for key, entry in _entries(source).items():
            names = [key] if key in activations else aliases.get(_simplified(key), [])
            require(len(names) < 2, f"the dump's '{key}' could be any of {names}")
            if not names:
                self.unmatched.append(key)
                continue
            require(names[0] not in self._arrays, f"the dump holds '{names[0]}' twice")
            self._arrays[names[0]] = _open(entry, activations[names[0]])
        self.names = [name for name in activations if name in self._arrays]
        require(
            set(self.names) - {value.name for value in graph.inputs},
            f"the dump holds none of the tensors that the model computes, such as "
            f"'{graph.outputs[0].name}'; it holds {self.unmatched[:5] + self.names}",
        )

    def reader(self) -> DumpReader:
        return DumpReader(self._graph, self._arrays)


def _entries(source: Mapping[str, Any] | PathLike) -> Mapping[str, Any]:
    if not isinstance(source, str | os.PathLike):
        return source
    path = Path(source)
    with reading(path, "a device dump"):
        path.stat()
    if not path.is_dir():
        require(
            path.suffix.lower() == ".npz",
            f"{path} is no device dump: give a .npz file or a folder; load a model with qr.load",
        )
        return dict(read_arrays(path))  # type: ignore[arg-type]
    entries = {}
    for file in list_files(path):
        if file.suffix.lower() in (".npy", *RAW_SUFFIXES):
            name = file.relative_to(path).with_suffix("").as_posix()
            require(name not in entries, f"{path} holds '{name}' twice")
            entries[name] = file
    return entries


def _open(entry: Any, value: Value) -> Array:
    if not isinstance(entry, Path):
        return entry if isinstance(entry, StoredArray) else np.asarray(entry)
    if entry.suffix.lower() == ".npy":
        return read_arrays(entry)  # type: ignore[return-value]
    with reading(entry, "a raw tensor"):
        count, spare = divmod(entry.stat().st_size, value.type.dtype.itemsize)
        require(not spare, f"its size is no whole number of {value.type.dtype} values")
        return StoredArray(entry.open("rb"), (count,), value.type.dtype)


class DumpReader:
    """One pass over a dump's samples."""

    def __init__(self, graph: Graph, arrays: Mapping[str, Array]) -> None:
        self._graph = graph
        self._arrays = arrays
        self._positions = dict.fromkeys(arrays, 0)
        self._samples = 0

    def inputs(self) -> Iterator[Tensors]:
        """The feeds that the dump itself holds. Call `next` after each."""
        shapes = {}
        for value in self._graph.inputs:
            require(
                value.name in self._arrays, f"the dump lacks input '{value.name}': give samples"
            )
            batch = [dim if isinstance(dim, int) else 1 for dim in value.type.shape[:1]]
            kind = value.type.with_shape([*batch, *value.type.shape[1:]])
            require(kind.is_static, f"{value} has a free dimension: give samples")
            shapes[value.name] = kind.dims
        while any(self._remaining(name) for name in shapes):
            yield {name: self._peek(name, shape) for name, shape in shapes.items()}

    def next(self, like: Tensors) -> Tensors:
        """The next sample's tensors, in the shapes of `like`."""
        tensors = {name: self._peek(name, array.shape) for name, array in like.items()}
        for name, array in tensors.items():
            self._positions[name] += array.size
        self._samples += 1
        return tensors

    def finish(self) -> None:
        for name in self._arrays:
            require(
                not self._remaining(name),
                f"the dump's '{name}' has {self._remaining(name):,} more values than "
                f"{self._samples} samples need: give the very samples that the device ran",
            )

    def _remaining(self, name: str) -> int:
        return math.prod(self._arrays[name].shape) - self._positions[name]

    def _peek(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        array, start, size = self._arrays[name], self._positions[name], math.prod(shape)
        _require_same_layout(name, array.shape, shape)
        if size > self._remaining(name):
            raise QuantrefError(
                f"the dump's '{name}' runs out after {self._samples} samples of {list(shape)}: "
                "give the very samples that the device ran"
            )
        if isinstance(array, StoredArray):
            values = array.read(start, (size,))
        else:
            values = array.flat[start : start + size]
        return _as_stored(self._graph.values[name], values.reshape(shape))


def _require_same_layout(name: str, found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    """A dump is flat, flat for each sample, or in the model's layout. A transposed one is not."""
    lengths = [length for length in found if length != 1]
    example = [length for length in wanted[1:] if length != 1]
    is_flat = len(lengths) < 2 or lengths[1:] == [math.prod(wanted)]
    require(
        is_flat or lengths[len(lengths) - len(example) :] == example,
        f"the dump's '{name}' has shape {list(found)}, but the model's has {list(wanted)}",
    )


def _as_stored(value: Value, values: np.ndarray) -> np.ndarray:
    """Floats for a quantized tensor are its real values; integers of any width are its codes."""
    kind = value.type
    if values.dtype == kind.dtype:
        return values
    require(values.dtype.kind in "biuf", f"the dump's '{value.name}' holds {values.dtype}")
    if kind.quant is not None and is_float(values.dtype):
        return quantize(values, kind.quant)
    with np.errstate(all="ignore"):
        cast = values.astype(kind.dtype)
    require(
        is_float(kind.dtype) or np.array_equal(cast, values),
        f"the dump's '{value.name}' holds {values.dtype} values that do not fit {kind.dtype}",
    )
    return cast
