"""Deciding which nodes compute in integers."""

from collections.abc import Mapping
from dataclasses import dataclass

from quantref.analysis.statistics import TensorStatistics
from quantref.graph import Graph, Node, Value
from quantref.ops.binary import Add, Multiply
from quantref.ops.movement import Concatenate
from quantref.ops.products import Dense, MatMul
from quantref.ops.reductions import Mean
from quantref.ops.unary import HardSwish, Rsqrt, Silu
from quantref.quantization.layers import is_embedding, is_layer, is_real, values_before_layers
from quantref.quantization.options import FLOAT
from quantref.quantization.targets import Target

# Beside a part this many times as wide, a part of a concatenation keeps 4 bits or fewer.
_LOPSIDED = 16


@dataclass(frozen=True)
class Placement:
    """`reads` and `writes` hold the integer dtype of a node's operands and results, if any."""

    reads: Mapping[Node, str]
    writes: Mapping[Node, str]
    # The layers and embeddings whose weights are stored as integers.
    stored: frozenset[Node]
    # Concatenations left in float, with what follows them, because one scale cannot serve them.
    lopsided: frozenset[Node]

    def is_coded(self, graph: Graph, value: Value) -> bool:
        return value.producer in self.writes or any(n in self.reads for n in graph.users[value])


def place(
    graph: Graph,
    target: Target,
    default: str,
    chosen: Mapping[str, str],
    tensors: Mapping[str, TensorStatistics],
) -> Placement:
    """`chosen` holds precisions other than the default, by the name of a node's first output."""
    wide = _variance_nodes(graph) if target.full_integer and default == "int8" else set()
    precisions = {
        node: chosen.get(node.output.name, "int16" if node in wide else default)
        for node in graph.nodes
    }
    stored = frozenset(
        node
        for node in graph.nodes
        if (is_layer(node) or is_embedding(node)) and chosen.get(node.output.name) != FLOAT
    )
    anchors = {node for node in graph.nodes if node in stored or _has_constant_matrix(node)}
    able = {
        node: precision
        for node, precision in precisions.items()
        if precision != FLOAT
        and any(map(is_real, node.inputs))
        and (node in anchors or _has_kernel(target, node, precision))
    }
    lopsided = _lopsided_ends(graph, precisions, tensors)
    able = {node: precision for node, precision in able.items() if node not in lopsided}
    reads, writes = (able, able) if target.full_integer else _between_layers(graph, able, anchors)
    return Placement(reads, writes, stored, lopsided)


def _variance_nodes(graph: Graph) -> set[Node]:
    """A normalization's nodes from the squares to their inverse root: squares need 16 bits."""
    found: set[Node] = set()
    for root in (node for node in graph.nodes if isinstance(node.op, Rsqrt)):
        chain = [root]
        while (source := chain[-1].inputs[0].producer) and isinstance(source.op, Add | Mean):
            chain.append(source)
        if source and isinstance(source.op, Multiply) and len(set(source.inputs)) == 1:
            found.update(chain, [source])
    return found


def _has_constant_matrix(node: Node) -> bool:
    return isinstance(node.op, MatMul) and any(value.data is not None for value in node.inputs[:2])


def _has_kernel(target: Target, node: Node, precision: str) -> bool:
    # These two can be written as a product with a gate, which has integer kernels everywhere.
    return isinstance(node.op, HardSwish | Silu) or target.has_kernel(node, precision)


def _between_layers(
    graph: Graph, able: Mapping[Node, str], anchors: set[Node]
) -> tuple[dict[Node, str], dict[Node, str]]:
    """Besides layers, a node is integer only where its operands are and its result will be."""
    useful = set(able)
    while True:
        wanted: set[Value] = set()
        for node in reversed(graph.nodes):
            if node in useful and (node in anchors or wanted.intersection(node.outputs)):
                wanted.update(node.inputs)
        reads: dict[Node, str] = {}
        writes: dict[Node, str] = {}
        for node in (node for node in graph.nodes if node in useful):
            is_wanted = bool(wanted.intersection(node.outputs))
            operands = [v for v in node.inputs if is_real(v) and v.data is None]
            if node in anchors or (is_wanted and all(v.producer in writes for v in operands)):
                reads[node] = able[node]
                # onnxruntime's integer matrix products can return floats; its convolutions cannot.
                if is_wanted or not isinstance(node.op, Dense | MatMul):
                    writes[node] = able[node]
        if len(reads) == len(useful):
            return reads, writes
        useful = set(reads)


def _lopsided_ends(
    graph: Graph, precisions: Mapping[Node, str], tensors: Mapping[str, TensorStatistics]
) -> frozenset[Node]:
    inner = values_before_layers(graph)
    found: set[Node] = set()
    for node in graph.nodes:
        is_final_join = isinstance(node.op, Concatenate) and node.output not in inner
        is_narrow = precisions[node] in ("int8", "uint8")
        follows = any(value.producer in found for value in node.inputs)
        if follows or (is_final_join and is_narrow and _is_lopsided(node, tensors)):
            found.add(node)
    return frozenset(found)


def _is_lopsided(node: Node, tensors: Mapping[str, TensorStatistics]) -> bool:
    ranges = [tensors[value.name].range for value in node.inputs if value.name in tensors]
    extents = [max(-low, high) for low, high in ranges if low or high]
    return bool(extents) and max(extents) > _LOPSIDED * min(extents)
