"""Between a file's tensors and a graph's types and constants."""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import is_integer
from quantref.errors import QuantrefError, require
from quantref.formats.tflite.records import Tensor, dtype_of, type_code
from quantref.graph import TensorType, Value

INT4 = np.dtype(ml_dtypes.int4)


def read_quant(tensor: Tensor) -> QuantParams | None:
    dtype = dtype_of(tensor.type)
    # Converters leave a scale of zero, or one beside a float type, on plain tensors.
    if tensor.scale is None or not is_integer(dtype) or not tensor.scale.view(np.uint32).any():
        return None
    # Some converters give a bias the axis of its weights, which TFLite Micro accepts.
    axis = 0 if len(tensor.shape) == 1 else tensor.quantized_dimension
    zero_point = 0 if tensor.zero_point is None else tensor.zero_point
    scale = tensor.scale
    if dtype.itemsize >= 4:
        # A bias scale is a product that can underflow, and no runtime computes with it.
        scale = np.where(scale == 0, np.finfo(np.float32).smallest_subnormal, scale)
    try:
        return QuantParams(scale, zero_point, dtype, axis)
    except QuantrefError as error:
        raise QuantrefError(f"tensor '{tensor.name}': {error}") from None


def read_value(tensor: Tensor, shape: Sequence[int | str] | None = None) -> Value:
    """A constant that views the file's bytes, or a variable if the tensor holds none."""
    require(not tensor.unsupported, f"tensor '{tensor.name}': {tensor.unsupported} is unsupported")
    quant = read_quant(tensor)
    try:
        kind = TensorType(tensor.shape if shape is None else shape, dtype_of(tensor.type), quant)
        if shape is not None:
            return Value(tensor.name, kind)
        return Value(tensor.name, kind, _read_data(tensor, kind.dtype))
    except QuantrefError as error:
        raise QuantrefError(f"tensor '{tensor.name}': {error}") from None


def _read_data(tensor: Tensor, dtype: np.dtype) -> np.ndarray:
    stored = np.zeros(0, np.uint8) if tensor.data is None else tensor.data
    count = math.prod(tensor.shape)
    size = (count + 1) // 2 if dtype == INT4 else count * dtype.itemsize
    require(stored.size >= size, f"it holds {stored.size} bytes, but its shape needs {size}")
    stored = stored[:size]
    if dtype == INT4:
        stored = np.stack([stored & 15, stored >> 4], axis=1).ravel()[:count]
    elif dtype == np.bool_:
        stored = stored != 0
    try:
        return np.require(stored.view(dtype), requirements="A").reshape(tensor.shape)
    except ValueError:
        raise QuantrefError(f"shape {tensor.shape[:8]} is too large") from None


def write_tensor(value: Value, dims: Sequence[int]) -> Tensor:
    """The record of a value, which has `dims` until a runtime resizes it."""
    kind = value.type
    tensor = Tensor(value.name, list(dims), type_code(kind.dtype))
    if not kind.is_static:
        tensor.shape_signature = [dim if isinstance(dim, int) else -1 for dim in kind.shape]
    if kind.quant is not None:
        tensor.scale = kind.quant.scale.ravel()
        tensor.zero_point = kind.quant.zero_point.ravel()
        tensor.quantized_dimension = kind.quant.axis or 0
    if value.data is not None:
        tensor.data = np.ascontiguousarray(value.data).ravel().view(np.uint8)
        if kind.dtype == INT4:
            nibbles = np.pad(tensor.data & 15, (0, tensor.data.size % 2))
            tensor.data = nibbles[0::2] | nibbles[1::2] << 4
    return tensor


def spread_scales(tensor: Tensor, axis: int) -> None:
    """Repeat a lone scale and zero point for each index along `axis`."""
    if tensor.scale is not None and tensor.zero_point is not None and tensor.scale.size == 1:
        tensor.scale = tensor.scale.repeat(tensor.shape[axis])
        tensor.zero_point = tensor.zero_point.repeat(tensor.shape[axis])
        tensor.quantized_dimension = axis
