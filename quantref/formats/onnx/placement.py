"""Where each value of a graph lies in the file that is being written, and in which axis order.

A Transpose only changes that order. It becomes a node when an operator needs another order than
the one at hand, so the Transposes around channels-last operators cancel without a trace.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from quantref.arithmetic import QuantParams
from quantref.errors import require
from quantref.formats.onnx.emitter import Emitter, Input, int64s
from quantref.formats.onnx.tensors import code_of
from quantref.graph import UNKNOWN, Dim, Graph, Node, Operator, Value
from quantref.graph.dims import CHANNELS_FIRST

# Axis i of the file's tensor is axis `layout[i]` of the value.
Layout = tuple[int, ...]


class Placed(NamedTuple):
    name: str
    layout: Layout


def natural(value: Value) -> Layout:
    return tuple(range(value.type.rank))


class Placement:
    def __init__(
        self, graph: Graph, emit: Emitter, inputs: Sequence[str], outer: "Placement | None" = None
    ) -> None:
        """`inputs` are the names of the graph's inputs. A branch has an `outer` graph."""
        self.emit = emit
        self.graph = graph
        # The first layout of each value is the one that it was computed in.
        self.codes_of: dict[Value, dict[Layout, str]] = {}
        # Dequantized constants, which can still be stored in whichever layout their user needs.
        self.weights: dict[Value, Value] = {}
        self._reals: dict[tuple[Value, Layout], str] = {}
        self._lengths: dict[Dim, str] = {}
        self._symbols: dict[str, tuple[str, int]] = dict(outer._symbols) if outer else {}
        for value, name in zip(graph.inputs, inputs, strict=True):
            self.place(value, Placed(name, natural(value)))
            for axis, dim in enumerate(value.type.shape):
                self._symbols.setdefault(str(dim), (name, axis))

    def place(self, value: Value, codes: Placed) -> None:
        self.codes_of[value] = {codes.layout: codes.name}

    def place_real(self, value: Value, real: Placed) -> None:
        """Place a value, given the floats that it stands for."""
        if value.type.quant is None:
            return self.place(value, real)
        name = self.quantize(real.name, value.type.quant, real.layout)
        return self.place(value, Placed(name, real.layout))

    def source(self, value: Value) -> Layout:
        """The layout that a value was computed in."""
        is_stored = value.data is not None or value in self.weights
        return natural(value) if is_stored else next(iter(self.codes_of[value]))

    def layout(self, *values: Value) -> Layout:
        """The layout for an operator that can work in any: images stay channels-first."""
        widest = natural(max(values, key=lambda value: value.type.rank))
        is_image = any(
            self.source(value) == CHANNELS_FIRST and widest not in self.codes_of[value]
            for value in values
        )
        return CHANNELS_FIRST if is_image and len(widest) == 4 else widest

    def codes(self, value: Value, layout: Layout | None = None) -> str:
        """The value as it is stored. A longer layout adds leading axes, as broadcasting does."""
        layout = _fitted(value, layout)
        if value in self.weights:
            return self.real(self.weights[value], layout)
        placed = self.codes_of.setdefault(value, {})
        if layout not in placed:
            placed[layout] = self._rearranged(value, layout)
        return placed[layout]

    def real(self, value: Value, layout: Layout | None = None) -> str:
        """The value, dequantized if need be."""
        layout, quant = _fitted(value, layout), value.type.quant
        if quant is None:
            return self.codes(value, layout)
        if (value, layout) not in self._reals:
            codes = self.codes(value, layout)
            added = len(layout) - value.type.rank
            axes = tuple(axis - added for axis in layout)
            self._reals[value, layout] = self.dequantize(codes, quant, axes)
        return self._reals[value, layout]

    def quantize(self, real: str, quant: QuantParams, layout: Layout) -> str:
        return self._linear("QuantizeLinear", real, quant, layout)

    def dequantize(self, codes: str, quant: QuantParams, layout: Layout) -> str:
        return self._linear("DequantizeLinear", codes, quant, layout)

    def _linear(self, kind: str, x: str, quant: QuantParams, layout: Layout) -> str:
        axis = None if quant.axis is None else layout.index(quant.axis)
        # onnxruntime's exact mode fails on weights that share a zero point, so none is shared.
        zero_point = quant.zero_point.astype(quant.dtype)
        stored = self.emit.store(zero_point, self.emit.names.fresh("zero_point"))
        return self.emit(kind, x, quant.scale, stored, axis=axis)

    def _rearranged(self, value: Value, layout: Layout) -> str:
        added, placed = len(layout) - value.type.rank, self.codes_of[value]
        if value.data is not None:
            array = value.data.reshape((1,) * added + value.data.shape).transpose(layout)
            return self.emit.store(array, self.emit.names.fresh(value.name))
        source = next(iter(placed))
        # onnxruntime fuses best where every operator has its own dequantize and quantize pair.
        quant = value.type.quant if value.type.quant and value.type.quant.axis is None else None
        x = placed[source] if quant is None else self.real(value, source)
        if added:
            x = self.emit("Unsqueeze", x, int64s(range(added)))
            source = (*range(added), *(axis + added for axis in source))
        shape = (1,) * added + value.type.shape
        if long_axes(shape, source) == long_axes(shape, layout) and value.type.is_static:
            x = self.emit("Reshape", x, int64s(shape[axis] for axis in layout), allowzero=1)
        else:
            x = self.emit("Transpose", x, perm=[source.index(axis) for axis in layout])
        return x if quant is None else self.quantize(x, quant, layout)

    def cast(self, x: str, source: np.dtype, target: np.dtype) -> str:
        return x if source == target else self.emit("Cast", x, to=code_of(target))

    def shape(self, dims: Sequence[Dim]) -> Input:
        """A vector of dimensions. Symbolic ones are computed from the shapes of the inputs."""
        if all(isinstance(dim, int) for dim in dims):
            return int64s(dims)
        return self.emit("Concat", *map(self._length, dims), axis=0)

    def _length(self, dim: Dim) -> Input:
        if isinstance(dim, int):
            return int64s([dim])
        require(dim != UNKNOWN, "it needs a dimension that is not known")
        if dim not in self._lengths:
            terms = []
            for names, factor in dim.terms:
                number = [] if names and factor == 1 else [int64s([factor])]
                terms.append(self._combined("Mul", [*map(self._symbol, names), *number]))
            self._lengths[dim] = self._combined("Add", terms)
        return self._lengths[dim]

    def _combined(self, kind: str, operands: Sequence[Input]) -> Any:
        return reduce(lambda a, b: self.emit(kind, a, b), operands)

    def _symbol(self, name: str) -> str:
        require(name in self._symbols, f"no input has the dimension '{name}'")
        source, axis = self._symbols[name]
        return self.emit("Shape", source, start=axis, end=axis + 1)


def _fitted(value: Value, layout: Layout | None) -> Layout:
    """Broadcasting needs no added axes in the natural order, nor for a single element."""
    is_single = all(dim == 1 for dim in value.type.shape) and len(layout or ()) > value.type.rank
    if layout is None or is_single or layout == tuple(range(len(layout))):
        return natural(value)
    return layout


def long_axes(shape: Sequence[Dim], layout: Layout) -> list[int]:
    """Two layouts hold their elements in the same order if they agree on this."""
    return [axis for axis in layout if shape[axis] != 1]


# A writer returns its outputs as real values: a bare name is in the natural order. It returns None
# if it has placed them itself.
Result = str | Placed
Writer = Callable[[Placement, Node, Any], Result | list[Result] | None]
WRITERS: dict[type[Operator], Writer] = {}


def writes(*kinds: type[Operator]) -> Callable[[Writer], Writer]:
    """Register a function of the placement, the node and its operator."""

    def register(writer: Writer) -> Writer:
        WRITERS.update(dict.fromkeys(kinds, writer))
        return writer

    return register
