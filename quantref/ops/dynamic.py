"""Operators for shapes and attributes that are known only at run time."""

from dataclasses import replace
from typing import Any

import numpy as np

from quantref.graph import Operator, Shape, TensorType
from quantref.ops.declaration import operator


@operator
class ShapeOf(Operator):
    """The shape of x as a vector. It becomes a constant once that shape is known."""

    dtype: str = "int64"

    def infer(self, x: TensorType) -> TensorType:
        return TensorType((x.rank,), self.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.array(x.shape)


@operator
class Late(Operator):
    """`op`, with the attributes named in `fields` supplied by the last inputs, one tensor each.

    It becomes `op` as soon as those tensors are known. Until then its outputs have `shapes`, and
    the dtypes that `op` infers from its placeholder attributes.
    """

    op: Operator
    fields: tuple[str, ...]
    shapes: tuple[Shape, ...]

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        inferred = self.op.infer(*inputs[: -len(self.fields)])
        types = inferred if isinstance(inferred, tuple) else (inferred,)
        return tuple(kind.with_shape(shape) for kind, shape in zip(types, self.shapes, strict=True))

    def resolve(self, *attributes: np.ndarray) -> Operator:
        values = (_frozen(attribute.tolist()) for attribute in attributes)
        return replace(self.op, **dict(zip(self.fields, values, strict=True)))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
