"""16-bit saturation: how to compute without it, and where a model is open to it."""

from dataclasses import replace

import numpy as np

from quantref.analysis.segments import Tensors
from quantref.arithmetic import Arithmetic
from quantref.graph import Graph, Node
from quantref.ops.formulas.pairs import saturates_pairs
from quantref.ops.products import Product
from quantref.runtime import Interpreter

SATURATING_PRESET = "onnxruntime-avx2"

# 255 times a pair of weights that sum to more than this does not fit 16 bits.
_SAFE_PAIR_SUM = 128


def saturates(arithmetic: Arithmetic) -> bool:
    return any(rule.saturate_pairs for rule in arithmetic.rules.values())


def without_saturation(arithmetic: Arithmetic) -> Arithmetic:
    rules = {name: replace(rule, saturate_pairs=False) for name, rule in arithmetic.rules.items()}
    return replace(arithmetic, rules=rules)


def exposed_layers(graph: Graph, feeds: Tensors) -> int:
    """How many layers have weights that can saturate in a default onnxruntime session."""
    steps = Interpreter(graph, "numpy", SATURATING_PRESET).steps(feeds)
    return sum(_is_exposed(step.node) for step in steps)


def _is_exposed(node: Node) -> bool:
    if not isinstance(node.op, Product) or not saturates_pairs(node):
        return False
    weights = node.inputs[1]
    if weights.data is None or not weights.data.size:
        return False
    by_channel = np.moveaxis(weights.data, node.op.channel_axis(weights.type), 0)
    rows = by_channel.reshape(len(by_channel), -1).astype(np.int16)
    return bool(np.any(np.abs(rows[:, :-1:2] + rows[:, 1::2]) > _SAFE_PAIR_SUM))
