"""Rewriting a graph into operators that TFLite has.

There are two kinds of rule. Those in `formulas` spell an operator out in float arithmetic, so a
quantizer needs them first, to find scales for the new tensors. Those in `rearrangements`,
`windows` and `dynamic` only move data, so they also apply to a quantized graph, as it is written.
"""

from collections.abc import Callable, Sequence

from quantref.arithmetic import dequantize, get_arithmetic
from quantref.arithmetic.dtypes import compute_dtype
from quantref.formats.tflite.builtins import written
from quantref.formats.tflite.lowering.codes import with_fixed_scales, with_signed_activations
from quantref.formats.tflite.lowering.dynamic import LATE_ATTRIBUTES, shape_at_run_time
from quantref.formats.tflite.lowering.formulas import FOR_INTEGERS, FORMULAS
from quantref.formats.tflite.lowering.rearrangements import REARRANGEMENTS
from quantref.formats.tflite.lowering.windows import WINDOWS
from quantref.formats.tflite.mapping import Inexpressible
from quantref.graph import Graph, Node, Operator, Value, apply, constant, make_node
from quantref.ops.codes import Reinterpret
from quantref.ops.unary import Cast, Dequantize, Quantize
from quantref.passes import optimize
from quantref.passes.engine import Replacement, transform
from quantref.passes.folding import fold_node
from quantref.passes.qdq import fold_quantization

# What a rule builds may need another rule, but never this many in a row.
_MAX_SWEEPS = 12


def has_builtin(node: Node) -> bool:
    """Whether one builtin computes this node, on its types."""
    try:
        written(node)
    except Inexpressible:
        return False
    return True


def legalize(graph: Graph, keep: tuple[type[Operator], ...] = ()) -> Graph:
    """A float graph in which each operator can become builtins with integer kernels, if any can.

    Operators of the types in `keep` stay as they are.
    """

    def visit(node: Node, _: Graph) -> Replacement:
        if isinstance(node.op, keep) or _is_narrow(node):
            return None
        return FOR_INTEGERS(node) or (None if has_builtin(node) else FORMULAS(node))

    return _settled(graph, visit)


def lower(graph: Graph) -> Graph:
    """The graph as builtins. What no rule covers is left for the writer to refuse."""
    arithmetic = get_arithmetic("litert")
    if graph.format == "onnx":
        folded = with_signed_activations(fold_quantization(graph, arithmetic))
        graph = with_fixed_scales(optimize(folded, arithmetic))

    def visit(node: Node, owner: Graph) -> Replacement:
        if has_builtin(node):
            return None
        if (known := fold_node(node, arithmetic)) is not node.outputs:
            return known
        if moved := WINDOWS(node) or REARRANGEMENTS(node):
            return moved
        if shaped := shape_at_run_time(node, owner.inputs) or LATE_ATTRIBUTES(node):
            return shaped
        return _in_float32(node) if _is_narrow(node) else FORMULAS(node)

    return _settled(graph, visit)


def _settled(graph: Graph, visit: Callable[[Node, Graph], Replacement]) -> Graph:
    def swept(graph: Graph) -> Graph:
        return transform(graph, lambda _, node: visit(node, graph))

    for _ in range(_MAX_SWEEPS):
        if not any(visit(node, graph) for node in graph.nodes):
            break
        graph = swept(graph)
    return graph


def _is_narrow(node: Node) -> bool:
    return any(map(_needs_widening, (*node.inputs, *node.outputs)))


def _needs_widening(value: Value) -> bool:
    kind = value.type
    return kind.quant is not None or compute_dtype(kind.dtype) != kind.dtype


def _in_float32(node: Node) -> Sequence[Value] | None:
    """The node on real values, between conversions from and to its own types."""
    if isinstance(node.op, Quantize | Dequantize | Reinterpret):
        return None
    wide = make_node(node.op, list(map(_widened, node.inputs))).outputs
    results = []
    for value, old in zip(wide, node.outputs, strict=True):
        if old.type.quant is not None:
            value = apply(Quantize(), value, quant=old.type.quant)
        elif old.type.dtype != value.type.dtype:
            value = apply(Cast(old.type.dtype.name), value)
        results.append(value)
    return results


def _widened(value: Value) -> Value:
    kind = value.type
    if not _needs_widening(value):
        return value
    # Weights stay small in the file, but DEQUANTIZE takes neither biases nor bfloat16.
    if kind.dtype.itemsize < 4 and kind.dtype.name != "bfloat16":
        return apply(Dequantize(), value)
    if value.data is not None and kind.quant is not None:
        return constant(dequantize(value.data, kind.quant))
    return apply(Cast("float32"), value)
