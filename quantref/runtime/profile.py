"""Where a run spends its time."""

from dataclasses import dataclass
from statistics import median

from quantref.graph import Node
from quantref.ops.products import Conv2D, ConvTranspose2D, MatMul, Product
from quantref.runtime.backend import Arrays, Plan


@dataclass(frozen=True)
class LayerTime:
    """A prepared node's median time, and the multiply-adds of its definition."""

    node: Node
    seconds: float
    macs: int

    @property
    def gmacs_per_second(self) -> float:
        return self.macs / self.seconds / 1e9 if self.seconds else 0.0

    def __repr__(self) -> str:
        return f"{self.node}: {self.seconds * 1e3:.3f} ms, {self.gmacs_per_second:.1f} GMAC/s"


def profile(plan: Plan, inputs: Arrays, repeats: int) -> list[LayerTime]:
    plan.run(inputs)
    runs = [plan.time_steps(inputs) for _ in range(repeats)]
    return [
        LayerTime(timings[0][0], median(seconds for _, seconds in timings), _macs(timings[0][0]))
        for timings in zip(*runs, strict=True)
    ]


def _macs(node: Node) -> int:
    if not isinstance(node.op, Product):
        return 0
    x, w, y = node.inputs[0].type, node.inputs[1].type, node.output.type
    if isinstance(node.op, ConvTranspose2D):
        return x.size // max(x.dims[3], 1) * w.size
    if isinstance(node.op, Conv2D):
        return y.size // max(y.dims[3], 1) * w.size
    return y.size * x.dims[-2 if isinstance(node.op, MatMul) and node.op.transpose_a else -1]
