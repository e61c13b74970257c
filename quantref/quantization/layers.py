"""Layers: the convolutions and dense nodes whose weights are constants."""

import numpy as np

from quantref.graph import Graph, Node, Value
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.indexing import Gather
from quantref.ops.products import Conv2D, ConvTranspose2D, Dense

# A smaller table is likelier to hold settings, such as anchors, than learned embeddings.
_SMALLEST_EMBEDDING = 4096


def is_real(value: Value) -> bool:
    return value.type.dtype == np.float32


def is_layer(node: Node) -> bool:
    """Its weights have the outputs along the first axis, and the inputs along the last."""
    return (
        isinstance(node.op, Conv2D | ConvTranspose2D | Dense)
        and is_real(node.inputs[0])
        and all(value.data is not None and value.data.size for value in node.inputs[1:])
    )


def is_embedding(node: Node) -> bool:
    if not isinstance(node.op, Gather):
        return False
    table = node.inputs[0]
    return is_real(table) and table.data is not None and table.data.size >= _SMALLEST_EMBEDDING


def owns_weights(graph: Graph, layer: Node) -> bool:
    """Shared weights are never adapted to one layer, so that the file still holds them once."""
    return len(graph.users[layer.inputs[1]]) == 1


def activation_of(node: Node) -> Activation:
    return getattr(node.op, "activation", LINEAR)


def data_of(constant: Value) -> np.ndarray:
    assert constant.data is not None
    return constant.data


def weights_of(layer: Node) -> np.ndarray:
    return data_of(layer.inputs[1])


def bias_of(layer: Node) -> np.ndarray:
    if len(layer.inputs) > 2:
        return data_of(layer.inputs[2])
    return np.zeros(len(weights_of(layer)), np.float32)


def groups_of(layer: Node) -> int:
    return layer.op.groups if isinstance(layer.op, Conv2D | ConvTranspose2D) else 1


def grouped_weights(layer: Node) -> np.ndarray:
    """The weights as [groups, outputs of a group, kernel positions, inputs of a group]."""
    weights, groups = weights_of(layer), groups_of(layer)
    return weights.reshape(groups, len(weights) // groups, -1, weights.shape[-1])


def values_before_layers(graph: Graph) -> set[Value]:
    """The values that some layer depends on. The others are a model's final results."""
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        if is_layer(node) or found.intersection(node.outputs):
            found.update(node.inputs)
    return found
