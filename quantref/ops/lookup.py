"""A function of one 8-bit tensor, given as a table."""

from dataclasses import dataclass

import numpy as np

from quantref.graph import TensorType
from quantref.ops.unary import Unary


@dataclass(frozen=True)
class Lookup(Unary):
    """The output's code for each byte of the input, read as unsigned. Only a pass makes one.

    `verified` is whether every rule that went into the table was checked against its runtime.
    """

    codes: bytes
    dtype: str
    verified: bool

    @property
    def entries(self) -> np.ndarray:
        return np.frombuffer(self.codes, self.dtype)

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, self.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return self.entries[x.view(np.uint8)]
