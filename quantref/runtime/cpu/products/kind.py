"""What the tile kernel multiplies."""

from enum import IntEnum

import numpy as np


class Kind(IntEnum):
    """What a tap multiplies, as in tile.pxi.tp."""

    FLOATS = 0
    WORDS = 1
    BYTES = 2
    SATURATING_BYTES = 3
    DEPTHWISE_FLOATS = 4
    DEPTHWISE_WORDS = 5
    DEPTHWISE_BYTES = 6

    @property
    def dtype(self) -> np.dtype:
        """That of a packed weight. A staged element has the same size."""
        if self in (Kind.FLOATS, Kind.DEPTHWISE_FLOATS):
            return np.dtype(np.float32)
        return np.dtype(np.int16 if self in (Kind.WORDS, Kind.DEPTHWISE_WORDS) else np.int8)

    @property
    def is_depthwise(self) -> bool:
        return self >= Kind.DEPTHWISE_FLOATS

    @property
    def is_exact_bytes(self) -> bool:
        return self in (Kind.BYTES, Kind.DEPTHWISE_BYTES)

    @property
    def rows_in_tap(self) -> int:
        """The elements of a depthwise tap come from as many rows."""
        return 4 // self.dtype.itemsize if self.is_depthwise else 1
