"""Operators between plain integers and quantized tensors, for files that keep them apart."""

import numpy as np
from numpy.typing import ArrayLike

from quantref.arithmetic.rescale import round_away
from quantref.errors import require
from quantref.graph import Kind, Operator, TensorType
from quantref.graph.dims import normalize_axis, unify, with_dim
from quantref.ops.declaration import operator


@operator
class Reinterpret(Operator):
    """The same stored integers under the output's quantization, or under none. Nothing rounds."""

    accepts = Kind.QUANTIZED | Kind.INTEGER
    moves_data = True
    is_view = True

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.shape, x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x


@operator
class DynamicQuantize(Operator):
    """uint8 codes that span the input's own range, then their scale and their zero point."""

    accepts = Kind.FLOAT

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return TensorType(x.shape, np.uint8), TensorType(()), TensorType((), np.uint8)

    def compute(self, x: np.ndarray) -> tuple[ArrayLike, ...]:
        low, high = x.min(initial=0), x.max(initial=0)
        scale = (high - low) / np.float32(255) if high > low else np.float32(1)
        zero_point = np.rint(np.clip(-low / scale, 0, 255))
        return np.clip(np.rint(x / scale) + zero_point, 0, 255), scale, zero_point


@operator
class QuantizeRows(Operator):
    """int8 codes that span each row's own range, then the rows' scales and int32 zero points.

    A row covers the axes from `axis` on, which have a length of 1 in the last two outputs.
    """

    accepts = Kind.FLOAT
    asymmetric: bool = False
    axis: int = -1

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        axis = normalize_axis(self.axis, x.rank)
        rows = (*x.shape[:axis], *[1] * (x.rank - axis))
        return TensorType(x.shape, np.int8), TensorType(rows), TensorType(rows, np.int32)

    def compute(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        axes = tuple(range(self.axis % x.ndim, x.ndim))
        low, high = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
        if self.asymmetric:
            step = np.where(low == high, 1, (high - low).astype(np.float64) / 255)
            zero_points = np.where(low == high, 0, round_away(-128 - low / step))
            scales: np.ndarray = step.astype(np.float32)
            steps = x * (1 / scales)
        else:
            bound = np.where(low == high, 127, np.maximum(-low, high))
            scales, zero_points = bound / 127, np.zeros_like(bound)
            steps = x * (127 / bound)
        # Adding the half in float32 is how LiteRT rounds here.
        codes = np.trunc(steps + np.copysign(np.float32(0.5), steps)) + zero_points
        codes = np.clip(np.nan_to_num(codes), -128 if self.asymmetric else -127, 127)
        return codes.astype(np.int8), scales, np.nan_to_num(zero_points).astype(np.int32)


@operator
class DequantizeBlocks(Operator):
    """`(codes - zero_point) * scale`, with one scale for each `block` plain integers along an axis.

    The scale and the optional zero point are tensors of the codes' rank. Scales may be negative.
    """

    accepts = Kind.INTEGER
    axis: int
    block: int

    def infer(
        self, codes: TensorType, scale: TensorType, zero_point: TensorType | None = None
    ) -> TensorType:
        require(self.block > 0, "the block size must be positive")
        length = codes.shape[normalize_axis(self.axis, codes.rank)]
        shape = with_dim(codes.shape, self.axis, (length + self.block - 1) // self.block)
        for given in (scale, zero_point or scale):
            require(given.rank == codes.rank, "scales and zero points need the rank of the codes")
            for dim, needed in zip(given.shape, shape, strict=True):
                unify(dim, needed, "the numbers of scales and of blocks")
        return TensorType(codes.shape, scale.dtype)

    def compute(
        self, codes: np.ndarray, scale: np.ndarray, zero_point: np.ndarray | None = None
    ) -> np.ndarray:
        blocks = np.arange(codes.shape[self.axis]) // self.block
        steps = codes.astype(scale.dtype)
        if zero_point is not None:
            steps = steps - zero_point.astype(scale.dtype).take(blocks, self.axis)
        return steps * scale.take(blocks, self.axis)
