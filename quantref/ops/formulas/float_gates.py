"""Tables of the sigmoid and of hard-swish, in the order of onnxruntime's float32 operations."""

from collections.abc import Callable, Sequence

import numpy as np

from quantref.arithmetic import Rule, dequantize, quantize
from quantref.arithmetic.fma import fma
from quantref.graph import Node
from quantref.ops.formulas.base import formula, per_tensor
from quantref.ops.formulas.table import Table, every_code
from quantref.ops.unary import HardSigmoid, HardSwish, Sigmoid

# On -18..18, sigmoid(x) is near 1/2 + x * P(x^2) / Q(x^2). The highest power comes first.
_LIMIT = 18
_P = (
    4.37031012579801e-11,
    1.15627324459942e-07,
    6.08574864600143e-05,
    8.51377133304701e-03,
    2.48287947061529e-01,
)
_Q = (
    6.10247389755681e-13,
    5.76102136993427e-09,
    6.29106785017040e-06,
    1.70198817374094e-03,
    1.16817656904453e-01,
    9.93151921023180e-01,
)


def _polynomial(coefficients: Sequence[float], x: np.ndarray) -> np.ndarray:
    total = np.zeros_like(x)
    for coefficient in coefficients:
        total = fma(total, x, coefficient)
    return total


def _approximate_sigmoid(x: np.ndarray) -> np.ndarray:
    x = np.clip(x, -_LIMIT, _LIMIT)
    return np.maximum(x * _polynomial(_P, x * x) / _polynomial(_Q, x * x) + 0.5, 0)


def _table(node: Node, rule: Rule, function: Callable[[np.ndarray], np.ndarray]) -> Table | None:
    if per_tensor(node, widest=1) is None:
        return None
    x, y = node.inputs[0].type.params, node.output.type.params
    return Table(quantize(function(dequantize(every_code(x.dtype), x)), y, rule.quantizing))


@formula("rational-sigmoid", Sigmoid)
def _rational_sigmoid(node: Node, rule: Rule) -> Table | None:
    return _table(node, rule, _approximate_sigmoid)


@formula("gated-hard-swish", HardSwish)
def _gated_hard_swish(node: Node, rule: Rule) -> Table | None:
    return _table(node, rule, lambda x: x * HardSigmoid().compute(x))
