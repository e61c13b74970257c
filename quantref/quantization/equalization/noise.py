"""Choosing channel factors that minimize an estimate of the rounding noise.

Scaling a narrow channel up gives it more codes, and shrinks the weights that read it, which then
have fewer. Each effect is a `Term`. With p-norms in place of maxima their sum is smooth, and
convex in the logarithms of the factors.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from quantref.analysis.statistics import TensorStatistics
from quantref.graph import Graph, Node, Value
from quantref.quantization.equalization.groups import Group, carried_operands, channels_of
from quantref.quantization.headroom import likely_peaks
from quantref.quantization.layers import grouped_weights, is_layer

Tensors = Mapping[str, TensorStatistics]

MAX_FACTOR = 255.0
_NORM = 8
_ITERATIONS = 40
# A symmetric step is 1/127 of a peak: twice that of an activation, for four times the noise.
_WEIGHT_NOISE = 4.0
_TINY = 1e-300


@dataclass(frozen=True)
class Term:
    """`sum(shares * max(peaks * f, axis=1))**2 * sum(gains / f**2)`, for f = factors**sign.

    The first part is the square of a step, and the second is how much of it reaches the output.
    """

    peaks: np.ndarray
    shares: np.ndarray
    gains: np.ndarray
    sign: int

    def with_steps(self, size: float) -> "Term":
        """For steps of `size` times those of 8-bit codes."""
        return replace(self, shares=self.shares * size)

    def noise(self, factors: np.ndarray) -> float:
        scales = factors**self.sign
        return float((self.shares @ (self.peaks * scales).max(1)) ** 2 * (self.gains @ scales**-2))


def minimize(terms: list[Term], ceiling: np.ndarray) -> np.ndarray:
    """Factors from 1 to `ceiling`, at which each channel's costs and savings balance."""
    tops = [np.maximum(term.peaks.max(1), _TINY) for term in terms]
    powers = [(term.peaks / top[:, None]) ** _NORM for term, top in zip(terms, tops, strict=True)]
    factors = np.ones(len(ceiling))
    for _ in range(_ITERATIONS):
        slopes = {1: np.full(len(ceiling), _TINY), -1: np.full(len(ceiling), _TINY)}
        for term, top, power in zip(terms, tops, powers, strict=True):
            scales = factors**term.sign
            sums = power @ scales**_NORM + _TINY
            norms = term.shares * top * sums ** (1 / _NORM)
            reach = term.gains / scales**2
            slopes[term.sign] += (
                norms.sum() * reach.sum() * ((norms / sums) @ power) * scales**_NORM
            )
            slopes[-term.sign] += norms.sum() ** 2 * reach
        change = np.exp((np.log(slopes[-1]) - np.log(slopes[1])) / (_NORM + 2))
        factors = factors * np.clip(change, 0.5, 2)
        factors = np.minimum(factors / factors.min(), MAX_FACTOR)
    return np.minimum(factors, ceiling)


class NoiseModel:
    """Estimates how much each channel matters, from the squared weights that follow it.

    A tensor's gains are normalized so that its signal has a power of 1 for each reader.
    """

    def __init__(self, graph: Graph, tensors: Tensors) -> None:
        self._tensors = tensors
        self._gains: dict[Value, np.ndarray] = {}
        self._layer_gains: dict[Node, tuple[np.ndarray, np.ndarray]] = {}
        for node in reversed(graph.nodes):
            carried = carried_operands(node)
            for value in filter(self.knows, node.inputs):
                if is_layer(node):
                    gains = self._through_layer(node)
                elif value in carried and self.knows(node.output):
                    gains = self._normalized(self.gains(node.output), value)
                else:
                    gains = self._normalized(np.ones(channels_of(value)), value)
                self._gains[value] = self._gains.get(value, 0) + gains

    def knows(self, value: Value) -> bool:
        tensor = self._tensors.get(value.name)
        return (
            tensor is not None
            and len(tensor.low) == channels_of(value)
            and bool(np.isfinite([tensor.squares, tensor.low, tensor.high]).all())
        )

    def gains(self, value: Value) -> np.ndarray:
        return self._gains.get(value, np.ones(channels_of(value)))

    def _signal(self, gains: np.ndarray, value: Value) -> float:
        return float(gains @ self._tensors[value.name].power) or 1.0

    def _normalized(self, gains: np.ndarray, value: Value) -> np.ndarray:
        return gains / self._signal(gains, value)

    def _through_layer(self, layer: Node) -> np.ndarray:
        squares = np.square(grouped_weights(layer)).sum(2, dtype=np.float64)
        outputs = self.gains(layer.output)
        inputs = np.einsum("go,goi->gi", outputs.reshape(squares.shape[:2]), squares).ravel()
        signal = self._signal(inputs, layer.inputs[0])
        self._layer_gains[layer] = inputs / signal, outputs / signal
        return inputs / signal

    def activation_term(self, value: Value, group: Group, symmetric: bool) -> Term:
        peaks = likely_peaks(self._tensors[value.name])
        if symmetric:
            peaks = peaks.max(0, keepdims=True).repeat(2, 0)
        if group.is_border:
            gains = np.sum([self._layer_gains[sink][0] for sink in group.sinks], axis=0)
        else:
            gains = self.gains(value)
        return Term(peaks, np.ones(2), gains, 1)

    def sink_term(self, layer: Node, output_factors: np.ndarray, per_channel: bool) -> Term | None:
        """The noise of the weights that divide the factors out, in steps of 1/255 of a range."""
        weights = grouped_weights(layer)
        groups, outputs, taps, inputs = weights.shape
        if per_channel and inputs == 1:
            return None
        peaks = np.abs(weights).max(2) * output_factors.reshape(groups, outputs, 1)
        gains = self._layer_gains[layer][1] / output_factors**2
        power = self._tensors[layer.inputs[0].name].power * taps / groups * _WEIGHT_NOISE
        if per_channel and groups == 1:
            return Term(peaks[0], gains / np.sqrt(gains.sum() + _TINY), power, -1)
        return Term(peaks.max(1).reshape(1, -1), np.sqrt([gains.sum()]), power, -1)

    def source_term(self, layer: Node) -> Term | None:
        """The noise of weights that share one scale, once their rows take the factors."""
        if not self.knows(layer.inputs[0]):
            return None
        weights = grouped_weights(layer)
        power = self._tensors[layer.inputs[0].name].power.reshape(len(weights), -1).sum(1)
        gains = self._layer_gains[layer][1] * power.repeat(weights.shape[1]) * weights.shape[2]
        peaks = np.abs(weights).max((2, 3)).reshape(1, -1).astype(np.float64)
        return Term(peaks, np.ones(1), gains * _WEIGHT_NOISE, 1)
