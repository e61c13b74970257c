"""A dense layer on a few bits of each operand, computed one pair of bit planes at a time."""

from typing import Literal

import numpy as np

from quantref.errors import require
from quantref.graph import Kind, Operator, TensorType
from quantref.graph.dims import unify
from quantref.graph.verifier import kind_of
from quantref.ops.declaration import operator


def pack_bit_planes(values: np.ndarray, bits: int, dtype: str = "uint32") -> np.ndarray:
    """[rows, k] integers as [rows, bits, k / word] words, with the first element in the top bit."""
    word = np.dtype(dtype)
    require(values.ndim == 2, "only a matrix can be packed")
    require(values.shape[1] % (8 * word.itemsize) == 0, f"rows must fill whole {word} words")
    planes = values.astype(np.uint8)[:, None] >> np.arange(bits, dtype=np.uint8)[:, None] & 1
    packed = np.ascontiguousarray(np.packbits(planes, axis=-1))
    return packed.view(word.newbyteorder(">")).astype(word)


@operator
class BitserialDense(Operator):
    """`x @ w.T` on the low bits of each, read as unsigned.

    w is [units, k], or packed by `pack_bit_planes`. With `unipolar`, its bits stand for -1 and 1.
    """

    accepts = Kind.INTEGER
    units: int | None = None
    data_bits: int = 1
    weight_bits: int = 1
    pack_dtype: Literal["uint8", "uint16", "uint32", "uint64"] = "uint32"
    out_dtype: str = "int16"
    unipolar: bool = True

    def infer(self, x: TensorType, w: TensorType) -> TensorType:
        require(x.rank == 2 and w.rank in (2, 3), "x must be a matrix, and w one or its planes")
        require(kind_of(w) == Kind.INTEGER, "the weights must be plain integers")
        require(0 < self.data_bits <= 8 and 0 < self.weight_bits <= 8, "use 1 to 8 bits")
        word, depth = 8 * np.dtype(self.pack_dtype).itemsize, w.shape[1]
        if w.rank == 3:
            require(w.dtype == self.pack_dtype, f"packed weights must be {self.pack_dtype}")
            unify(w.shape[1], self.weight_bits, "the planes of the weights and weight_bits")
            depth = w.shape[2] * word
        depth = unify(x.shape[1], depth, "the features of the input and the weights")
        fills_words = not isinstance(depth, int) or depth % word == 0
        require(fills_words, f"{depth} features do not fill words of {word} bits")
        units = w.shape[0] if self.units is None else self.units
        return TensorType((x.shape[0], unify(w.shape[0], units, "the units")), self.out_dtype)

    def compute(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        data = pack_bit_planes(x, self.data_bits, self.pack_dtype)
        weights = w if w.ndim == 3 else pack_bit_planes(w, self.weight_bits, self.pack_dtype)
        sums = np.zeros((len(data), len(weights)), np.int64)
        for i, j in np.ndindex(self.data_bits, self.weight_bits):
            counts = np.zeros_like(sums)
            for word in range(data.shape[2]):
                counts += np.bitwise_count(data[:, i, word, None] & weights[:, j, word])
            if self.unipolar:
                counts = 2 * counts - np.bitwise_count(data[:, i]).sum(1, np.int64, keepdims=True)
            sums += counts << (i + j)
        return sums.astype(self.out_dtype)
