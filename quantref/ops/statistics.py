"""The operator that calibration appends to a graph, so that a backend reduces in place."""

from dataclasses import dataclass

import numpy as np

from quantref.errors import require
from quantref.graph import Operator, TensorType
from quantref.graph.dims import unify

# A value's bin comes from its float32 bits, so the bins are the same for all data: histograms add
# up exactly, in any order. There are 64 bins in each octave from 2**-32 to 2**32, for each sign.
BIN_SHIFT = 17
FIRST_KEY = (127 - 32) << 6
BINS_PER_SIGN = 64 * 64
BINS = 2 * BINS_PER_SIGN


@dataclass(frozen=True)
class Summarize(Operator):
    """Reduces a float32 tensor, read as rows of `channels` values, to moments and counts.

    The moments are [3, channels]: minimum, maximum and sum of squares. A NaN shows in that sum.
    A value counts in bin `clip((magnitude_bits >> BIN_SHIFT) - FIRST_KEY, 0, BINS_PER_SIGN - 1)`,
    plus BINS_PER_SIGN if its sign bit is set. Without `histogram`, one bin counts every value.
    """

    channels: int = 1
    histogram: bool = True

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        require(x.dtype == np.float32, "only float32 tensors are summarized")
        if self.channels != 1:
            require(x.rank > 0, "a scalar has one channel")
            unify(x.shape[-1], self.channels, "the channel counts")
        return TensorType((3, self.channels)), TensorType((BINS if self.histogram else 1,), "int32")

    def compute(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = x.reshape(-1, self.channels)
        low = np.fmin.reduce(rows, 0, initial=np.inf)
        high = np.fmax.reduce(rows, 0, initial=-np.inf)
        moments = np.stack([low, high, np.einsum("ij,ij->j", rows, rows)])
        if not self.histogram:
            return moments, np.array([x.size])
        keys = x.ravel().view(np.uint32) >> BIN_SHIFT
        by_sign = np.bincount(keys, minlength=1 << (32 - BIN_SHIFT)).reshape(2, -1)
        end = FIRST_KEY + BINS_PER_SIGN
        counts = by_sign[:, FIRST_KEY:end].copy()
        counts[:, 0] += by_sign[:, :FIRST_KEY].sum(1)
        counts[:, -1] += by_sign[:, end:].sum(1)
        return moments, counts.ravel()


def bin_edges() -> np.ndarray:
    """The magnitudes that bound the bins of one sign. The first bin reaches down to zero."""
    keys = np.arange(FIRST_KEY, FIRST_KEY + BINS_PER_SIGN + 1, dtype=np.uint32)
    edges = (keys << BIN_SHIFT).view(np.float32).astype(np.float64)
    edges[0] = 0
    return edges
