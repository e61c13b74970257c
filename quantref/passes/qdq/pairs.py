"""The pairs of a model as its runtime sees them: who reads them, and with what parameters."""

from collections import defaultdict

import numpy as np

from quantref.arithmetic import QuantParams, dequantize
from quantref.arithmetic.dtypes import integer_range
from quantref.arithmetic.folding import Folding
from quantref.arithmetic.rescale import round_away
from quantref.graph import Graph, Node, Value
from quantref.ops.dynamic import ShapeOf
from quantref.ops.movement import Dropout, Identity
from quantref.ops.unary import Dequantize, Quantize


def unsigned(params: QuantParams) -> QuantParams:
    """The uint8 parameters under which each int8 code, plus 128, keeps its value."""
    return QuantParams(params.scale, params.zero_point + 128, np.uint8, params.axis)


def is_identity(node: Node) -> bool:
    return isinstance(node.op, Identity | Dropout)


class Pairs:
    """Answers for the whole model. Values go by name, so those of any cut of it will do."""

    def __init__(self, graph: Graph, folding: Folding) -> None:
        self.folding = folding
        # The runtime removes identities first, so their readers are those of their source.
        self._sources = {name: name for name in graph.values}
        self._readers: defaultdict[str, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            if is_identity(node):
                self._sources[node.output.name] = self._sources[node.inputs[0].name]
            elif not (isinstance(node.op, ShapeOf) and node.inputs[0].type.is_static):
                for value in node.inputs:
                    self._readers[self._sources[value.name]].append(node)
        self._outputs = {self._sources[value.name] for value in graph.outputs}
        # For each of the codes of merged pairs: the parameters of them all, and the last codes.
        self._merged: dict[str, tuple[QuantParams, Value]] = {}
        if folding.merges_pairs:
            self._merge(graph)

    def readers(self, value: Value) -> list[Node]:
        return self._readers[self._sources[value.name]]

    def uses(self, value: Value) -> int:
        return len(self.readers(value)) + (self._sources[value.name] in self._outputs)

    def only_reader(self, value: Value) -> Node | None:
        readers = self.readers(value)
        return readers[0] if readers and self.uses(value) == 1 else None

    def params(self, codes: Value) -> QuantParams:
        """The parameters of a Quantize's output, once pairs are merged."""
        return self._merged[codes.name][0] if codes.name in self._merged else codes.type.params

    def held_params(self, codes: Value) -> QuantParams:
        """The parameters that the runtime holds a Quantize's output in."""
        last = self._merged[codes.name][1] if codes.name in self._merged else codes
        reader = self.only_reader(last)
        is_pair = reader is not None and isinstance(reader.op, Dequantize)
        uses = self.uses(reader.output) if reader is not None and is_pair else 0
        return self.for_uses(self.params(codes), uses)

    def for_uses(self, params: QuantParams, uses: int) -> QuantParams:
        """The parameters that the runtime gives a pair whose result is used so many times."""
        is_signed = params.dtype == np.int8 and params.axis is None
        converts = self.folding.unsigned_pairs and is_signed and uses == 1
        return unsigned(params) if converts else params

    def _merge(self, graph: Graph) -> None:
        for node in graph.nodes:
            if not isinstance(node.op, Quantize) or node.output.name in self._merged:
                continue
            run, params = [node.output], node.output.type.quant
            while params and (following := self._next_pair(run[-1])):
                params = _shared_range(params, following.type.params)
                run.append(following)
            if params and len(run) > 1:
                self._merged.update((codes.name, (params, run[-1])) for codes in run)

    def _next_pair(self, codes: Value) -> Value | None:
        """The codes of a pair of the same dtype that alone reads the pair of `codes`."""
        dequantizer = self.only_reader(codes)
        if dequantizer is None or not isinstance(dequantizer.op, Dequantize):
            return None
        quantizer = self.only_reader(dequantizer.output)
        if quantizer is None or not isinstance(quantizer.op, Quantize):
            return None
        following = quantizer.output
        first, second = codes.type.params, following.type.params
        mergeable = (
            first.dtype == second.dtype
            and first.dtype.kind in "iu"
            and (first.axis, second.axis) == (None, None)
            and following.name not in self._outputs
            and all(isinstance(node.op, Dequantize) for node in self.readers(following))
        )
        return following if mergeable else None


def _shared_range(first: QuantParams, second: QuantParams) -> QuantParams | None:
    """Parameters that spread all codes over the values that both can hold, if there are any."""
    if first == second:
        return first
    lowest, highest = integer_range(first.dtype)
    ends = np.array([dequantize([lowest, highest], params) for params in (first, second)])
    low, high = ends[:, 0].max(), ends[:, 1].min()
    scale = (high - low) / np.float32(highest - lowest)
    if not 0 < scale < np.inf:
        return None
    return QuantParams(scale, round_away(lowest - low / scale), first.dtype)
