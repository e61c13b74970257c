"""How a layer's work divides into tasks: bands of rows, and splits of the panels."""

import math
from dataclasses import dataclass

from quantref._kernels.instruction_sets import InstructionSet
from quantref.runtime.cpu.products.method import Method
from quantref.runtime.cpu.products.schedule import Image
from quantref.runtime.lowering.layer import Layer, ceil_div, round_up

# What a staged band may take of the first-level and second-level caches, in bytes.
_NEAR_BYTES = 16 << 10
_FAR_BYTES = 192 << 10
# Bytes a cycle: weights from the outer caches, and input that another core may have written.
_WEIGHT_RATE = 32
_INPUT_RATE = 8
# Ctrl-C waits for the end of a band.
_MOST_BAND_CYCLES = 2e8


@dataclass(frozen=True)
class Bands:
    """As in the `Layer` struct of convolution.pyx."""

    unit_rows: int
    units: int
    count: int
    splits: int

    @property
    def height(self) -> int:
        """That of the tallest band."""
        return ceil_div(self.units, self.count) * self.unit_rows


def divide_work(
    layer: Layer,
    method: Method,
    image: Image,
    weight_bytes: int,
    panels: int,
    isa: InstructionSet,
    threads: int,
) -> Bands:
    """Threads share out the rows, or the panels, or some of each."""
    images = layer.shape[0]
    out_height, out_width = layer.out_size
    unit_rows = method.winograd or (2 if method.sliding else isa.tile_rows if out_width == 1 else 1)
    units = ceil_div(out_height, unit_rows)
    count = max(1, round(out_height / _wanted_height(layer, method, image, weight_bytes)))
    multiplies = layer.pixels * weight_bytes / (8 * isa.lanes) / (method.winograd**2 or 1)
    count = max(count, int(multiplies / images / _MOST_BAND_CYCLES))

    def cycles(splits: int) -> float:
        sharers = threads // splits
        rows = ceil_div(images * units, sharers) / (images * units)
        columns = ceil_div(panels, splits) / panels
        # With splits, a thread reads input that other threads wrote.
        traffic = layer.x.type.nbytes * rows / _INPUT_RATE if splits > 1 else 0
        return columns * (multiplies * rows + weight_bytes / _WEIGHT_RATE) + traffic

    splits = min((n for n in range(1, min(threads, panels) + 1) if threads % n == 0), key=cycles)
    sharers = threads // splits
    count = round_up(count, sharers // math.gcd(images, sharers))
    return Bands(unit_rows, units, min(count, units), splits)


def _wanted_height(layer: Layer, method: Method, image: Image, weight_bytes: int) -> int:
    """Output rows whose input stays in the cache, and enough to be worth fetching the weights."""
    out_height, out_width = layer.out_size
    row_bytes = image.pitch * image.stride // image.row_step
    if method.sliding:
        return out_height
    if method.kind.is_depthwise:
        halo = image.band_bytes(1) - row_bytes
        return max((_NEAR_BYTES - halo) // row_bytes, 2 * ceil_div(halo, row_bytes), 1)
    if method.winograd:
        side = method.winograd
        pixels = side**2 * (24 if weight_bytes < _FAR_BYTES else 48)
        fitting = _FAR_BYTES * side**2 // (8 * row_bytes) or 1
        return round_up(min(ceil_div(pixels, out_width), fitting), side)
    pixels = 48 if weight_bytes < _FAR_BYTES else 192
    # With so few products, fetching large weights again would cost more than the cache gains.
    room = _FAR_BYTES * (3 if method.sparse and weight_bytes > 8 * _FAR_BYTES else 1)
    height = min(ceil_div(pixels, out_width), room // row_bytes)
    return max(height, _NEAR_BYTES // row_bytes, ceil_div(24, out_width))
