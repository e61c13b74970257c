"""Folding explicit quantize and dequantize pairs into types, as the preset's runtime does."""

from collections.abc import Iterable

from quantref.arithmetic import Arithmetic
from quantref.arithmetic.folding import Folding
from quantref.graph import Graph
from quantref.ops.unary import Dequantize, Quantize
from quantref.passes.engine import transform
from quantref.passes.qdq.folder import Folder
from quantref.passes.qdq.pairs import Pairs
from quantref.passes.qdq.scales import rescale_apart


def fold_quantization(
    graph: Graph, arithmetic: Arithmetic, outputs: Iterable[str] | None = None
) -> Graph:
    """The graph as the runtime executes it, giving the named tensors or else its own outputs.

    What folds depends on the whole graph, never on `outputs`. A float tensor that folding removes
    is computed on the side when it is asked for, and nothing else reads it.
    """
    wanted = graph if outputs is None else graph.with_outputs(outputs)
    folding = arithmetic.folding
    if folding is None:
        # Such a runtime executes the pairs of its own files one by one.
        if graph.format != "onnx":
            return wanted
        if _has_pairs(graph):
            folder = Folder(Pairs(graph, _conversion(arithmetic)), arithmetic)
            wanted = transform(wanted, folder.visit)
        return transform(wanted, rescale_apart)
    if not any(value.type.quant for value in graph.values.values()):
        return wanted
    return transform(wanted, Folder(Pairs(graph, folding), arithmetic).visit)


def _has_pairs(graph: Graph) -> bool:
    return any(isinstance(node.op, Quantize | Dequantize) for node in graph.nodes)


def _conversion(arithmetic: Arithmetic) -> Folding:
    """What converting a model for this runtime would fold: each operator that it has a rule for."""
    names = (key.partition(":")[0] for key in arithmetic.rules)
    return Folding(dict.fromkeys(names, ("int8", "uint8", "int16")))
