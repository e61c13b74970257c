"""Finding the nodes that a user's overrides mean."""

from collections.abc import Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase

from quantref.errors import QuantrefError
from quantref.graph import Graph, Node
from quantref.ops.products import Conv2D
from quantref.passes.layout import SUFFIX
from quantref.quantization.preparation import Prepared
from quantref.quantization.targets import operator_of

# What ONNX and TFLite call our operators, where that is more than a matter of spelling.
_FILE_NAMES = {
    "AveragePool2D": ("averagepool",),
    "Concatenate": ("concat", "concatenation"),
    "Conv2D": ("conv",),
    "ConvTranspose2D": ("convtranspose", "transposeconv"),
    "Dense": ("fullyconnected", "gemm", "matmul"),
    "LayerNorm": ("layernormalization",),
    "MatMul": ("batchmatmul",),
    "MaxPool2D": ("maxpool",),
    "Mean": ("globalaveragepool", "reducemean"),
    "Multiply": ("mul",),
    "Resize2D": ("resize",),
    "Sigmoid": ("logistic",),
    "Subtract": ("sub",),
}


def resolve_overrides(prepared: Prepared, overrides: Mapping[str, str]) -> dict[str, str]:
    """Precisions by the name of a node's first output. A name wins over an operator type."""
    named = _nodes_by_name(prepared) if overrides else {}
    by_type: dict[str, str] = {}
    by_name: dict[str, str] = {}
    for pattern, precision in overrides.items():
        spelling = pattern.lower().replace("_", "")
        typed = [node for node in prepared.graph.nodes if spelling in _type_names(node)]
        names = [pattern] if pattern in named else [n for n in named if fnmatchcase(n, pattern)]
        if not typed and not names:
            known = [*named, *{node.op.name for node in prepared.graph.nodes}]
            hint = "".join(f"; did you mean '{n}'?" for n in get_close_matches(pattern, known, 1))
            raise QuantrefError(f"no node, tensor or operator type matches '{pattern}'{hint}")
        by_type |= {node.output.name: precision for node in typed}
        by_name |= {named[name].output.name: precision for name in names}
    return by_type | by_name


def _type_names(node: Node) -> set[str]:
    op = operator_of(node)
    names = {op.name.lower(), *_FILE_NAMES.get(op.name, ())}
    if isinstance(node.op, Conv2D) and node.op.is_depthwise(node.inputs[1].type):
        names.add("depthwiseconv2d")
    return names


def _nodes_by_name(prepared: Prepared) -> dict[str, Node]:
    """A node of the source that was fused away stands for the node that absorbed it."""
    named = _own_names(prepared.graph)
    absorbers: dict[Node, Node] = {}
    source = prepared.source
    for node in reversed(source.nodes):
        names = [node.name, *(value.name for value in node.outputs if not value.synthetic)]
        later = (absorbers.get(user) for value in node.outputs for user in source.users[value])
        absorber = next(filter(None, [*map(named.get, names), *later]), None)
        if absorber is not None:
            absorbers[node] = absorber
            named |= {name: absorber for name in names if name and name not in named}
    return named


def _own_names(graph: Graph) -> dict[str, Node]:
    named = {value.name: node for node in graph.nodes for value in node.outputs}
    named |= {name.removesuffix(SUFFIX): n for name, n in named.items() if name.endswith(SUFFIX)}
    return {node.name: node for node in graph.nodes if node.name} | named
