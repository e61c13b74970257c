"""Ranges and histograms, for calibration and for quantizing at run time."""

import numpy as np

from quantref.graph import TensorType, Value, constant
from quantref.ops import statistics
from quantref.ops.codes import DynamicQuantize
from quantref.ops.formulas import Real
from quantref.ops.statistics import Summarize
from quantref.ops.step import Step
from quantref.runtime.lowering.layer import ceil_div
from quantref.runtime.opencl.builder import Builder, lowers

_OPTIONS = {name: getattr(statistics, name) for name in ("BIN_SHIFT", "FIRST_KEY", "BINS_PER_SIGN")}
# The values that one item reduces in each pass.
_FAN_IN = 128
# The values for one work-group to count: several for each bin that it has to clear and add.
_SHARE = 4 * statistics.BINS


@lowers(Real, Summarize)
def summarize(builder: Builder, step: Step) -> bool:
    op, [x], (moments, counts) = step.node.op, step.node.inputs, step.node.outputs
    assert isinstance(op, Summarize)
    if op.histogram and builder.device.info.handle.local_mem_size < counts.type.nbytes:
        return False
    source, size = x, x.type.size
    while source is not moments:
        count = ceil_div(size // op.channels, _FAN_IN) * op.channels
        target = moments if count == op.channels else Value("", TensorType((3, count)))
        arguments = (source, target, size, count, source is not x)
        builder.launch("statistics.take_moments", count, *arguments, **_OPTIONS)
        source, size = target, count
    if op.histogram:
        size = x.type.size
        builder.launch("statistics.clear_bins", statistics.BINS, counts, **_OPTIONS)
        groups = ceil_div(size, _SHARE)
        builder.launch_groups("statistics.count_bins", groups, x, counts, size, _SHARE, **_OPTIONS)
    else:
        builder.alias(counts, constant(np.array([x.type.size], np.int32)))
    return True


@lowers(Real, DynamicQuantize)
def quantize_to_range(builder: Builder, step: Step) -> bool:
    [x] = step.node.inputs
    if x.type.dtype != np.float32 or not builder.traits.has_exact_floats:
        return False
    moments, size = builder.compute(Summarize(histogram=False), x), x.type.size
    builder.launch("conversion.quantize_to_range", size, x, moments, *step.node.outputs, size)
    return True
