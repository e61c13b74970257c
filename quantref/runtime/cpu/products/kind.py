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

    @property
    def dtype(self) -> np.dtype:
        """That of a packed weight. A staged element has the same size."""
        if self in (Kind.FLOATS, Kind.DEPTHWISE_FLOATS):
            return np.dtype(np.float32)
        return np.dtype(np.int16 if self in (Kind.WORDS, Kind.DEPTHWISE_WORDS) else np.int8)

    @property
    def is_depthwise(self) -> bool:
        return self in (Kind.DEPTHWISE_FLOATS, Kind.DEPTHWISE_WORDS)
