"""Softmax, log-softmax and L2 normalization of codes: the forms of code_rows.pxi."""

from typing import Any

import numpy as np

from quantref.arithmetic.dtypes import integer_range
from quantref.arithmetic.interpolation import interpolate
from quantref.graph import Value
from quantref.ops.formulas import Numbers
from quantref.ops.formulas.float_ratios import RatioSoftmax
from quantref.ops.formulas.normalization import (
    FixedL2Normalize,
    FixedLogSoftmax,
    FloatLogSoftmax,
    WideSoftmax,
)
from quantref.ops.formulas.softmax import FixedSoftmax, FloatSoftmax
from quantref.ops.normalization import AlongAxis
from quantref.ops.step import Step
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.cpu.elementwise.storage import byte_flip
from quantref.runtime.lowering.axes import by_rows
from quantref.runtime.lowering.layer import round_up

# In the order of `Form`.
_FORMS = (
    FixedSoftmax,
    FixedLogSoftmax,
    FloatSoftmax,
    FloatLogSoftmax,
    RatioSoftmax,
    WideSoftmax,
    FixedL2Normalize,
)
_UNUSED = dict.fromkeys(("x_zero_point", "zero_point", "early_shift", "x_scale", "factor"), 0)


@lowers(Numbers, AlongAxis)
def lower_code_rows(builder: Builder, step: Step) -> bool:
    numbers, source, dtype = step.numbers, step.node.inputs[0].type, step.node.output.type.dtype
    if not isinstance(numbers, _FORMS):
        return False
    if isinstance(numbers, WideSoftmax) and source.dtype != np.int16:
        return False
    low, high = integer_range(dtype)

    def emit(x: Value, y: Value, rows: int, length: int) -> None:
        lanes = builder.isa.lanes
        pitch = round_up(length, lanes) + 4 * lanes
        kernel = builder.isa.normalization.code_rows(
            form=_FORMS.index(type(numbers)),
            length=length,
            pitch=pitch,
            input_bytes=source.nbytes,
            out_bytes=dtype.itemsize,
            x_flip=byte_flip(source.dtype),
            y_flip=byte_flip(dtype),
            low=low,
            high=high,
            **(_UNUSED | _fields(numbers, low, high)),
        )
        cycles, scratch = rows * (60 + length), 4 * pitch * (lanes if rows > 1 else 1)
        builder.call(kernel, [x, _tables(numbers)], [y], tasks=rows, cycles=cycles, scratch=scratch)

    return by_rows(builder, step, emit)


def _fields(numbers: Numbers, low: int, high: int) -> dict[str, Any]:
    match numbers:
        case FixedSoftmax():
            return {"zero_point": low}
        case FixedLogSoftmax():
            return {"zero_point": high}
        case FloatSoftmax():
            return {"zero_point": numbers.zero_point, "factor": numbers.scale}
        case FloatLogSoftmax():
            scales = {"x_scale": numbers.x_scale, "factor": numbers.scale}
            return {"zero_point": numbers.zero_point} | scales
        case RatioSoftmax():
            return {"zero_point": numbers.zero_point, "factor": numbers.factor}
        case FixedL2Normalize():
            zero_points = {"x_zero_point": numbers.x_zero_point, "zero_point": numbers.zero_point}
            return zero_points | {"early_shift": 7 * numbers.widens_first}
    return {}


def _tables(numbers: Any) -> np.ndarray:
    if isinstance(numbers, FixedL2Normalize):
        return np.zeros(1, np.int32)
    if isinstance(numbers, WideSoftmax):
        exps = numbers.exps_at(np.arange(2**16))
        reciprocals = interpolate(numbers.reciprocals, np.arange(-(2**15), 2**15))
        return np.concatenate([exps, reciprocals]).astype(np.int16)
    exps = numbers.exps.view(np.int32)
    planes = exps.view(np.uint8).reshape(256, 4).T.ravel().view(np.int32)
    logs = [numbers.logs.astype(np.int32)] if isinstance(numbers, FixedLogSoftmax) else []
    return np.concatenate([exps, planes, *logs])
