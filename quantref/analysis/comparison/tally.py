"""What is known of one layer, summed over samples."""

import numpy as np

from quantref.analysis.comparison.diagnosis import Diagnosis, Symptoms
from quantref.analysis.comparison.errors_report import LayerError
from quantref.analysis.comparison.matching import Match
from quantref.analysis.comparison.probe import Part, Probe
from quantref.analysis.comparison.spread import Spread
from quantref.analysis.comparison.values import Likeness, clip, energy, real_limits, to_real
from quantref.analysis.metrics import decibels
from quantref.analysis.segments import Segment, holds_codes, operator_name
from quantref.graph import Value
from quantref.ops.products import Product
from quantref.ops.unary import Quantize


class Tally:
    """`energies` holds each part of its own error, and `harms` what each does to the outputs."""

    def __init__(self, match: Match, segment: Segment | None, axis: int, depth: int) -> None:
        self.match = match
        self.segment = segment
        self.depth = depth
        self.total = Likeness()
        self.spread = Spread(axis)
        self.energies = dict.fromkeys(Part, 0.0)
        self.harms: dict[Part, float] = {}
        # None until it is measured, for a layer that errs.
        self.harm: float | None = 0.0
        self.limits: tuple[float, float] | None = None
        self._outside = self._count = 0

    def add(self, probe: Probe) -> None:
        match, kind = self.match, self.match.tensor.type
        expected = probe.expected(match)
        self.total.add(
            match.unscaled(expected), match.unscaled(to_real(kind, probe.traced[match.tensor.name]))
        )
        self.spread.add(expected)
        for part, error in probe.errors(match).items():
            self.energies[part] += energy(match.unscaled(error))
        if self.energies[Part.OWN]:
            self.harm = None
        self._count += expected.size
        if kind.quant is not None:
            low, high = real_limits(kind, expected.shape)
            self._outside += int(np.count_nonzero(clip(kind, expected) != expected))
            self.limits = float(low.min()), float(high.max())

    @property
    def name(self) -> str:
        """The result of a QuantizeLinear is known to users by the name of what it quantizes."""
        tensor, source = self.match.tensor, self.match.source
        node = tensor.producer
        is_pair = node and isinstance(node.op, Quantize) and node.inputs[0].type.quant is None
        return source.name if is_pair and not source.synthetic else tensor.name

    @property
    def own_snr(self) -> float:
        return decibels(self.total.signal, self.energies[Part.OWN])

    def symptoms(self) -> Symptoms:
        clipped = self._outside / max(self._count, 1)
        parts = self.harms if self.harms.get(Part.OWN) else self.energies
        weights = None if self.segment is None else _weights(self.segment)
        values = () if self.segment is None else self.segment.graph.values.values()
        return Symptoms(
            source=self.match.source.name,
            parts=parts,
            own_snr=self.own_snr,
            spread=self.spread,
            limits=self.limits,
            clipped=clipped,
            weights=weights,
            has_codes=any(value.data is not None and holds_codes(value) for value in values),
        )

    def row(self, diagnosis: Diagnosis) -> LayerError:
        tensor, source, symptoms = self.match.tensor, self.match.source, self.symptoms()
        return LayerError(
            name=self.name,
            tensor=tensor.name,
            source=source.name,
            operator=operator_name(self.segment),
            depth=self.depth,
            output_snr=None if self.harm is None else decibels(1, self.harm),
            own_snr=self.own_snr,
            snr=self.total.snr,
            cosine=self.total.cosine,
            clipped=symptoms.clipped,
            excess_width=symptoms.excess_width,
            limits=self.limits,
            spread=self.spread,
            **diagnosis._asdict(),
        )


def _weights(segment: Segment) -> Value | None:
    """The constant that the segment's last product takes its weights from."""
    for node in reversed(segment.graph.nodes):
        if isinstance(node.op, Product):
            value = node.inputs[1]
            while value.producer is not None and value.producer.inputs:
                value = value.producer.inputs[0]
            if value.data is not None:
                return value
    return None
