"""Keeping images channels-last from one spatial operator to the next.

A channels-first model has a Transpose on either side of each spatial operator. The one after it
sinks through the operators that follow, until it meets its inverse and both vanish. The value that
stands in for a tensor `name` in the new layout is called `name:nhwc`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from quantref.graph import Graph, Node, Operator, Value, apply, constant, make_node
from quantref.ops.binary import Binary
from quantref.ops.blocks import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth
from quantref.ops.codes import DynamicQuantize, Reinterpret
from quantref.ops.formulas.base import is_quantized
from quantref.ops.indexing import Select, Slice
from quantref.ops.movement import Concatenate, ExpandDims, Split, Tile, Transpose, View
from quantref.ops.normalization import AlongAxis, LayerNorm
from quantref.ops.padding import Pad
from quantref.ops.pooling import Pool2D
from quantref.ops.products import Conv2D, ConvTranspose2D
from quantref.ops.reductions import ArgExtreme, Reduction
from quantref.ops.resize import Resize2D
from quantref.ops.unary import Unary
from quantref.passes.engine import Replacement, transform
from quantref.passes.views import Perm, has_one_scale, inverse, only_moves, reshaped, transposed

SUFFIX = ":nhwc"
# What a writer adds to the name of a value that its file holds in another axis order.
TRANSPOSED = "_transposed"

_SPATIAL = (
    Conv2D,
    ConvTranspose2D,
    Pool2D,
    Resize2D,
    DepthToSpace,
    SpaceToDepth,
    BatchToSpace,
    SpaceToBatch,
)
_ELEMENTWISE = (Unary, Binary, Select, Reinterpret, DynamicQuantize)
_NORMALIZING = (AlongAxis, LayerNorm)
_WITH_AXES = (Concatenate, Split, Slice, Pad, Tile, Reduction, ArgExtreme, *_NORMALIZING)


def propagate_layout(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Transpose) for node in graph.nodes):
        return graph
    return transform(graph, _Sinker(graph).visit)


class _Sinker:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._results = {*graph.outputs, *(state.update for state in graph.states)}
        # Values that descend from a spatial operator. Only a Transpose of one of these sinks:
        # any other has no inverse waiting for it.
        self._images: set[Value] = set()
        self._transposes: dict[tuple[Value, Perm], Value] = {}

    def visit(self, old: Node, node: Node) -> Replacement:
        op = node.op
        if isinstance(op, Transpose):
            return self._merged(node, op.perm)
        if isinstance(op, (*_ELEMENTWISE, *_WITH_AXES, View)):
            if (sunk := self._sink(node)) is not None:
                return sunk
            if self._images.isdisjoint(node.inputs):
                return None
        elif not isinstance(op, _SPATIAL):
            return None
        node = self._named_after_transpose(old, node)
        self._images.update(node.outputs)
        return node.outputs

    def _merged(self, node: Node, perm: Perm) -> Value | None:
        if not only_moves(node):
            return None
        [x] = node.inputs
        if x.producer is None or not isinstance(x.producer.op, Transpose):
            return self._transposes.setdefault((x, perm), node.output)
        return self._transposed(x, perm)

    def _named_after_transpose(self, old: Node, node: Node) -> Node:
        """The node, named for the tensor that its result becomes if it has no name of its own."""
        if len(old.outputs) > 1 or not old.output.synthetic or old.output in self._results:
            return node
        for user in self._graph.users[old.output]:
            if isinstance(user.op, Transpose) and not user.output.synthetic:
                output = Value(user.output.name + SUFFIX, node.output.type)
                return Node(node.op, node.inputs, [output], node.name or user.name)
        return node

    def _transposed(self, x: Value, perm: Perm) -> Value:
        """One result for each request, however many nodes make it."""
        if (x, perm) not in self._transposes:
            self._transposes[x, perm] = transposed(x, perm)
        return self._transposes[x, perm]

    def _sinking_perm(self, value: Value, rank: int) -> Perm | None:
        node = value.producer
        if node is None or not isinstance(node.op, Transpose) or value.type.rank != rank:
            return None
        return node.op.perm if node.inputs[0] in self._images and only_moves(node) else None

    def _sink(self, node: Node) -> Sequence[Value] | None:
        """The node's outputs, computed before the Transpose that one of its operands has."""
        op = node.op
        # The fill of a Pad is no tensor of the layout.
        tensors = node.inputs[:1] if isinstance(op, Pad) else node.inputs
        rank = max(value.type.rank for value in tensors)
        perm = next(filter(None, (self._sinking_perm(value, rank) for value in tensors)), None)
        if perm is None or not has_one_scale(*node.outputs):
            return None
        if isinstance(op, _NORMALIZING) and is_quantized(node):
            return None  # a runtime's formula may depend on the axis
        if isinstance(op, View):
            return self._sink_through_view(node, perm)
        operands = [self._unpermuted(value, perm) for value in tensors]
        inner = make_node(
            _permuted(op, perm),
            [*operands, *node.inputs[len(tensors) :]],
            quants=[value.type.quant for value in node.outputs],
            name=node.name,
        )
        if isinstance(op, Reduction | ArgExtreme) and not op.keep_dims:
            axes = op.distinct_axes(rank) if isinstance(op, Reduction) else (op.axis % rank,)
            kept = [source for axis, source in enumerate(perm) if axis not in axes]
            perm = inverse(inverse(kept))
        return [
            self._restored(*pair, perm) for pair in zip(inner.outputs, node.outputs, strict=True)
        ]

    def _unpermuted(self, x: Value, perm: Perm) -> Value:
        """The value that `perm` turns into x, once x is broadcast to that rank."""
        if all(dim == 1 for dim in x.type.shape):
            return x
        if missing := len(perm) - x.type.rank:
            expanded = apply(ExpandDims(tuple(range(missing))), x)
            kind = expanded.type
            x = expanded if x.data is None else constant(x.data.reshape(kind.dims), kind.quant)
        return self._transposed(x, inverse(perm))

    def _restored(self, inner: Value, original: Value, perm: Perm) -> Value:
        """The value in the layout of `original`, for the readers that need that."""
        self._images.add(inner)
        if inner.type.rank == 0 or perm == tuple(range(len(perm))):
            return inner
        if not original.synthetic:
            inner.name = original.name + SUFFIX
        return apply(Transpose(perm), inner)

    def _sink_through_view(self, node: Node, perm: Perm) -> Sequence[Value] | None:
        [x] = node.inputs
        order = _view_order(x.type.shape, node.output.type.shape, perm)
        if order is None or not only_moves(node):
            return None
        source = self._transposed(x, inverse(perm))
        inner = reshaped(source, tuple(node.output.type.shape[axis] for axis in order))
        if inner is None:
            return None
        if inner is source:
            return [transposed(source, inverse(order))]
        return [self._restored(inner, node.output, inverse(order))]


def _permuted(op: Any, perm: Perm) -> Operator:
    """The operator that does to a tensor what `op` does to its transpose by `perm`."""

    def reordered(items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(items[axis] for axis in inverse(perm))

    if isinstance(op, Pad):
        return replace(op, pads=reordered(op.pads))
    if isinstance(op, Tile):
        return replace(op, repeats=reordered(op.repeats))
    if isinstance(op, Slice):
        axes = range(len(op.starts)) if op.axes is None else op.axes
        return replace(op, axes=tuple(perm[axis] for axis in axes))
    if isinstance(op, Reduction | LayerNorm):
        return replace(op, axes=tuple(sorted(perm[axis] for axis in op.axes)))
    return op if isinstance(op, _ELEMENTWISE) else replace(op, axis=perm[op.axis])


def _view_order(before: Sequence[Any], after: Sequence[Any], perm: Perm) -> Perm | None:
    """The axes of a view of a transposed tensor, in the order that they have in memory.

    None if the view merges axes that are not neighbours there.
    """
    # Each run of axes of the input has as many elements as the matching run of the view.
    sources = [axis for axis, dim in enumerate(before) if dim != 1]
    targets = [axis for axis, dim in enumerate(after) if dim != 1]
    stored = sorted(sources, key=perm.__getitem__)
    runs: list[tuple[int, list[int]]] = []
    while sources and targets:
        merged, split = [sources.pop(0)], [targets.pop(0)]
        have, want = before[merged[0]], after[split[0]]
        while have != want:
            if not (isinstance(have, int) and isinstance(want, int) and have and want):
                return None
            if not (sources if have < want else targets):
                return None
            if have < want:
                merged.append(sources.pop(0))
                have *= before[merged[-1]]
            else:
                split.append(targets.pop(0))
                want *= after[split[-1]]
        place = stored.index(merged[0])
        if stored[place : place + len(merged)] != merged:
            return None
        runs.append((place, split))
    if sources or targets:
        return None
    order = [axis for _, split in sorted(runs) for axis in split]
    # A dimension of 1 fits anywhere: keep it in front of the axis that it precedes in the view.
    for axis in reversed(range(len(after))):
        if after[axis] == 1:
            place = order.index(axis + 1) if axis + 1 in order else len(order)
            order.insert(place if axis else 0, axis)
    return tuple(order)
