"""Attention masks: -3e38 before a softmax becomes the mildest value that has the same effect."""

from collections.abc import Mapping

import numpy as np

from quantref.analysis.statistics import TensorStatistics
from quantref.graph import Graph, Node, Value, constant
from quantref.ops.binary import Add, Subtract
from quantref.ops.indexing import Select
from quantref.ops.movement import Transpose, View
from quantref.ops.normalization import Softmax
from quantref.passes.engine import transform
from quantref.quantization.layers import is_layer, is_real

Tensors = Mapping[str, TensorStatistics]

# Exporters mask with -10000 or less, and ordinary scores stay far below this.
_HUGE = 5000.0
# A score this far below all others has a probability under half a 16-bit step.
_MARGIN = 12.0


def soften_masks(graph: Graph, tensors: Tensors) -> tuple[Graph, Tensors]:
    """The graph with smaller mask constants, and statistics to match."""

    def is_huge(value: Value) -> bool:
        if value.data is not None:
            return is_real(value) and bool(np.abs(value.data).max(initial=0) > _HUGE)
        return value.name in tensors and max(map(abs, tensors[value.name].range)) > _HUGE

    softened = dict(tensors)
    pending: list[Value] = []
    depth = 0.0
    for node in graph.nodes:
        if not isinstance(node.op, Softmax) or not is_huge(node.inputs[0]) or node.op.beta <= 0:
            continue
        masked, scores = [node.inputs[0]], None
        while scores is None and (source := masked[-1].producer) is not None:
            if isinstance(source.op, View | Transpose):
                masked.append(source.inputs[0])
            elif isinstance(source.op, Add | Subtract | Select):
                operands = [v for v in source.inputs if v.name in tensors and not is_huge(v)]
                scores = operands[0] if operands else masked[-1]
            else:
                break
        if scores is None or scores in masked:
            continue
        low, high = tensors[scores.name].range
        floor = low - _MARGIN / node.op.beta
        depth = max(depth, high - floor, -floor)
        softened |= {value.name: tensors[value.name].clipped(floor, high) for value in masked}
        assert source is not None
        pending += filter(is_huge, source.inputs)

    masks: set[str] = set()
    while pending:
        value = pending.pop()
        if value.name not in masks and not (value.producer and is_layer(value.producer)):
            masks.add(value.name)
            pending += filter(is_huge, value.producer.inputs if value.producer else ())
    if not masks:
        return graph, tensors
    softened |= {name: tensors[name].clipped(-depth, depth) for name in masks & tensors.keys()}

    def soften(old: Node, new: Node) -> tuple[Value, ...] | None:
        # An exporter may share the constant with a node that has nothing to do with a mask.
        if old.output.name not in tensors or softened[old.output.name] is tensors[old.output.name]:
            return None
        return new.with_inputs(
            [
                constant(np.clip(value.data, -depth, depth))
                if value.name in masks and value.data is not None
                else value
                for value in new.inputs
            ]
        ).outputs

    return transform(graph, soften), softened
