"""The type of a tensor: dtype, shape and quantization."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import as_dtype, is_float, is_integer
from quantref.errors import QuantrefError
from quantref.graph.dims import Dim, Shape, as_shape, normalize_axis, unify
from quantref.graph.limits import MAX_ELEMENTS, MAX_RANK


@dataclass(frozen=True, init=False, slots=True)
class TensorType:
    """A quantized type takes its dtype from `quant`. Its rank is always known."""

    shape: Shape
    dtype: np.dtype
    quant: QuantParams | None

    def __init__(
        self,
        shape: Iterable[Dim | str | None],
        dtype: DTypeLike = "float32",
        quant: QuantParams | None = None,
    ) -> None:
        dims = as_shape(shape)
        _check_shape(dims)
        if quant is not None and quant.axis is not None:
            axis = normalize_axis(quant.axis, len(dims))
            unify(dims[axis], quant.scale.size, f"the length of axis {axis} and its scale count")
            quant = quant if axis == quant.axis else quant.with_axis(axis)
        object.__setattr__(self, "shape", dims)
        object.__setattr__(self, "dtype", _element_type(dtype) if quant is None else quant.dtype)
        object.__setattr__(self, "quant", quant)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape of a static type, as every type is once prepared."""
        return cast(tuple[int, ...], self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def params(self) -> QuantParams:
        """The quantization of a type that must have one."""
        if self.quant is None:
            raise QuantrefError(f"{self} has no scale and zero point, but needs them here")
        return self.quant

    def with_shape(self, shape: Iterable[Dim | str | None]) -> TensorType:
        return TensorType(shape, self.dtype, self.quant)

    def __repr__(self) -> str:
        text = f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"
        return text if self.quant is None else f"{text}{{{self.quant}}}"


def _check_shape(dims: Shape) -> None:
    if len(dims) > MAX_RANK:
        raise QuantrefError(f"a rank of {len(dims)} is over the limit of {MAX_RANK}")
    lengths = [dim or 1 for dim in dims if type(dim) is int]
    if min(lengths, default=1) < 0:
        raise QuantrefError(f"shape {list(dims)} has a negative dimension")
    if math.prod(lengths) > MAX_ELEMENTS:
        raise QuantrefError(f"shape {list(dims)} is over the limit of {MAX_ELEMENTS:,} elements")


def _element_type(dtype: DTypeLike) -> np.dtype:
    element = as_dtype(dtype)
    is_number = element.kind in "biufc" or is_float(element) or is_integer(element)
    if not is_number or not element.isnative:
        raise QuantrefError(f"a tensor holds numbers in the machine's byte order, not {element}")
    return element
