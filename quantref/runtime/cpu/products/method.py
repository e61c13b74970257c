"""The choice of how a layer multiplies, by a rule of cost on its shapes and weights."""

from dataclasses import dataclass

import numpy as np

from quantref._kernels.instruction_sets import InstructionSet
from quantref.arithmetic.dtypes import is_byte
from quantref.ops.activation import LINEAR
from quantref.runtime.cpu.products.kind import Kind
from quantref.runtime.cpu.products.output_stage import Mode
from quantref.runtime.cpu.products.packing import as_taps, byte_parts, taps_per_run
from quantref.runtime.lowering.layer import Layer, ceil_div, largest_sum

# Costs are in taps of words or floats, for one pixel and one panel.
_WEIGHT_FETCH = 3  # bringing one tap's weights from the outer caches
_MEMORY_FETCH = 2.2  # or each lane of them from memory, while the tiles work
_CACHED_BYTES = 8 << 20
_SPREAD = 2.5  # Winograd's input transform, for one point of one patch and one vector
_GATHER = 4.4  # its output transform, for one point of one patch and one panel


@dataclass(frozen=True)
class Method:
    kind: Kind
    winograd: int = 0  # the side of a patch of outputs
    sliding: bool = False
    sparse: bool = False

    @property
    def points(self) -> int:
        """The products for each Winograd patch."""
        return (self.winograd + 2) ** 2

    @property
    def kernel(self) -> str:
        """Its function in convolution.pyx."""
        if self.kind.is_depthwise:
            return "sliding" if self.sliding else "depthwise"
        return "winograd" if self.winograd else "sparse" if self.sparse else "direct"


@dataclass(frozen=True)
class WeightFacts:
    """What the rule needs to know of constant integer weights."""

    byte_repeats: float  # the mean number of times that a tap of bytes runs
    fits_int8: bool
    fits_winograd: bool


def study(layer: Layer, filters: np.ndarray, isa: InstructionSet) -> WeightFacts:
    width = min(2 * isa.lanes, len(filters))
    panels = filters[: len(filters) // width * width].reshape(-1, width, *filters.shape[1:])
    some = panels[:: ceil_div(len(panels), 4)].reshape(-1, *filters.shape[1:]).astype(np.int16)
    parts = byte_parts(as_taps(layer, some, _bytes_kind(layer)), isa.dot4_saturates)
    repeats = parts.reshape(-1, width, parts.shape[1]).max(axis=1).mean()
    # Sums wrap on the way without harm, so only four times the final one has to fit.
    fits = layer.window.kernel == (3, 3) and 4 * largest_sum(filters) < 2**31
    return WeightFacts(float(repeats), -128 <= filters.min() <= filters.max() <= 127, fits)


def choose_method(
    layer: Layer, mode: Mode, facts: WeightFacts | None, isa: InstructionSet
) -> Method:
    if layer.saturates_pairs:
        return Method(Kind.SATURATING_BYTES)
    plain = Kind.FLOATS if layer.is_float else Kind.WORDS
    if layer.is_depthwise:
        plain = Kind.DEPTHWISE_FLOATS if layer.is_float else Kind.DEPTHWISE_WORDS
    if _can_slide(layer, mode, isa.lanes):
        in_bytes = facts is not None and facts.fits_int8 and not isa.dot4_saturates
        return Method(Kind.DEPTHWISE_BYTES if in_bytes else plain, sliding=True)
    costs = {Method(plain): _direct_cost(layer, plain, 1)}
    has_bytes = facts is not None and is_byte(layer.x.type.dtype)
    if facts is not None and has_bytes:
        cost = facts.byte_repeats * _direct_cost(layer, _bytes_kind(layer), isa.dot4_cost)
        costs[Method(_bytes_kind(layer))] = cost
    window = layer.window
    is_3x3 = (window.kernel, window.strides, window.dilations) == ((3, 3), (1, 1), (1, 1))
    is_exact = layer.is_float or (facts is not None and has_bytes and facts.fits_winograd)
    is_dense = layer.groups == 1 and not layer.is_depthwise
    if is_3x3 and is_dense and is_exact and mode != Mode.GENERAL:
        # Large patches take four times the weights' memory.
        has_room = layer.is_float and 4 * layer.w.type.nbytes <= _CACHED_BYTES
        for method in (Method(plain, side) for side in ((2, 4) if has_room else (2,))):
            costs[method] = _winograd_cost(layer, method, isa.lanes)
    return min(costs, key=costs.__getitem__)


def may_skip_zeros(layer: Layer, method: Method, lanes: int) -> bool:
    """Whether a ReLU made the input, and enough panels share the cost of finding its zeros."""
    source = layer.x.producer
    activation = getattr(source and source.op, "activation", LINEAR)
    return (
        method == Method(Kind.FLOATS)
        and activation.low == 0
        and layer.groups == 1
        and layer.outputs > 2 * lanes
        and taps_per_run(layer, method.kind) % lanes == 0
    )


def _can_slide(layer: Layer, mode: Mode, lanes: int) -> bool:
    window = layer.window
    return (
        layer.is_depthwise
        and layer.channels >= 2 * lanes
        and mode != Mode.GENERAL
        and window.kernel in ((3, 3), (5, 5))
        and window.strides in ((1, 1), (2, 2))
        and window.dilations == (1, 1)
    )


def _bytes_kind(layer: Layer) -> Kind:
    return Kind.DEPTHWISE_BYTES if layer.is_depthwise else Kind.BYTES


def _direct_cost(layer: Layer, kind: Kind, tap_cost: float) -> float:
    taps = layer.runs[0] * layer.runs[1] * taps_per_run(layer, kind)
    if kind.is_depthwise:
        taps = ceil_div(layer.window.kernel[0], kind.rows_in_tap) * layer.window.kernel[1]
    return taps * (layer.pixels * tap_cost + _WEIGHT_FETCH)


def _winograd_cost(layer: Layer, method: Method, lanes: int) -> float:
    rows, columns = (ceil_div(length, method.winograd) for length in layer.out_size)
    patches = layer.shape[0] * rows * columns
    taps = ceil_div(layer.channels * method.kind.dtype.itemsize, 4)
    spread = _SPREAD * ceil_div(taps, lanes) / ceil_div(layer.outputs, 2 * lanes)
    tap_cost: float = patches + _WEIGHT_FETCH * layer.shape[0]
    if method.points * 4 * taps * layer.outputs > _CACHED_BYTES:
        tap_cost = max(tap_cost, _MEMORY_FETCH * lanes * layer.shape[0])
    return method.points * (taps * tap_cost + patches * (spread + _GATHER))
