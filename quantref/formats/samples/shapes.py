"""How a sample's axes map to a model input's. Only readings that cannot be mistaken are taken."""

from collections.abc import Sequence
from typing import NamedTuple

from quantref.graph import Dim, Graph, Value
from quantref.graph.dims import CHANNELS_FIRST, CHANNELS_LAST


class Fit(NamedTuple):
    """Reshape to `shape`, then transpose by `axes` if given. A batch axis may have any length."""

    shape: tuple[int, ...]
    axes: tuple[int, ...] | None = None


def has_batch_axis(graph: Graph, value: Value) -> bool:
    """A fixed leading length above 1 counts as a batch only if the outputs share it."""
    first = value.type.shape[:1]
    if not first or not isinstance(first[0], int) or first[0] == 1:
        return bool(first)
    outputs_share_it = all(output.type.shape[:1] == first for output in graph.outputs)
    return value.type.rank > 1 and first[0] > 1 and outputs_share_it


def matches(shape: Sequence[int], wanted: Sequence[Dim | None]) -> bool:
    return len(shape) == len(wanted) and all(
        length == dim for length, dim in zip(shape, wanted, strict=True) if isinstance(dim, int)
    )


def find_fit(graph: Graph, value: Value, shape: tuple[int, ...]) -> Fit | None:
    wanted: list[Dim | None] = list(value.type.shape)
    batched = has_batch_axis(graph, value)
    if batched:
        wanted[0] = None
    readings = [shape, (1, *shape)] if batched else [shape]
    if shape[:1] == (1,):
        readings.append(shape[1:])
    for reading in readings:
        if matches(reading, wanted):
            return Fit(reading)
    for reading in readings:
        if len(reading) == 4:
            orders = (CHANNELS_LAST, CHANNELS_FIRST)
            fitting = [axes for axes in orders if matches([reading[i] for i in axes], wanted)]
            if len(fitting) == 1:
                return Fit(reading, fitting[0])
    return _fit_unit_axes(shape, [1, *wanted[1:]] if batched else wanted)


def _fit_unit_axes(shape: tuple[int, ...], wanted: Sequence[Dim | None]) -> Fit | None:
    """Axes of length 1 come and go without reordering anything: `[28, 28]` is `[1, 28, 28, 1]`."""
    lengths = [length for length in shape if length != 1]
    if not matches(lengths, [dim for dim in wanted if dim != 1]):
        return None
    remaining = iter(lengths)
    return Fit(tuple(1 if dim == 1 else next(remaining) for dim in wanted))
