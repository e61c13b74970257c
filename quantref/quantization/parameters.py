"""The scale and zero point of each activation."""

from collections.abc import Mapping

import numpy as np

from quantref.analysis.statistics import TensorStatistics
from quantref.arithmetic import QuantParams
from quantref.errors import require
from quantref.graph import Graph, Value
from quantref.ops.dynamic import ShapeOf
from quantref.ops.normalization import Softmax
from quantref.ops.pooling import AveragePool2D
from quantref.ops.resize import Resize2D
from quantref.ops.unary import Sigmoid, Tanh
from quantref.quantization.headroom import with_headroom
from quantref.quantization.layers import activation_of, is_real, values_before_layers
from quantref.quantization.observers import choose_range
from quantref.quantization.options import Options
from quantref.quantization.placement import Placement
from quantref.quantization.targets import Target, operator_of

# A tensor that was always zero still needs a scale, and a fine one keeps the next bias accurate.
_RANGE_OF_ZEROS = 2.0**-8


class Parameters:
    def __init__(
        self,
        graph: Graph,
        tensors: Mapping[str, TensorStatistics],
        placement: Placement,
        target: Target,
        options: Options,
    ) -> None:
        self._tensors = tensors
        self._options = options
        self._inner = values_before_layers(graph) - set(graph.outputs)
        # A tensor that is only copied or selected from takes the range of the result, so that a
        # concatenation's operands arrive with its scale.
        self._leaders: dict[Value, Value] = {}
        for node in reversed(graph.nodes):
            mixes = isinstance(operator_of(node), AveragePool2D | Resize2D)
            is_copy = node in placement.writes and target.keeps_scale(node) and not mixes
            if not is_copy or len(node.outputs) > 1 or not is_real(node.output):
                continue
            for value in node.inputs:
                readers = {n for n in graph.users[value] if not isinstance(n.op, ShapeOf)}
                if readers == {node} and value not in graph.outputs:
                    self._leaders[value] = self._leaders.get(node.output, node.output)

    def of_activation(self, value: Value, precision: str) -> QuantParams:
        leader = self._leaders.get(value, value)
        tensor = self._tensors[leader.name]
        require(
            np.isfinite(tensor.range).all() and not np.isnan(tensor.squares).any(),
            f"the float model computes NaN or infinity in '{leader.name}' on these samples: "
            "check their preprocessing, or keep the nodes around it in float32 with an override",
        )
        observer = self._options.observer
        # A model's inputs and final results matter most where they are largest.
        if observer == "mse" and (value.producer is None or leader not in self._inner):
            observer = "minmax"
        levels = 256 ** np.dtype(precision).itemsize
        low, high = choose_range(tensor, observer, levels, self._options.percentile)
        if observer == "mse" and self._options.headroom:
            low, high = np.clip(with_headroom(tensor, low, high), *_limits(leader, tensor))
        return self._covering(low, high if low < high else _RANGE_OF_ZEROS, precision)

    def of_constant(self, value: Value, precision: str) -> QuantParams:
        assert value.data is not None
        require(np.isfinite(value.data).all(), f"the constant '{value.name}' is not finite")
        low, high = value.data.min(initial=0), value.data.max(initial=0)
        return self._covering(low, high if low < high else _RANGE_OF_ZEROS, precision)

    def _covering(self, low: float, high: float, precision: str) -> QuantParams:
        symmetric = self._options.symmetric or precision == "int16"
        return QuantParams.from_range(low, high, precision, symmetric=symmetric)


def _limits(value: Value, tensor: TensorStatistics) -> tuple[float, float]:
    """What the tensor's producer can give, and its consumers can use."""
    assert value.producer is not None
    is_squashed = isinstance(value.producer.op, Sigmoid | Softmax | Tanh)
    clamp = activation_of(value.producer)
    low, high = (-1, 1) if is_squashed else (clamp.low, clamp.high)
    return min(max(low, tensor.bounds[0]), 0), max(min(high, tensor.bounds[1]), 0)
