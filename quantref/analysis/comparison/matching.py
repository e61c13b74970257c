"""Which tensor of the reference each tensor of another model stands for.

Our own metadata says so, where there is any. Otherwise names do; and failing those, structure:
each layer runs alone on the reference's values, and its result is sought just below its inputs.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from quantref.analysis.comparison.values import energy, is_real, likeness, to_real, to_stored
from quantref.analysis.segments import (
    PLUMBING,
    Segment,
    Segments,
    Tensors,
    main_node,
    varying_values,
)
from quantref.analysis.sources import Source, read_sources
from quantref.errors import require
from quantref.formats.samples.naming import paired
from quantref.graph import Graph, Operator, Value
from quantref.graph.dims import CHANNELS_FIRST, CHANNELS_LAST
from quantref.ops.products import Product
from quantref.ops.unary import Dequantize, Quantize
from quantref.passes.layout import SUFFIX, TRANSPOSED
from quantref.passes.qdq import fold_quantization
from quantref.runtime import Interpreter

# The relative squared error below which two tensors are taken to be the same one.
_ALIKE = 0.1
_BEYOND_DOUBT = 0.01
_PARALLEL = 0.999
_SEARCHED_TENSORS = 64
_LAYOUTS = (CHANNELS_LAST, CHANNELS_FIRST)


@dataclass(frozen=True, eq=False)
class Match:
    """`tensor` holds `source`, transposed by `axes` and multiplied by `factors`."""

    tensor: Value
    source: Value
    axes: tuple[int, ...] | None = None
    factors: np.ndarray | None = None

    def from_source(self, real: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        arranged = (real if self.axes is None else real.transpose(self.axes)).reshape(shape)
        return arranged if self.factors is None else arranged * self.factors

    def unscaled(self, real: np.ndarray) -> np.ndarray:
        return real if self.factors is None else real / self.factors

    def to_source(self, real: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        real = self.unscaled(real)
        if self.axes is None:
            return real.reshape(shape)
        return real.reshape([shape[axis] for axis in self.axes]).transpose(np.argsort(self.axes))


class _Fit(NamedTuple):
    """A tensor's distance from a candidate source, with and without rounding that to its type.

    The first lets a tensor with a bad range find its source. So does `cosine`, if the tensor's
    codes were copied without regard to its scale.
    """

    match: Match
    rounded: float
    unrounded: float
    cosine: float

    @property
    def is_alike(self) -> bool:
        is_copied = self.match.tensor.type.quant is not None and self.cosine > _PARALLEL
        return self.rounded < _ALIKE or is_copied


def channel_axis(reference: Graph, match: Match) -> int:
    """Of the matched tensor. ONNX files hold images channels-first; all else has them last."""
    source = match.source
    if source.type.rank != 4:
        return -1
    is_first = reference.format == "onnx" and not (source.synthetic or source.name.endswith(SUFFIX))
    axis = 1 if is_first else 3
    if match.axes is not None:
        return match.axes.index(axis)
    # Otherwise the two differ in axes of length 1 at most.
    shapes = source.type.shape, match.tensor.type.shape
    return axis if shapes[0][1:] == shapes[1][1:] else -1


def layer_tensors(model: Interpreter) -> list[Value]:
    """The real activations that the runtime holds, but for the float halves of pairs."""
    graph = model.graph
    varying = varying_values(graph)
    held = fold_quantization(graph, model.arithmetic).values

    def is_layer(value: Value) -> bool:
        if value.synthetic and graph.format is not None and not _is_quantize(value):
            return False
        if value.type.quant is not None:
            return True
        if value.producer is None or isinstance(value.producer.op, Dequantize):
            return False
        is_read = any(not isinstance(node.op, Quantize) for node in graph.users[value])
        return value.name in held and (is_read or value in graph.outputs)

    return [v for v in graph.activations if v in varying and is_real(v.type) and is_layer(v)]


def _is_quantize(value: Value) -> bool:
    return value.producer is not None and isinstance(value.producer.op, Quantize)


def arrangements(source: Sequence[int], shape: Sequence[int]) -> list[tuple[int, ...] | None]:
    """The transpositions that give `shape`, but for axes of length 1. None stands for none."""

    def squeezed(lengths: Sequence[int]) -> list[int]:
        return [length for length in lengths if length != 1]

    found: list[tuple[int, ...] | None] = [None] if squeezed(source) == squeezed(shape) else []
    # A matrix product may take all leading axes as its rows.
    is_rows = 2 in (len(source), len(shape)) and tuple(source[-1:]) == tuple(shape[-1:])
    if not found and is_rows and math.prod(source) == math.prod(shape):
        return [None]
    if len(source) == 4:
        found += [axes for axes in _LAYOUTS if [source[axis] for axis in axes] == list(shape)]
    return found


def match_tensors(
    reference: Interpreter, other: Interpreter, feeds: Sequence[Tensors], backend: str
) -> tuple[list[Match], list[Value]]:
    """The matches in running order, and the quantized tensors without one, from one sample."""
    return _Matcher(reference, other, feeds, backend).run()


class _Matcher:
    def __init__(
        self, reference: Interpreter, other: Interpreter, feeds: Sequence[Tensors], backend: str
    ) -> None:
        self._reference, self._graph = reference.graph, other.graph
        varying = varying_values(reference.graph)
        real = [v for v in reference.graph.activations if v in varying and is_real(v.type)]
        self._order = {value: index for index, value in enumerate(real)}
        reference.reset()
        self._truth = reference.trace(feeds[0], [value.name for value in real])
        self._tensors = layer_tensors(other)
        self._segments = Segments(other, [value.name for value in self._tensors], backend)
        self._values = dict(feeds[1]) | self._segments.state
        self._stated = read_sources(other.graph)
        self._is_equalized = any(each.factors is not None for each in self._stated.values())
        self._inputs = dict(paired(other.graph.inputs, reference.graph.inputs))
        self._outputs = dict(paired(other.graph.outputs, reference.graph.outputs))
        # For each tensor, the latest tensor of the reference that it is known to follow from.
        self._origins = {mine.name: theirs for mine, theirs in self._inputs.items()}

    def run(self) -> tuple[list[Match], list[Value]]:
        found: dict[Value, _Fit] = {}
        wanted = {value.name: value for value in self._tensors}
        inputs = dict.fromkeys(value.name for value in self._graph.inputs)
        for name, segment in (inputs | self._segments.by_name).items():
            if segment is not None:
                self._values[name] = segment.run(self._values)
                known = [self._origins[each] for each in segment.inputs if each in self._origins]
                if known:
                    self._origins[name] = max(known, key=lambda v: self._order.get(v, -1))
            if name in wanted and (fit := self._best_fit(wanted[name], segment)) is not None:
                found[wanted[name]] = fit
                self._adopt(fit.match)
        # A tensor that the reference fuses away takes its successor's source, but fits it badly.
        taken = {fit.match.source for fit in found.values() if fit.is_alike}
        matches = {
            value: fit.match
            for value, fit in found.items()
            if fit.is_alike or fit.match.source not in taken or self._named(value)
        }
        unmatched = [value for value in self._tensors if value not in matches and value.type.quant]
        return list(matches.values()), unmatched

    def _adopt(self, match: Match) -> None:
        """Go on from the reference's own values, so that no error carries into later matches."""
        name = match.tensor.name
        self._origins[name] = match.source
        truth = to_real(match.source.type, self._truth[match.source.name])
        expected = match.from_source(truth, self._values[name].shape)
        self._values[name] = to_stored(match.tensor.type, expected)

    def _best_fit(self, value: Value, segment: Segment | None) -> _Fit | None:
        # The metadata has the names that tensors had before a writer changed their layout.
        names = (value.name, value.name + SUFFIX, value.name.removesuffix(TRANSPOSED))
        stated = next(filter(None, map(self._stated.get, names)), None)
        if stated is not None and stated.name in self._truth:
            return _best(self._fits(value, self._reference.values[stated.name], stated))
        named = _best(fit for source in self._named(value) for fit in self._fits(value, source))
        origin = self._origins.get(value.name)
        if self._is_equalized and segment is not None and value not in self._outputs:
            # Without metadata, a tensor's factors are unknown; but a model's input has none.
            follows_input = origin in self._reference.inputs and _only_stores(segment)
            if not follows_input:
                return None
        if segment is None or origin is None or (named is not None and named.is_alike):
            return named
        products = sum(isinstance(node.op, Product) for node in segment.graph.nodes)
        kind, only_stores = _kind(main_node(segment).op), _only_stores(segment)
        # Clipped to a gate's range, many a tensor looks like the gate. So a likeness counts only
        # if the reference runs the same operator on the way, or if it is beyond doubt.
        nearby = _best(
            fit
            for source, kinds in self._below(origin, products)
            for fit in self._fits(value, source)
            if only_stores or kind in kinds or fit.unrounded < _BEYOND_DOUBT
        )
        if nearby is not None and nearby.is_alike:
            return nearby
        # A bad range can ruin a quantized layer beyond recognition.
        return named or (nearby if products and value.type.quant is not None else None)

    def _named(self, value: Value) -> list[Value]:
        """The tensors that share a name or a role with this one, or with its float twins."""
        twins = [value]
        if value.producer is not None and _is_quantize(value):
            twins.append(value.producer.inputs[0])
        twins += [n.output for n in self._graph.users[value] if isinstance(n.op, Dequantize)]
        roles = self._inputs | self._outputs
        found = [roles[twin] for twin in twins if twin in roles]
        values = self._reference.values
        names = [twin.name for twin in twins if twin.name in values and not twin.synthetic]
        found += [values[name] for name in names if not values[name].synthetic]
        return [source for source in found if source.name in self._truth]

    def _below(self, origin: Value, products: int) -> Iterator[tuple[Value, Set[type]]]:
        """The nearest tensors that follow from `origin` through at most that many products.

        Each comes with the kinds of operator on the way to it.
        """
        queue = deque([(origin, 0, frozenset[type]())])
        seen = {origin}
        for _ in range(_SEARCHED_TENSORS):
            if not queue:
                return
            value, passed, kinds = queue.popleft()
            if value in self._order and (value is not origin or not products):
                yield value, kinds
            for node in self._reference.users[value]:
                count = passed + isinstance(node.op, Product)
                fresh = [output for output in node.outputs if output not in seen]
                if count <= products:
                    seen.update(fresh)
                    queue.extend((output, count, kinds | {_kind(node.op)}) for output in fresh)

    def _fits(self, value: Value, source: Value, stated: Source | None = None) -> Iterator[_Fit]:
        """One for each layout in which `value` could hold `source`."""
        truth, stored = self._truth[source.name], self._values[value.name]
        for axes in arrangements(truth.shape, stored.shape):
            match = Match(value, source, axes, _factors(stated, axes, truth, stored))
            expected = match.from_source(to_real(source.type, truth), stored.shape)
            rounded = to_real(value.type, to_stored(value.type, expected))
            actual = to_real(value.type, stored)
            distances = _distance(rounded, actual), _distance(expected, actual)
            yield _Fit(match, *distances, likeness(expected, actual).cosine)


def _only_stores(segment: Segment) -> bool:
    return all(isinstance(node.op, PLUMBING) or node.op.is_view for node in segment.graph.nodes)


def _kind(op: Operator) -> type:
    return Product if isinstance(op, Product) else type(op)


def _best(fits: Iterable[_Fit]) -> _Fit | None:
    """Clipping can stand in for an activation: the unrounded values tell the two apart."""
    return min(
        fits,
        key=lambda fit: (
            not fit.is_alike,
            fit.rounded + 0.1 * fit.unrounded + 1e-6 * fit.match.source.synthetic,
        ),
        default=None,
    )


def _factors(
    stated: Source | None, axes: tuple[int, ...] | None, source: np.ndarray, tensor: np.ndarray
) -> np.ndarray | None:
    """The stated channel factors, shaped to broadcast against the tensor."""
    if stated is None or stated.factors is None:
        return None
    count = stated.factors.size
    axis = 1 if stated.channels_last else source.ndim - 1
    require(
        count == 1 or source.shape[axis : axis + 1] == (count,),
        f"'{stated.name}' does not have {count} channels: the model was made from another one",
    )
    if axes is not None:
        axis = axes.index(axis)
    elif source.shape != tensor.shape and count > 1:
        axis = tensor.ndim - 1 - tensor.shape[::-1].index(count)
    return stated.factors.reshape([-1 if each == axis else 1 for each in range(tensor.ndim)])


def _distance(expected: np.ndarray, actual: np.ndarray) -> float:
    return energy(actual - expected) / (max(energy(expected), energy(actual)) or 1)
