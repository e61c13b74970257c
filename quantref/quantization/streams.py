"""Running a set of samples through a graph a few nodes at a time, with its tensors on disk."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from quantref.analysis.workers import Workers
from quantref.errors import QuantrefError
from quantref.graph import Graph, Value, variable

_IN_MEMORY_BYTES = 8 << 20


class Spool:
    """One tensor's arrays for every sample. They are appended first, and then read in order."""

    def __init__(self, dtype: np.dtype) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 (see close)
        self._dtype = dtype
        self.shapes: list[tuple[int, ...]] = []

    def append(self, array: np.ndarray) -> None:
        self.shapes.append(array.shape)
        try:
            self._file.write(array.ravel().view(np.uint8).data)
        except OSError as error:
            raise QuantrefError(
                f"cannot keep activations in {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a larger disk"
            ) from None

    def __iter__(self) -> Iterator[np.ndarray]:
        self._file.seek(0)
        for shape in self.shapes:
            array = np.empty(shape, self._dtype)
            self._file.readinto(array.reshape(-1).view(np.uint8).data)
            yield array

    def close(self) -> None:
        self._file.close()


class Stream:
    """Holds some values of a graph under construction, and computes later ones from them."""

    def __init__(self, file_format: str | None, workers: Workers) -> None:
        self._format = file_format
        self._workers = workers
        self._spools: dict[Value, Spool] = {}
        self._rulers: dict[Value, list[np.ndarray]] = {}

    def start(self, inputs: Sequence[Value], rows: Iterable[Sequence[np.ndarray]]) -> None:
        """Hold the graph's inputs, given their arrays for each sample."""
        self._hold(inputs, rows)
        # Any later node may name an input's dimensions, so empty arrays carry those on.
        self._rulers = {
            variable("", (0, *value.type.shape)): [
                np.empty((0, *shape), np.float32) for shape in self._spools[value].shapes
            ]
            for value in inputs
            if not value.type.is_static
        }

    def _hold(self, values: Sequence[Value], rows: Iterable[Sequence[np.ndarray]]) -> None:
        spools = [Spool(value.type.dtype) for value in values]
        self._spools.update(zip(values, spools, strict=True))
        for arrays in rows:
            for spool, array in zip(spools, arrays, strict=True):
                spool.append(array)

    def advance(self, value: Value, others: Iterable[Value]) -> Spool:
        """The arrays of `value`. From now on, only it and `others` are held."""
        wanted = dict.fromkeys([value, *others])
        missing = [each for each in wanted if each not in self._spools]
        if missing:
            self._hold(missing, self._computed(missing))
        for unwanted in self._spools.keys() - wanted:
            self._spools.pop(unwanted).close()
        return self._spools[value]

    def _computed(self, values: list[Value]) -> Iterator[Sequence[np.ndarray]]:
        held = self._spools | self._rulers
        graph = Graph(held, values, format=self._format)
        used = {
            copy: held[value]
            for value, copy in zip(held, graph.inputs, strict=True)
            if graph.users[copy] or value in self._rulers
        }
        interpreter = self._workers.interpreter(graph.replace(inputs=used))
        names = [value.name for value in used]
        return (
            list(interpreter.run(dict(zip(names, arrays, strict=True))).values())
            for arrays in zip(*used.values(), strict=True)
        )

    def close(self) -> None:
        while self._spools:
            self._spools.popitem()[1].close()
