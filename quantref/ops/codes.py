"""Operators between plain integers and quantized tensors, for files that keep them apart."""

import numpy as np

from quantref.arithmetic.dtypes import is_float, is_integer
from quantref.errors import require
from quantref.graph import Operator, TensorType
from quantref.ops.declaration import operator


@operator
class Reinterpret(Operator):
    """The same stored integers under the output's quantization, or under none. Nothing rounds."""

    moves_data = True
    is_view = True

    def infer(self, x: TensorType) -> TensorType:
        require(is_integer(x.dtype), "only integers can be read as codes")
        return TensorType(x.shape, x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x


@operator
class DynamicQuantize(Operator):
    """uint8 codes that span the input's own range, then their scale and their zero point."""

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        require(is_float(x.dtype), "the input must hold floats")
        return TensorType(x.shape, np.uint8), TensorType(()), TensorType((), np.uint8)

    def compute(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        low, high = x.min(initial=0), x.max(initial=0)
        scale = (high - low) / np.float32(255) if high > low else np.float32(1)
        zero_point = np.rint(np.clip(-low / scale, 0, 255))
        return np.clip(np.rint(x / scale) + zero_point, 0, 255), scale, zero_point
