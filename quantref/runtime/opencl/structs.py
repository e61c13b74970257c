"""The structs that several kernels take, as in tensors.cl, window.cl and rows.cl."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from quantref.arithmetic import Quantizing
from quantref.arithmetic.dtypes import integer_range, is_float, is_integer
from quantref.graph import TensorType
from quantref.ops.activation import Activation
from quantref.ops.window import Window
from quantref.runtime.lowering.layer import zero_point_of
from quantref.runtime.opencl.device import Traits
from quantref.runtime.opencl.sources import enum


def pack(number: Any) -> bytes:
    """A float or an integer in 32 bits, or a tuple of them as a struct."""
    if isinstance(number, tuple):
        return b"".join(map(pack, number))
    if isinstance(number, float | np.floating):
        with np.errstate(over="ignore"):
            return np.float32(number).tobytes()
    return (int(number) % 2**32).to_bytes(4, "little")


def table(structs: Iterable[tuple[Any, ...]]) -> np.ndarray:
    return np.frombuffer(pack(tuple(structs)), np.uint8)


class Codec(NamedTuple):
    dtype: int
    zero_point: int = 0
    scale: float = 1.0
    multiplies: bool = False
    ties_away: bool = False
    adds_first: bool = False
    low: int = 0
    high: int = 0
    truncates: bool = False


def has_dtype(*kinds: TensorType) -> bool:
    return all(kind.dtype.name.upper() in enum("tensors", "Dtype") for kind in kinds)


def dtype_of(kind: TensorType) -> int:
    return enum("tensors", "Dtype")[kind.dtype.name.upper()]


def is_code(kind: TensorType) -> bool:
    """Whether the elements are integers of 8 or 16 bits."""
    return has_dtype(kind) and is_integer(kind.dtype) and kind.dtype.itemsize <= 2


def loads_reals(*kinds: TensorType) -> bool:
    """Whether `load_real` reads these as the definitions do: floats, or codes with one scale."""
    return has_dtype(*kinds) and all(
        is_float(kind.dtype)
        if kind.quant is None
        else kind.quant.axis is None and abs(zero_point_of(kind)) < 2**31
        for kind in kinds
    )


def stores_reals(kind: TensorType, traits: Traits, is_exact: bool) -> bool:
    """Whether `store_real` can write this type.

    Codes must equal the definition's, so they need a kernel that `is_exact` in each float step.
    """
    if kind.quant is None:
        return loads_reals(kind)
    return is_exact and traits.has_exact_floats and is_code(kind) and loads_reals(kind)


def reading(kind: TensorType) -> Codec:
    scale = 1.0 if kind.quant is None else float(kind.quant.scale)
    return Codec(dtype_of(kind), zero_point_of(kind), scale)


def writing(kind: TensorType, quantizing: Quantizing = Quantizing.EVEN) -> Codec:
    codec = reading(kind)
    if not is_code(kind):
        return codec
    multiplies = "reciprocal" in quantizing
    with np.errstate(over="ignore"):
        scale = float(1 / np.float32(codec.scale)) if multiplies else codec.scale
    flags = multiplies, "away" in quantizing, "shifted" in quantizing
    return Codec(codec.dtype, codec.zero_point, scale, *flags, *integer_range(kind.dtype))


def activation_struct(activation: Activation) -> tuple[float, ...]:
    return float(activation.low), float(activation.high), float(activation.slope)


def window_struct(shape: Sequence[int], out_size: Sequence[int], window: Window) -> tuple[int, ...]:
    (top, _), (left, _) = window.pads(*shape[1:3])
    return (*shape, *out_size, *window.kernel, *window.strides, *window.dilations, top, left)


class Rows(NamedTuple):
    number: int
    length: int
    inner: int
    team: int

    def groups(self, traits: Traits) -> int:
        return -(-self.number * self.team // traits.group)


def rows_of(kind: TensorType, traits: Traits) -> Rows:
    outer, length, inner = kind.dims
    count = outer * inner
    # Neighbouring items should read neighbouring elements, unless that leaves the device idle.
    wanted = max(32 if inner == 1 else 1, 2 * traits.compute_units * traits.group // count)
    team = max(1, min(wanted, length // 4, traits.group))
    return Rows(count, length, inner, 1 << (team.bit_length() - 1))
