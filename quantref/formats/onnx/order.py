"""Walking a file's nodes: into their subgraphs, and in an order in which they can be read."""

from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from onnx import AttributeProto, NodeProto


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes and those of their subgraphs."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                pending.extend(attribute.g.node)


def names_read(node: NodeProto) -> list[str]:
    """The names that a node and its subgraphs read or return, each once."""
    nodes = list(nested_nodes([node]))
    used = [name for inner in nodes for name in inner.input]
    subgraphs = (attribute.g for inner in nodes for attribute in inner.attribute)
    returned = [output.name for subgraph in subgraphs for output in subgraph.output]
    return list(dict.fromkeys(used + returned))


def running_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """ONNX requires sorted nodes, but onnxruntime does not, and its float16 converter appends."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    if all(makers.get(name, -1) < index for index, node in enumerate(nodes) for name in node.input):
        return nodes
    sources = {
        index: [makers[name] for name in names_read(node) if name in makers]
        for index, node in enumerate(nodes)
    }
    try:
        return [nodes[index] for index in TopologicalSorter(sources).static_order()]
    except CycleError:
        # Reading them as they are names the tensor that is used too early.
        return nodes
