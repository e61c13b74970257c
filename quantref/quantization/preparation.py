"""The float graph that the quantizer works on: fused, channels-last, in the target's operators."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from quantref.analysis.workers import Workers
from quantref.arithmetic import dequantize, get_arithmetic
from quantref.arithmetic.dtypes import is_float
from quantref.errors import QuantrefError, require
from quantref.formats.models import codec
from quantref.formats.samples import Feeds, Samples, SampleSource, feeds_for
from quantref.formats.samples.sources import open_source
from quantref.graph import Graph, Node, Value, apply, constant, make_node
from quantref.graph.dims import CHANNELS_FIRST, CHANNELS_LAST
from quantref.ops.activation import LINEAR
from quantref.ops.binary import Add, Divide, Multiply, SquaredDifference, Subtract
from quantref.ops.codes import DynamicQuantize
from quantref.ops.movement import Transpose, View
from quantref.ops.products import Product
from quantref.ops.reductions import Mean
from quantref.ops.unary import HardSigmoid, Silu
from quantref.passes import optimize, specialize
from quantref.passes.engine import Match, rewrite, rule, transform
from quantref.quantization.dataset import as_examples
from quantref.quantization.equalization import UNIT
from quantref.quantization.layers import bias_of, is_layer, is_real, weights_of
from quantref.quantization.targets import TARGETS, TFLITE, Target


@dataclass(frozen=True)
class Prepared:
    """`moved` names the inputs that are channels-first in `source`, and channels-last here."""

    source: Graph
    graph: Graph
    target: Target
    moved: frozenset[str]
    is_batch_fixed: bool = False

    def feeds(self, samples: SampleSource, workers: Workers) -> Iterator[Feeds]:
        """Samples suit the user's own model, so an ambiguous shape means what it means there."""
        batches = feeds_for(self.source, samples, finite=True)
        return map(self._in_layout, as_examples(self.source, batches, workers))

    def stored_feeds(self, samples: SampleSource, workers: Workers) -> Iterable[Feeds]:
        """As `feeds`. Where each is a row of one array, they can be read again without a spool."""
        source = open_source(samples, self.source)
        if not (isinstance(source, Samples) and source.are_rows):
            return self.feeds(source, workers)
        if len(list(self.feeds(source[:1], workers))) != 1:
            return self.feeds(source, workers)

        def read(row: int) -> Feeds:
            return self._in_layout(next(feeds_for(self.source, source.take([row]), finite=True)))

        return Samples(read, range(len(source)))

    def _in_layout(self, feeds: Feeds) -> Feeds:
        return {
            name: array.transpose(CHANNELS_LAST).copy() if name in self.moved else array
            for name, array in feeds.items()
        }


def prepare(source: Graph, target_name: str | None) -> Prepared:
    require(isinstance(source, Graph), "the quantizer takes a graph: use qr.load(path)")
    target_name = target_name or source.format or TFLITE.name
    require(target_name in TARGETS, f"target must be one of: {', '.join(TARGETS)}")
    prepared = _prepare(source, TARGETS[target_name])
    if (source.format or TFLITE.name) == target_name or not (refusal := _refusal(prepared)):
        return prepared
    # A free batch size is the usual reason, and a TFLite model seldom needs one.
    if target_name == TFLITE.name and all(map(_is_only_batch_free, source.inputs)):
        shapes = [v.type.with_shape((1, *v.type.shape[1:])).dims for v in source.inputs]
        single = specialize(source, shapes, get_arithmetic(None, source.format))
        prepared = replace(_prepare(single, TFLITE), is_batch_fixed=True)
        refusal = _refusal(prepared)
    if refusal and not all(value.type.is_static for value in prepared.source.inputs):
        refusal += ". Fixed input shapes may help: use --shape, or qr.load(path, shapes=...)"
    require(not refusal, refusal)
    return prepared


def _is_only_batch_free(value: Value) -> bool:
    is_free = [not isinstance(dim, int) for dim in value.type.shape]
    return len(is_free) > 1 and is_free[0] and not any(is_free[1:])


def _refusal(prepared: Prepared) -> str:
    """Why the target's format cannot hold the graph. It is best known before any work starts."""
    try:
        codec(prepared.target.name).write(prepared.graph)
    except QuantrefError as error:
        return str(error)
    return ""


def _prepare(source: Graph, target: Target) -> Prepared:
    arithmetic = get_arithmetic(None, target.name)
    graph = optimize(transform(source, _with_float_constants), arithmetic)
    _require_float32(graph)
    moved: Mapping[str, Value] = {}
    if target is TFLITE and source.format == "onnx":
        moved = _channels_last_inputs(source)
        graph = optimize(_on_inputs(graph, moved), arithmetic)
    graph = rewrite(graph, [_divide_to_multiply, _fold_hard_sigmoid, _expand_hard_sigmoid])
    if target is TFLITE:
        from quantref.formats.tflite import legalize

        graph = rewrite(legalize(graph, keep=(Silu,)), [_square_by_multiplying])
    return Prepared(source, graph.replace(format=target.name), target, frozenset(moved))


def _with_float_constants(old: Node, new: Node) -> tuple[Value, ...] | None:
    """A model that only stores its weights as integers is still a float model."""
    is_hybrid = is_real(new.output) and is_real(new.inputs[0]) if new.inputs else False
    if not is_hybrid or not any(value.type.quant for value in new.inputs):
        return None
    inputs = [
        value
        if value.data is None or value.type.quant is None
        else constant(dequantize(value.data, value.type.quant), name=value.name)
        for value in new.inputs
    ]
    return new.with_inputs(inputs).outputs


def _require_float32(graph: Graph) -> None:
    for value in graph.activations:
        is_dynamic = value.producer is not None and isinstance(value.producer.op, DynamicQuantize)
        if value.type.quant is not None or is_dynamic:
            raise QuantrefError(
                f"the model is already quantized ('{value.name}' is {value.type.dtype}): "
                "quantize the float model that it came from"
            )
    if not any(map(is_layer, graph.nodes)):
        others = {str(v.type.dtype) for v in graph.activations if is_float(v.type.dtype)}
        others -= {"float32"}
        require(not others, f"the model computes in {', '.join(others)}: export it in float32")


def _channels_last_inputs(graph: Graph) -> dict[str, Value]:
    """The inputs that reach an operator on images with their axes as they came."""
    images: set[str] = set()
    for node in reversed(graph.nodes):
        keeps_axes = node.output.name in images and not isinstance(node.op, Transpose | View)
        if keeps_axes or node.op == Transpose(CHANNELS_LAST):
            images.update(value.name for value in node.inputs if value.type.rank == 4)
    return {
        value.name: Value(value.name, Transpose(CHANNELS_LAST).infer(value.type))
        for value in graph.inputs
        if value.name in images
    }


def _on_inputs(graph: Graph, moved: Mapping[str, Value]) -> Graph:
    restored = {
        graph.values[name]: apply(Transpose(CHANNELS_FIRST), value) for name, value in moved.items()
    }
    inputs = [moved.get(value.name, value) for value in graph.inputs]
    for node in graph.nodes:
        rebuilt = node.with_inputs([restored.get(value, value) for value in node.inputs])
        restored.update(zip(node.outputs, rebuilt.outputs, strict=True))
    return graph.replace(inputs=inputs, outputs=[restored.get(v, v) for v in graph.outputs])


@rule(Match(Mean, Match(SquaredDifference)))
def _square_by_multiplying(mean: Node, squares: Node) -> Value:
    """A variance needs 16 bits, which TFLite's SQUARED_DIFFERENCE does not have."""
    difference = apply(Subtract(), *squares.inputs)
    return apply(mean.op, apply(Multiply(), difference, difference))


@rule(Match(Divide))
def _divide_to_multiply(node: Node) -> Value | None:
    """Runtimes multiply in integers, but seldom divide."""
    x, divisor = node.inputs
    assert isinstance(node.op, Divide)
    if not is_real(x) or divisor.data is None or not np.all(np.abs(divisor.data) > 1e-30):
        return None
    return apply(Multiply(node.op.activation), x, constant(1 / divisor.data))


@rule(Match(HardSigmoid, Match(Product)))
def _fold_hard_sigmoid(gate: Node, layer: Node) -> Value | None:
    assert isinstance(gate.op, HardSigmoid)
    assert isinstance(layer.op, Product)
    if not is_layer(layer) or layer.op.activation != LINEAR:
        return None
    weights = constant(weights_of(layer) * np.float32(gate.op.alpha), name=layer.inputs[1].name)
    bias = constant(bias_of(layer) * np.float32(gate.op.alpha) + np.float32(gate.op.beta))
    clamped = replace(layer.op, activation=UNIT)  # type: ignore[call-arg]
    return make_node(clamped, [layer.inputs[0], weights, bias], name=layer.name).output


@rule(Match(HardSigmoid))
def _expand_hard_sigmoid(gate: Node) -> Value | None:
    assert isinstance(gate.op, HardSigmoid)
    if not is_real(gate.output):
        return None
    scaled = apply(Multiply(), gate.inputs[0], constant(np.float32(gate.op.alpha)))
    return apply(Add(UNIT), scaled, constant(np.float32(gate.op.beta)))
