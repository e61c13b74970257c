"""From samples, which hold real values, to exactly what `Interpreter.run` takes."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from quantref.arithmetic import QuantParams, dequantize, get_arithmetic, quantize
from quantref.arithmetic.dtypes import integer_range, is_float, is_integer
from quantref.errors import QuantrefError
from quantref.formats.samples.naming import as_array, paired, parts_for
from quantref.formats.samples.shapes import find_fit, has_batch_axis, matches
from quantref.formats.samples.sources import Samples, SampleSource, open_source
from quantref.graph import Graph, Value

Feeds = dict[str, np.ndarray]


class Repeated(Feeds):
    """One example, repeated to fill a fixed batch. The first row of each output is its result."""


def feeds_for(graph: Graph, samples: SampleSource, *, finite: bool = False) -> Iterator[Feeds]:
    """Each sample, cast, batched and quantized. With `finite`, NaN and infinity are errors.

    A batch that is larger than the model's fixed one gives several feeds.
    """
    source = open_source(samples, graph)
    adapter = _Adapter(graph, finite, split=False, copy=not isinstance(source, Samples))
    name = adapter.names[0] if len(adapter.names) == 1 else ""
    dtype = graph.inputs[0].type.dtype if name and not finite else None
    shortcuts: dict[tuple[int, ...], tuple[int, ...]] = {}
    blocks = source.blocks() if name and isinstance(source, Samples) else None
    rows = source if blocks is None else chain.from_iterable(map(adapter.cast_block, blocks))
    for index, sample in enumerate(rows):
        # The smallest models run in microseconds, so a known shape skips all the checks.
        is_plain = type(sample) is np.ndarray and sample.dtype is dtype
        if is_plain and (shape := shortcuts.get(sample.shape)) is not None:
            view = sample if shape == sample.shape else sample.reshape(shape)
            yield {name: view.copy() if adapter.copy else view}
            continue
        feeds = adapter.adapt(sample, source, index)
        if is_plain and len(feeds) == 1 and len(shortcuts) < 64:
            fit = find_fit(graph, graph.inputs[0], sample.shape)
            if fit is not None and fit.axes is None and fit.shape == feeds[0][name].shape:
                shortcuts[sample.shape] = fit.shape
        yield from feeds


def feeds_together(
    graphs: Sequence[Graph], samples: SampleSource, *, finite: bool = False
) -> Iterator[tuple[Feeds, ...]]:
    """The same examples for each of several versions of one model, in one pass.

    A sample that is one model's stored integers gives the others the real values of those.
    """
    source = open_source(samples, graphs[0])
    leading = [graph.inputs[0].type.shape[:1] if graph.inputs else () for graph in graphs]
    split = len({dims if all(type(d) is int for d in dims) else None for dims in leading}) > 1
    adapters = [_Adapter(g, finite, split, copy=not isinstance(source, Samples)) for g in graphs]
    for adapter in adapters:
        adapter.share_codes(graphs)
    for index, sample in enumerate(source):
        yield from zip(*(adapter.adapt(sample, source, index) for adapter in adapters), strict=True)


class _Adapter:
    """With `split`, each feed holds one example. `copy` guards against a reused buffer."""

    def __init__(self, graph: Graph, finite: bool, split: bool, copy: bool) -> None:
        self.names = [value.name for value in graph.inputs]
        self.copy = copy
        self._graph = graph
        self._finite = finite
        self._split = split
        self._rounding = get_arithmetic(None, graph.format).default.quantizing
        self._batched = [value for value in graph.inputs if has_batch_axis(graph, value)]
        self._shaper = lru_cache(256)(self._find_shaper)
        self._unseen = set(graph.inputs)
        self._foreign_codes: dict[tuple[Value, np.dtype], QuantParams] = {}

    def share_codes(self, graphs: Sequence[Graph]) -> None:
        """Read arrays in the dtype of these graphs' quantized inputs as the first one's codes."""
        for graph in graphs:
            for mine, theirs in paired(self._graph.inputs, graph.inputs):
                if (quant := theirs.type.quant) is not None and quant.axis is None:
                    self._foreign_codes.setdefault((mine, quant.dtype), quant)

    def adapt(self, sample: Any, source: object, index: int) -> list[Feeds]:
        try:
            feeds = {}
            ready = not self._split
            for value, part in zip(self._graph.inputs, parts_for(self.names, sample), strict=True):
                array = part if type(part) is np.ndarray else as_array(part)
                shaper, fits = self._shaper(value, array.shape)
                feeds[value.name] = self._cast(value, shaper(array))
                ready = ready and fits
            return [feeds] if ready else self._rebatch(feeds)
        except QuantrefError as error:
            name = source.name(index) if isinstance(source, Samples) else f"sample {index}"
            raise QuantrefError(f"{name}: {error}") from None

    def cast_block(self, block: np.ndarray) -> np.ndarray:
        """Many samples in the only input's dtype. At a fault, `adapt` will name the sample."""
        [value] = self._graph.inputs
        if value.type.quant is None or value.type.quant.axis is None:
            with suppress(QuantrefError):
                return self._cast(value, block)
        return block

    def _find_shaper(
        self, value: Value, shape: tuple[int, ...]
    ) -> tuple[Callable[[np.ndarray], np.ndarray], bool]:
        """What arranges such an array for this input, and whether its batch then fits too."""
        fit = find_fit(self._graph, value, shape)
        if fit is None:
            raise QuantrefError(
                f"shape {list(shape)} does not suit input '{value.name}', "
                f"which takes {list(value.type.shape)}"
            )
        fits = matches(fit.shape[:1], value.type.shape[:1])
        if fit.axes is None:
            return lambda array: array.reshape(fit.shape), fits
        return lambda array: array.reshape(fit.shape).transpose(fit.axes).copy(), fits

    def _cast(self, value: Value, array: np.ndarray) -> np.ndarray:
        kind = value.type
        codes = self._foreign_codes.get((value, array.dtype), kind.quant)
        if codes is not None and codes != kind.quant:
            array = dequantize(array, codes)
        if array.dtype == kind.dtype:
            cast = array.copy() if self.copy else array
        elif array.dtype.kind not in "biuf" and not _is_narrow_number(array.dtype):
            raise QuantrefError(f"input '{value.name}' takes real numbers, not {array.dtype}")
        elif kind.quant is not None and array.dtype.newbyteorder() != kind.dtype:
            _require_finite(value, array)
            if value in self._unseen:
                self._unseen.remove(value)
                _warn_if_out_of_range(value, array)
            return quantize(array, kind.quant, self._rounding)
        else:
            with np.errstate(all="ignore"):
                cast = array.astype(kind.dtype)
            if not is_float(kind.dtype) and not np.array_equal(cast, array):
                raise QuantrefError(f"input '{value.name}' is {kind.dtype}: some values do not fit")
        if self._finite:
            _require_finite(value, cast)
        return cast

    def _rebatch(self, feeds: Feeds) -> list[Feeds]:
        """Cut a batch to the model's own size, or else into single examples."""
        counts = {len(feeds[value.name]) for value in self._batched}
        if len(counts) > 1:
            raise QuantrefError(f"its arrays hold different numbers of examples: {sorted(counts)}")
        if not counts:
            return [feeds]
        [count] = counts
        sizes = [value.type.shape[0] for value in self._batched]
        size = max((dim for dim in sizes if isinstance(dim, int)), default=1)
        step = 1 if self._split or count % size else size
        pieces: list[Feeds] = []
        for start in range(0, count, step):
            piece = dict(feeds) if step == size else Repeated(feeds)
            for value in self._batched:
                rows = feeds[value.name][start : start + step]
                piece[value.name] = rows if step == size else rows.repeat(size, axis=0)
            pieces.append(piece)
        return pieces


def _is_narrow_number(dtype: np.dtype) -> bool:
    return is_float(dtype) or is_integer(dtype)


def _warn_if_out_of_range(value: Value, array: np.ndarray) -> None:
    """Pixels that were meant as stored integers, or never normalized, would saturate unseen."""
    quant = value.type.params
    low, high = (quant.scale * (code - quant.zero_point) for code in integer_range(quant.dtype))
    low, high = low.min(), high.max()
    far_out = np.count_nonzero((array < 2 * low - high) | (array > 2 * high - low))
    if far_out > array.size / 10:
        warnings.warn(
            f"the samples go from {array.min():.4g} to {array.max():.4g}, but input '{value.name}' "
            f"holds only {low:.4g} to {high:.4g}: scale them as in training, or give its stored "
            f"integers as {quant.dtype}",
            stacklevel=2,
        )


def _require_finite(value: Value, array: np.ndarray) -> None:
    if array.dtype.kind not in "biu" and not np.isfinite(array).all():
        overflow = f"infinity, or a value too large for {array.dtype}"
        fault = "NaN" if np.isnan(array).any() else overflow
        raise QuantrefError(f"input '{value.name}' holds {fault}")
