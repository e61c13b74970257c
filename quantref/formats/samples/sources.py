"""Where samples come from: arrays, files, folders and iterables."""

from __future__ import annotations

import math
import os
import pickle
import re
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from quantref.errors import QuantrefError, require
from quantref.formats.arrays import ARRAY_SUFFIXES, Array, read_arrays
from quantref.formats.files import PathLike, read_at, reading
from quantref.formats.samples.images import (
    IMAGE_SUFFIXES,
    PREPROCESSINGS,
    Preprocessing,
    get_preprocessing,
)
from quantref.formats.samples.naming import LABEL_NAMES, parts_for, plain
from quantref.formats.samples.shapes import find_fit, has_batch_axis
from quantref.graph import Graph

SampleSource = Iterable[Any] | Callable[[], Iterable[Any]] | PathLike

_BLOCK_ELEMENTS = 1 << 16


class Samples(Sequence[Any]):
    """Samples that are read on demand, in a fixed order. Slices and `take` read nothing.

    `files` holds each sample's file, where it has one of its own. `stack` is the array whose rows
    they are, if there is one.
    """

    def __init__(
        self,
        read: Callable[[int], Any],
        positions: Sequence[int],
        files: Sequence[Path] = (),
        stack: Array | None = None,
    ) -> None:
        self._read = read
        self._files = files
        self._stack = stack
        self.positions = positions

    @property
    def files(self) -> list[Path]:
        return [self._files[position] for position in self.positions] if self._files else []

    @property
    def are_rows(self) -> bool:
        """Whether they are the rows of one array, and so have one shape and are cheap to read."""
        return isinstance(self._stack, Array)

    def name(self, index: int) -> str:
        """What an error calls this sample: its file, or its position in the whole set."""
        position = self.positions[index]
        return f"sample {self._files[position] if self._files else position}"

    def take(self, indices: Iterable[int]) -> Samples:
        return Samples(self._read, [self.positions[index] for index in indices], self._files)

    def _run_of_rows(self) -> tuple[Array, range] | None:
        stack, rows = self._stack, self.positions
        if isinstance(stack, Array) and isinstance(rows, range) and rows.step == 1:
            return stack, rows
        return None

    def read_all(self) -> np.ndarray | list[Any]:
        """One array, if they lie together in one, and otherwise a list."""
        if (run := self._run_of_rows()) is None or not self:
            return list(self)
        stack, rows = run
        block = stack[rows.start : rows.stop]
        return block if block.flags.c_contiguous else list(block)

    def blocks(self) -> Iterator[np.ndarray] | None:
        """The samples as arrays of many rows each; or None, unless they are an array's rows."""
        if (run := self._run_of_rows()) is None:
            return None
        stack, rows = run
        step = max(_BLOCK_ELEMENTS // math.prod(stack.shape[1:]), 1)
        return (stack[start : min(start + step, rows.stop)] for start in rows[::step])

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Any]:
        # An array in memory gives its rows fastest by itself.
        blocks = self.blocks() if type(self._stack) is np.ndarray else None
        return map(self._read, self.positions) if blocks is None else chain.from_iterable(blocks)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Samples(self._read, self.positions[index], self._files, self._stack)
        return self._read(self.positions[index])

    def __repr__(self) -> str:
        return f"<{len(self)} samples>"


def spread_indices(total: int, count: int) -> np.ndarray:
    """One index from each of `count` equal stretches, always the same.

    A set is often sorted by class, or cycles through them: a prefix or a stride would miss some.
    """
    count = min(count, total)
    edges = np.arange(count + 1) * total // max(count, 1)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def load_samples(
    path: PathLike, graph: Graph | None = None, preprocessing: Preprocessing | str | None = None
) -> Samples:
    """The rows of a .npy or .npz file, one image, or the files of a folder and its subfolders.

    `graph` supplies the size of images, and tells a file that holds one sample from a stack.
    """
    path = Path(path)
    with reading(path, "samples"):
        path.stat()
    is_folder = path.is_dir()
    files = list_files(path) if is_folder else [path]
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    arrays = [file for file in files if file.suffix.lower() in ARRAY_SUFFIXES]
    if is_folder:
        arrays = [file for file in arrays if file.stem.lower() not in LABEL_NAMES]
    require(images or arrays, f"{path} holds no samples: give .npy, .npz or image files")
    if preprocessing is not None:
        require(images, f"preprocessing applies to images, and {path} holds none")
        steps = get_preprocessing(preprocessing)
        steps = steps if graph is None else steps.suited_to(graph)
        return Samples(lambda index: steps.read(images[index]), range(len(images)), images)
    require(
        len(arrays) >= len(images),
        f"{path} holds images, so state their preprocessing: a preset (--preprocess, or "
        f"qr.load_samples(path, graph, name): {', '.join(PREPROCESSINGS)}), or a mean and std",
    )
    if is_folder:
        return Samples(lambda index: plain(read_arrays(arrays[index])), range(len(arrays)), arrays)
    stack = read_arrays(path)
    try:
        return _unstacked(stack, graph)
    except QuantrefError as error:
        raise QuantrefError(f"{path}: {error}") from None


def list_files(folder: Path) -> list[Path]:
    """The visible files under a folder, in natural order: 2.npy comes before 10.npy."""

    def natural(path: Path) -> list[list[Any]]:
        names = [re.split(r"([0-9]+)", name) for name in path.parts]
        return [[int(run) if i % 2 else run for i, run in enumerate(runs)] for runs in names]

    def fail(error: OSError) -> None:
        raise QuantrefError(f"cannot read {error.filename}: {error.strerror}")

    found: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [name for name in sorted(folders) if name[0] != "." and real not in visited]
        if real not in visited:
            found += [Path(parent, name) for name in names if name[0] != "."]
        visited.add(real)
    return sorted(sorted(found), key=natural)


def _unstacked(stack: Any, graph: Graph | None) -> Samples:
    """The rows of an array or of a dict of arrays, unless it is a single sample."""
    if graph is not None:
        names = [value.name for value in graph.inputs]
        stack = dict(zip(names, parts_for(names, stack), strict=True))
    arrays = list(stack.values()) if isinstance(stack, Mapping) else [stack]
    shapes = [np.shape(array) for array in arrays]
    if not all(shapes) or (graph is not None and _is_one_sample(graph, shapes)):
        return Samples(lambda _: plain(stack), range(1))
    counts = sorted({shape[0] for shape in shapes})
    require(len(counts) == 1, f"its arrays hold different numbers of samples: {counts}")
    require(all(all(shape[1:]) for shape in shapes), f"its samples are empty: {shapes}")
    if len(arrays) == 1:
        return Samples(arrays[0].__getitem__, range(counts[0]), stack=arrays[0])
    return Samples(lambda row: {name: part[row] for name, part in stack.items()}, range(counts[0]))


def _is_one_sample(graph: Graph, shapes: Sequence[tuple[int, ...]]) -> bool:
    pairs = list(zip(graph.inputs, shapes, strict=True))
    rows_fit = all(find_fit(graph, value, shape[1:]) for value, shape in pairs)
    if rows_fit and len({shape[0] for shape in shapes}) == 1:
        # Scalars would fit a vector of any length, but the vector itself is meant.
        vectors = [value for value, shape in pairs if len(shape) == value.type.rank == 1]
        return any(has_batch_axis(graph, v) and not v.type.is_static for v in vectors)
    return all(find_fit(graph, value, shape) for value, shape in pairs)


def open_source(source: SampleSource, graph: Graph | None) -> Iterable[Any]:
    """`source` as an iterable of samples; a `Samples` wherever it has random access."""
    if isinstance(source, Samples):
        return source
    if isinstance(source, str | os.PathLike):
        return load_samples(source, graph)
    if isinstance(source, np.ndarray | Mapping) or hasattr(source, "detach"):
        return _unstacked(plain(source), graph)
    if isinstance(source, Sequence):
        return Samples(source.__getitem__, range(len(source)))
    if callable(source) and not isinstance(source, Iterable):
        source = source()
    try:
        return iter(source)
    except TypeError:
        kind = type(source).__name__
        raise QuantrefError(f"samples must be a path or an iterable, not {kind}") from None


def replayable(
    source: SampleSource, graph: Graph | None = None, limit: int | None = None
) -> Samples:
    """The first `limit` samples, the same on every pass. An iterator is spooled to disk.

    So is a DataLoader, since it may shuffle or augment differently each time.
    """
    samples = open_source(source, graph)
    if isinstance(samples, Samples):
        return samples[:limit]
    spool = _Spool(islice(samples, limit))
    return Samples(spool.read, range(len(spool.offsets) - 1))


class _Spool:
    """Samples in a nameless temporary file, which only this object writes or reads."""

    def __init__(self, samples: Iterable[Any]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by the finalizer)
        weakref.finalize(self, self._file.close)
        self.offsets = [0]
        for sample in samples:
            try:
                pickle.dump(plain(sample), self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
            except OSError as error:
                raise QuantrefError(
                    f"cannot spool samples to {tempfile.gettempdir()}: {error.strerror}; "
                    "set TMPDIR to a larger disk"
                ) from None
            self.offsets.append(self._file.tell())

    def read(self, index: int) -> Any:
        start, end = self.offsets[index : index + 2]
        return pickle.loads(read_at(self._file, start, end - start))
