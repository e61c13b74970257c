"""How convolution.cl divides a layer on each kind of device."""

from dataclasses import dataclass, replace

from quantref.runtime.lowering.layer import ceil_div
from quantref.runtime.opencl.device import Options, Traits


@dataclass(frozen=True)
class Tile:
    """`down` by `across` items, each with `rows` by `vectors` sums, take `step` words at a time."""

    down: int
    across: int
    rows: int
    vectors: int
    step: int

    @property
    def height(self) -> int:
        return self.down * self.rows

    def width(self, lanes: int) -> int:
        return self.across * self.vectors * lanes

    @property
    def options(self) -> Options:
        return {name.upper(): value for name, value in vars(self).items()}


# From the most reuse of each loaded word to the most work-groups. The small ones take long steps,
# since they mostly wait for memory.
_GPU_TILES = (
    Tile(down=16, across=8, rows=8, vectors=2, step=16),
    Tile(down=16, across=8, rows=8, vectors=1, step=16),
    Tile(down=16, across=8, rows=2, vectors=1, step=32),
    Tile(down=32, across=4, rows=1, vectors=1, step=64),
)
# A wider tile is worth this much more padding.
_PADDING_ALLOWANCE = 1.15
_SHORT_STEP = 8


def choose_tile(traits: Traits, rows: int, columns: int, words: int, repeats: int) -> Tile:
    """For `repeats` independent products of `rows` by `words` with `words` by `columns`."""
    if traits.is_serial:
        # The sums fill half of 32 vector registers, or most of 16.
        return Tile(down=1, across=1, rows=8 if traits.lanes == 16 else 6, vectors=2, step=128)
    tile = _largest_useful_tile(traits, rows, columns, repeats)
    # In a step much longer than the patches, most items would have nothing to load.
    return replace(tile, step=_SHORT_STEP) if words <= _SHORT_STEP else tile


def _largest_useful_tile(traits: Traits, rows: int, columns: int, repeats: int) -> Tile:
    for tile in _GPU_TILES:
        panels = ceil_div(columns, tile.width(traits.lanes))
        padded = panels * tile.width(traits.lanes)
        is_snug = tile.vectors == 1 or padded <= _PADDING_ALLOWANCE * columns
        fills_device = ceil_div(rows, tile.height) * panels * repeats >= 2 * traits.compute_units
        if is_snug and fills_device and 2 * rows > tile.height:
            return tile
    return _GPU_TILES[-1]
