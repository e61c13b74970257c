"""What a run of the quantizer has to say for itself."""

from dataclasses import dataclass

from quantref.analysis.text import counted, printable
from quantref.graph import Graph
from quantref.quantization.check import OutputCheck


class QuantizationWarning(UserWarning):
    """The quantized model has collapsed, or misses `max_drop`."""


@dataclass(frozen=True)
class Report:
    """The quantized graph, and how its file compares with the float model on `samples` samples.

    `culprits` names the layers in which a collapsed model's error grows, and `raised` those that
    `max_drop` took to a higher precision. `problems` are the notes that deserve a warning.
    """

    graph: Graph
    outputs: tuple[OutputCheck, ...] = ()
    samples: int = 0
    held_out: bool = True
    culprits: tuple[str, ...] = ()
    raised: tuple[str, ...] = ()
    float_score: float | None = None
    score: float | None = None
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()

    @property
    def collapsed(self) -> bool:
        return any(output.collapsed for output in self.outputs)

    def __str__(self) -> str:
        lines = []
        if self.outputs:
            origin = "kept out of the fitting" if self.held_out else "that were also fitted to"
            lines.append(f"Against the float model, on {counted(self.samples, 'sample')} {origin}:")
            lines += [f"  {output}" for output in self.outputs]
        if self.score is not None:
            lines.append(f"Score: {self.score:.4f}, and {self.float_score:.4f} in float.")
        return printable("\n".join([*lines, *self.notes, *self.problems]))


def listed(names: list[str] | tuple[str, ...], limit: int = 8) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(f"'{name}'" for name in names[:limit]) + more
