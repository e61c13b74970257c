"""Nodes that cannot be translated until the values of some of their inputs are known.

A Reshape to a computed shape is one, and so is an If. Each stays in the graph as a `Deferred`
node, and is read again, as if those inputs were constants, as soon as a plan knows them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from quantref.errors import require
from quantref.graph import Operator, Shape, TensorType, Value, constant
from quantref.graph.dims import unify
from quantref.ops.dynamic import Composite, Late

if TYPE_CHECKING:
    from quantref.formats.onnx.scope import Site


@dataclass(frozen=True)
class Reread(Composite):
    """The node at `site`, with its last inputs given as (dtype, shape, bytes).

    Other nodes were read on the promise that its outputs have `shapes`.
    """

    site: Site
    shapes: tuple[Shape, ...] = ()
    constants: tuple[tuple[np.dtype, tuple[int, ...], bytes], ...] = ()

    @property
    def name(self) -> str:
        return self.site.node.op_type

    def expand(self, *inputs: Value) -> Sequence[Value]:
        arrays = (np.frombuffer(data, dtype).reshape(dims) for dtype, dims, data in self.constants)
        results = self.site.read([*inputs, *map(constant, arrays)])
        for value, shape in zip(results, self.shapes, strict=False):
            require(value.type.rank == len(shape), f"the rank of {self.name} depends on its inputs")
            for dim, promised in zip(value.type.shape, shape, strict=True):
                unify(dim, promised, f"the length that {self.name} gives and the length needed")
        return results[: len(self.shapes)]

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return tuple(value.type for value in self.expand(*(Value("", kind) for kind in inputs)))

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Deferred(Late):
    op: Reread
    dtypes: tuple[np.dtype, ...]

    @property
    def name(self) -> str:
        return "Late"

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return tuple(map(TensorType, self.shapes, self.dtypes))

    def resolve(self, *attributes: np.ndarray) -> Operator:
        frozen = tuple((array.dtype, array.shape, array.tobytes()) for array in attributes)
        return Reread(self.op.site, self.shapes, frozen)
