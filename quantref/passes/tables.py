"""Elementwise operators that depend on one 8-bit tensor alone become one table."""

from dataclasses import dataclass

import numpy as np

from quantref.arithmetic import Arithmetic
from quantref.arithmetic.dtypes import is_byte
from quantref.graph import Graph, Node, Value, apply
from quantref.ops.binary import Binary
from quantref.ops.formulas.base import is_quantized
from quantref.ops.lookup import Lookup
from quantref.ops.step import prepare
from quantref.ops.unary import Unary
from quantref.passes.engine import transform


@dataclass(frozen=True)
class _Function:
    """A tensor's element for each byte of `source`."""

    source: Value
    entries: np.ndarray
    verified: bool = True


def fuse_tables(graph: Graph, arithmetic: Arithmetic) -> Graph:
    """Look up SiLU, hard-swish, GELU and the like at once, with the bytes of their parts.

    Each 8-bit result of two or more such operators reads the source directly. The tensors between
    stay only where something else reads them.
    """
    functions: dict[Value, _Function] = {}
    rebuilt: dict[Value, Value] = {}
    outputs = set(graph.outputs)

    def is_traced(variables: list[Value], source: Value) -> bool:
        """A table would save no step here, and hide the operator's own numbers from a dump."""
        return all(v in outputs and _holds_bytes(v) for v in variables if v is not source)

    def visit(old: Node, new: Node) -> Value | None:
        if not isinstance(old.op, Unary | Binary):
            return None
        rebuilt.update(zip(old.inputs, new.inputs, strict=True))
        variables = [value for value in old.inputs if value.data is None]
        known = [functions.get(value) or _identity(value) for value in variables]
        function = _tabulate(old, known, arithmetic)
        if function is None:
            return None
        functions[old.output] = function
        if not _holds_bytes(old.output) or is_traced(variables, function.source):
            return None
        kind = old.output.type
        lookup = Lookup(function.entries.tobytes(), kind.dtype.name, function.verified)
        return apply(lookup, rebuilt[function.source], quant=kind.quant)

    if not any(map(_holds_bytes, graph.activations)):
        return graph
    return transform(graph, visit)


def _holds_bytes(value: Value) -> bool:
    quant = value.type.quant
    return quant is not None and quant.axis is None and is_byte(quant.dtype)


def _identity(value: Value) -> _Function | None:
    if not _holds_bytes(value):
        return None
    return _Function(value, np.arange(256, dtype=np.uint8).view(value.type.dtype))


def _tabulate(
    node: Node, variables: list[_Function | None], arithmetic: Arithmetic
) -> _Function | None:
    """The node as a function, given those of its operands that are not constants."""
    known = [function for function in variables if function is not None]
    if len(known) < len(variables) or len({function.source for function in known}) != 1:
        return None
    source = known[0].source
    kinds = [value.type for value in (*node.inputs, node.output)]
    if any(kind.quant is not None and kind.quant.axis is not None for kind in kinds):
        return None
    if any(value.data is not None and value.data.size != 1 for value in node.inputs):
        return None
    if node.output.type.rank != source.type.rank:
        return None
    remaining = iter(known)
    operands = [
        next(remaining).entries if value.data is None else value.data.reshape(1)
        for value in node.inputs
    ]
    step = prepare(node, arithmetic)
    [entries] = step.evaluate(*operands)
    verified = step.verified if is_quantized(node) else step.rule.verified
    return _Function(source, entries, verified and all(function.verified for function in known))
