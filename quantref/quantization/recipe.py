"""The steps from a prepared float graph to an integer one, in order."""

from collections.abc import Mapping
from dataclasses import replace

from threadpoolctl import threadpool_limits

from quantref.analysis.sources import Source, with_sources
from quantref.analysis.statistics import Statistics, TensorStatistics, collect
from quantref.analysis.workers import Workers
from quantref.formats.samples import Samples
from quantref.graph import Graph
from quantref.passes.layout import SUFFIX
from quantref.quantization.bias import active_ranges
from quantref.quantization.builder import Blueprint, build
from quantref.quantization.consumers import needed_bounds
from quantref.quantization.dataset import Dataset
from quantref.quantization.equalization import Factors, choose_factors, rewrite
from quantref.quantization.fitting import build_fitted
from quantref.quantization.masks import soften_masks
from quantref.quantization.observers import NEED_HISTOGRAMS
from quantref.quantization.options import Options
from quantref.quantization.overrides import resolve_overrides
from quantref.quantization.placement import place
from quantref.quantization.preparation import Prepared

Tensors = Mapping[str, TensorStatistics]

# Fitting keeps a few tensors on disk for each of its samples; this bounds the largest.
_FITTING_BYTES = 512 << 20
_FITTING_SAMPLES = range(16, 513)


class Recipe:
    """Runs the steps that settle the ranges once. `quantize` then builds at any precisions."""

    def __init__(
        self,
        prepared: Prepared,
        options: Options,
        data: Dataset | None,
        statistics: Statistics | None,
        workers: Workers,
    ) -> None:
        self._prepared = prepared
        self._options = options
        self._data = data
        self._workers = workers
        # The final check runs the float model again, on the weights that calibration packed.
        self.checkers = workers.sharing_weights()
        self.default = options.activations or prepared.target.activations
        self.overrides = resolve_overrides(prepared, options.overrides)
        graph, target = prepared.graph, prepared.target
        tensors = self._first_statistics(statistics)
        if target.full_integer and not options.is_weight_only:
            graph, tensors = soften_masks(graph, tensors)
        tensors = self._narrowed(graph, tensors)
        placement = place(graph, target, self.default, self.overrides, tensors)
        factors = Factors()
        if options.equalize and not options.is_weight_only:
            with threadpool_limits(1, "blas"):  # as in `build_fitted`
                factors = choose_factors(graph, tensors, placement, options)
        self._equalized = rewrite(graph, tensors, factors, placement, target)
        self.graph = self._equalized.graph
        self._active = active_ranges(graph, self._equalized.factors)
        self.overrides |= {
            name: self.overrides[parent]
            for name, parent in self._equalized.parents.items()
            if parent in self.overrides
        }
        self._tensors = self._with_histograms(self._narrowed(self.graph, self._equalized.tensors))

    def blueprint(self, chosen: Mapping[str, str]) -> Blueprint:
        """`chosen` adds to the user's overrides."""
        chosen = {**self.overrides, **chosen}
        target = self._prepared.target
        placement = place(self.graph, target, self.default, chosen, self._tensors)
        return Blueprint(self.graph, self._tensors, placement, target, self._options, self._active)

    def quantize(self, blueprint: Blueprint) -> Graph:
        options = self._options
        fits = options.compensate_rounding or options.correct_bias
        if fits and self._data is not None and not self.graph.states:
            feeds = self._data.shuffled[: self._fitting_count(self._data)]
            builder = build_fitted(blueprint, feeds, self._workers)
        else:
            builder = build(blueprint)
        graph = builder.finish()
        sources = {name: self._source(origin) for name, origin in builder.origins.items()}
        return with_sources(graph, {n: s for n, s in sources.items() if s and n in graph.values})

    def _first_statistics(self, given: Statistics | None) -> Tensors:
        if given is not None:
            return given.tensors
        if self._data is None or self._options.is_weight_only:
            return {}
        # Equalization would outdate the histograms, so they wait for it.
        histograms = self._options.observer in NEED_HISTOGRAMS and not self._options.equalize
        graph = self._prepared.graph
        feeds = self._observed(self._data)
        return collect(graph, feeds, self.checkers, histograms=histograms).tensors

    def _observed(self, data: Dataset) -> Samples:
        """Float sums mind their order, so it is the user's only for the observer that needs it."""
        return data.fitting if self._options.observer == "average" else data.shuffled

    def _narrowed(self, graph: Graph, tensors: Tensors) -> Tensors:
        if not self._options.consumer_ranges:
            return tensors
        is_wide = "int16" in (self.default, *self.overrides.values())
        bounds = needed_bounds(graph, tensors, 65536 if is_wide else 256)
        return {name: tensor.clipped(*bounds[name]) for name, tensor in tensors.items()}

    def _with_histograms(self, tensors: Tensors) -> Tensors:
        """Measure again what the observer needs and equalization changed. The extremes stand."""
        observer = self._options.observer
        field = "counts" if observer in NEED_HISTOGRAMS else "recent"
        placement = place(self.graph, self._prepared.target, self.default, self.overrides, tensors)
        names = [
            name
            for name, tensor in tensors.items()
            if getattr(tensor, field) is None
            and name not in self._equalized.exact
            and placement.is_coded(self.graph, self.graph.values[name])
        ]
        if observer == "minmax" or self._data is None or not names:
            return tensors
        fresh = collect(
            self.graph,
            self._observed(self._data),
            self._workers,
            names=names,
            stage="choosing ranges",
        )
        return dict(tensors) | {
            name: replace(tensors[name], counts=tensor.counts, recent=tensor.recent)
            for name, tensor in fresh.tensors.items()
        }

    def _fitting_count(self, data: Dataset) -> int:
        sizes = [
            tensor.rows * len(tensor.low) // len(data.fitting) for tensor in self._tensors.values()
        ]
        sizes += [value.type.size for value in self.graph.activations if value.type.is_static]
        count = _FITTING_BYTES // (4 * max(sizes, default=1) or 1)
        return min(max(count, _FITTING_SAMPLES[0]), _FITTING_SAMPLES[-1])

    def _source(self, name: str) -> Source | None:
        """The tensor of the user's model that a tensor of the equalized graph stands for."""
        factors = self._equalized.factors.get(name)
        if factors is not None:
            name = self._equalized.parents.get(name, name)  # A scaled copy stands for its parent.
        original = self._prepared.source.values.get(name.removesuffix(SUFFIX))
        if original is None or original.synthetic:
            return None
        is_moved = name != original.name or name in self._prepared.moved
        return Source(original.name, factors, is_moved)
