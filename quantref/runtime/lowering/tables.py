"""Elementwise steps on narrow codes, evaluated on every input that they can meet."""

import numpy as np

from quantref.arithmetic.dtypes import is_byte, is_integer
from quantref.ops.step import Step
from quantref.passes.views import has_one_scale


def _has_single_scales(step: Step) -> bool:
    return has_one_scale(*step.node.inputs, *step.node.outputs)


def pair_table(step: Step) -> np.ndarray | None:
    """[256, 256] results of a step on two 8-bit tensors, by their bytes read as unsigned."""
    a, b = (value.type.dtype for value in step.node.inputs)
    if not (is_byte(a) and is_byte(b) and _has_single_scales(step)):
        return None
    codes = np.arange(256, dtype=np.uint8)
    return step.evaluate(codes.view(a)[:, None], codes.view(b)[None, :])[0]


def wide_table(step: Step) -> np.ndarray | None:
    """65,536 results of a step on one 16-bit tensor, by its codes read as unsigned."""
    dtype = step.node.inputs[0].type.dtype
    if not (is_integer(dtype) and dtype.itemsize == 2 and _has_single_scales(step)):
        return None
    return step.evaluate(np.arange(2**16, dtype=np.uint16).view(dtype))[0]
