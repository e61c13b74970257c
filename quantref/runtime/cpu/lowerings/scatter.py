"""Scatters: the inverse gather finds and checks each update's place, and a kernel writes there."""

import math
from dataclasses import replace

import numpy as np

from quantref.graph import constant
from quantref.ops.formulas import Real
from quantref.ops.formulas.base import is_quantized
from quantref.ops.scatter import Scatter, ScatterND
from quantref.ops.step import Step
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.cpu.elementwise.loops import NUMPY_TYPES


@lowers(Real, Scatter)
def lower_scatter(builder: Builder, step: Step) -> bool:
    op, (x, indices, updates), y = step.node.op, step.node.inputs, step.node.output
    assert isinstance(op, Scatter)
    dims, dtype = x.type.dims, x.type.dtype
    if is_quantized(step.node) or x.type.size >= 2**31 or op.reduction == "mean":
        return False
    if dtype == np.bool_ and op.reduction == "add":
        op = replace(op, reduction="max")
    if dtype == np.bool_ or (op.reduction == "none" and dtype.itemsize == 2):
        dtype = np.dtype(f"u{dtype.itemsize}")
    if dtype not in NUMPY_TYPES:
        return False
    addressed = dims[: indices.type.dims[-1]] if isinstance(op, ScatterND) else dims
    numbering = np.arange(math.prod(addressed), dtype=np.int32).reshape(addressed)
    places = builder.compute(op.gather(), constant(numbering), indices)
    kernel = builder.isa.movement.scatter(
        op.reduction,
        dtype.name,
        tensor_bytes=x.type.nbytes,
        slices=places.type.size,
        slice_length=x.type.size // numbering.size,
    )
    is_apart = builder.storage(x) is not builder.storage(updates)
    cycles = x.type.nbytes / 16 + updates.type.size
    builder.call(
        kernel, [x, places, updates], [y], tasks=1, cycles=cycles, overwritable=[x] * is_apart
    )
    return True
