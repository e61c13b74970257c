"""A graph cut into parts that run alone, so that one layer's error stays apart from the others'."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from quantref.arithmetic.dtypes import is_byte, is_float, is_integer
from quantref.graph import Graph, Node, Value
from quantref.ops.codes import Reinterpret
from quantref.ops.movement import Identity, Transpose
from quantref.ops.products import Product
from quantref.ops.unary import Dequantize, Quantize
from quantref.passes.qdq import fold_quantization
from quantref.runtime import Interpreter
from quantref.runtime.numpy_backend import NumpyBackend

Tensors = dict[str, np.ndarray]

# Operators that only store a tensor in another way.
PLUMBING = (Quantize, Dequantize, Transpose, Reinterpret, Identity)


def resting_state(graph: Graph) -> Tensors:
    """The real zeros that recurrent state starts from."""
    return {state.variable.name: state.at_rest() for state in graph.states}


def holds_codes(value: Value) -> bool:
    """ONNX's dynamic and blocked quantization have codes without a scale in their type."""
    kind = value.type
    return kind.quant is not None or (is_integer(kind.dtype) and kind.dtype.itemsize == 1)


def is_quantized(graph: Graph) -> bool:
    return any(map(holds_codes, graph.values.values()))


def varying_values(graph: Graph) -> set[Value]:
    """The values that depend on an input; not weights on their way to a layer."""
    varying = set(graph.inputs)
    for node in graph.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    return varying


def visible_tensors(graph: Graph) -> list[str]:
    """What a runtime holds. A float tensor between a pair's two halves may never exist."""
    varying = varying_values(graph)
    values = [value for value in graph.activations if value in varying]
    if graph.format is not None:
        values = [value for value in values if not value.synthetic]
    if graph.format != "tflite" and any(value.type.quant for value in values):
        values = [value for value in values if value.type.quant or value in graph.outputs]
    return [value.name for value in values]


def trace_from_rest(model: Interpreter, feeds: Tensors, names: Iterable[str]) -> Tensors:
    model.reset()
    return model.trace(feeds, names)


def host_backend(model: Interpreter) -> str:
    """The backend for a model's segments. Hundreds of small interpreters do not suit a device."""
    return "numpy" if isinstance(model.backend, NumpyBackend) else "cpu"


class Segment:
    """What computes one tensor from `inputs`, the names of the nearest cuts above it."""

    def __init__(
        self, graph: Graph, inputs: Iterable[str], open_graph: Callable[[Graph], Interpreter]
    ) -> None:
        self.graph = graph
        self.inputs = tuple(inputs)
        self._open_graph = open_graph

    @cached_property
    def _interpreter(self) -> Interpreter:
        return self._open_graph(self.graph)

    def run(self, tensors: Mapping[str, np.ndarray]) -> np.ndarray:
        feeds = {}
        for name, value in zip(self.inputs, self.graph.inputs, strict=True):
            array = tensors[name]
            if array.dtype != value.type.dtype:
                # The runtime holds these codes with the other sign: see `_is_alias`.
                array = (array.view(np.uint8) ^ 128).view(value.type.dtype)
            feeds[value.name] = array
        return self._interpreter.run(feeds)[self.graph.outputs[0].name]


def main_node(segment: Segment) -> Node:
    """The node that a user would name this segment after."""
    return min(
        reversed(segment.graph.nodes),
        key=lambda node: (not isinstance(node.op, Product), isinstance(node.op, PLUMBING)),
    )


def operator_name(segment: Segment | None) -> str:
    return "Input" if segment is None else main_node(segment).op.name


class Segments:
    """A segment for each of `names` and each output, in running order. State stays at rest."""

    def __init__(self, model: Interpreter, names: Iterable[str], backend: str) -> None:
        wanted = {*names, *(value.name for value in model.graph.outputs)}
        in_order = [value.name for value in model.graph.activations if value.name in wanted]
        # What a runtime folds depends on the whole graph, so fold first, and never again.
        graph = fold_quantization(model.graph, model.arithmetic, in_order)
        arithmetic = replace(model.arithmetic, folding=None)
        open_graph = partial(Interpreter, backend=backend, arithmetic=arithmetic, threads=1)
        self.state = resting_state(graph)
        sources = [*graph.inputs, *(state.variable for state in graph.states)]
        cuts = {value: value.name for value in (*sources, *graph.outputs) if value.data is None}
        self.by_name: dict[str, Segment] = {}
        varying = varying_values(graph)
        for node in graph.nodes:
            if node.output in cuts and _is_alias(node) and node.inputs[0] in varying:
                # Later readers of the held tensor get it back from the one that is shown.
                cuts.setdefault(node.inputs[0], node.output.name)
            for value in node.outputs:
                # Cutting where floats fork keeps a residual stream's segments from overlapping.
                if value in varying and len(graph.users[value]) > 1 and is_float(value.type.dtype):
                    cuts.setdefault(value, value.name)
                if cuts.get(value) == value.name:
                    inputs = _nearest_cuts(value, cuts)
                    names = [cuts[source] for source in inputs]
                    self.by_name[value.name] = Segment(Graph(inputs, [value]), names, open_graph)
        self._depths = {name: depth for depth, name in enumerate(self.by_name)}

    def run(self, feeds: Tensors, forced: Tensors | None = None) -> Tensors:
        """Every segment's result. Where a tensor is `forced`, later segments read that instead."""
        results = feeds | self.state
        read = results | (forced or {})
        for name, segment in self.by_name.items():
            results[name] = segment.run(read)
            read.setdefault(name, results[name])
        return results

    def above(self, name: str, is_known: Callable[[str], bool]) -> tuple[list[str], list[str]]:
        """The segments that compute `name` from known tensors, in order; and those tensors."""
        needed = [name]
        known: list[str] = []
        seen = {name}
        for each in needed:
            for source in self.by_name[each].inputs:
                if source not in seen:
                    seen.add(source)
                    is_source = source not in self.by_name or is_known(source)
                    (known if is_source else needed).append(source)
        return sorted(needed, key=self._depths.__getitem__), known

    def alone(self, name: str, tensors: Tensors) -> np.ndarray:
        """One segment's result. The forks above it are computed too, if `tensors` lacks them."""
        return self._compute(self.above(name, tensors.__contains__)[0], ChainMap({}, tensors))

    def derive(self, name: str, tensors: Tensors, changed: Tensors) -> np.ndarray:
        """One tensor, once those above it are `changed`, given the results of a `run`."""
        if name in changed or name not in self.by_name or not changed:
            return changed.get(name, tensors[name])
        first = min(self._depths.get(each, -1) for each in changed)
        needed, _ = self.above(name, lambda each: each in changed or self._depths[each] < first)
        return self._compute(needed, ChainMap({}, changed, tensors))

    def _compute(self, names: list[str], read: ChainMap[str, np.ndarray]) -> np.ndarray:
        for name in names:
            read[name] = self.by_name[name].run(read)
        return read[names[-1]]

    def rerun(self, tensors: Tensors, changed: Tensors) -> Tensors:
        """The tensors that `changed` alters, itself included, given the results of a `run`."""
        altered = dict(changed)
        read = tensors | changed
        for name, segment in self.by_name.items():
            if name not in changed and any(source in altered for source in segment.inputs):
                altered[name] = read[name] = segment.run(read)
        return altered


def _is_alias(node: Node) -> bool:
    """Whether the node only shows a tensor that the runtime holds under another name or sign."""
    if not isinstance(node.op, Quantize) or node.inputs[0].type.quant is None:
        return isinstance(node.op, Identity)
    held, shown = node.inputs[0].type.params, node.output.type.params
    offset = 128 if held.dtype == np.uint8 else -128
    return bool(
        is_byte(held.dtype)
        and is_byte(shown.dtype)
        and held.dtype != shown.dtype
        and held.axis is shown.axis is None
        and (held.scale, held.zero_point) == (shown.scale, shown.zero_point + offset)
    )


def _nearest_cuts(result: Value, cuts: Mapping[Value, str]) -> list[Value]:
    inputs: dict[Value, None] = {}
    seen = {result}
    stack = [result]
    while stack:
        node = stack.pop().producer
        for value in () if node is None else node.inputs:
            if cuts.get(value, result.name) != result.name:
                inputs[value] = None
            elif value not in seen:
                seen.add(value)
                stack.append(value)
    return list(inputs)
