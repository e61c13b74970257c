"""Interpolating images. Taking the nearest pixel is a gather, in movement.py."""

from collections.abc import Callable
from typing import Any

import numpy as np

from quantref._kernels import Kernel
from quantref.ops.formulas import Real
from quantref.ops.formulas.base import is_quantized
from quantref.ops.formulas.resize import Bilinear
from quantref.ops.reductions import ArgMax
from quantref.ops.resize import Resize2D
from quantref.ops.step import Step
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.cpu.elementwise.storage import codes_keep_order, sign_bit

# With no more fractional bits than this in both weights together, float32 sums of bytes are exact.
_EXACT_BITS = 12


def _emit(
    builder: Builder,
    step: Step,
    kernel: Callable[..., Kernel],
    tables: list[np.ndarray],
    picking: Step | None = None,
    **rounding: int,
) -> bool:
    """`tables` are the indices and the weights of the rows, and then of the columns.

    With `picking`, the kernel also computes that ArgMax, and the image itself is never stored.
    """
    [x], y = step.node.inputs, step.node.output
    images, height, width, channels = x.type.dims
    _, out_height, out_width, _ = y.type.dims
    line_bytes = 4 * max(width, out_width) * channels // 64 * 64 + 6 * 64
    if picking is not None:
        line_bytes += 64 * channels  # each channel's plane is whole vectors
        builder.absorb(picking)
    bound = kernel(
        images=images,
        height=height,
        width=width,
        channels=channels,
        out_height=out_height,
        out_width=out_width,
        row_taps=tables[0].shape[1],
        column_taps=tables[2].shape[1],
        line_bytes=line_bytes,
        flip=sign_bit(x.type.dtype),
        index_bytes=0 if picking is None else picking.node.output.type.dtype.itemsize,
        **({"offset": 0, "tie": 0, "shift": 0} | rounding),
    )
    cycles = 3 * y.type.size / min(channels, builder.isa.lanes)
    tasks = images * out_height
    outputs = (picking or step).node.outputs
    builder.call(bound, [x, *tables], outputs, tasks=tasks, cycles=cycles, scratch=4 * line_bytes)
    return True


def _best_channel(builder: Builder, step: Step) -> Step | None:
    """The ArgMax over channels that ends a segmentation network, if it alone reads the image."""
    y = step.node.output.type
    user = builder.sole_user(step.node.output)
    if user is None or not isinstance(user.numbers, Real) or not isinstance(user.node.op, ArgMax):
        return None
    op = user.node.op
    fits = y.dims[3] <= 256 and op.dtype in ("int32", "int64") and codes_keep_order(y)
    return user if fits and op.axis % 4 == 3 and not op.last else None


@lowers(Real, Resize2D)
def lower_float_resize(builder: Builder, step: Step) -> bool:
    op, x = step.node.op, step.node.inputs[0].type
    assert isinstance(op, Resize2D)
    if is_quantized(step.node) or x.dtype != np.float32:
        return False
    tables = []
    for axis in (0, 1):
        indices, weights = op.taps(x.dims[1 + axis], axis)
        tables += [indices.astype(np.int32), weights.astype(np.float32)]
    return _emit(builder, step, builder.isa.resize.floats, tables)


def _fraction_bits(weights: np.ndarray) -> int:
    """How many bits after the binary point the weights need; over the limit if too many."""
    scaled = weights.astype(np.float64)[..., None] * 2.0 ** np.arange(_EXACT_BITS + 1)
    return int((scaled % 1 != 0).any((0, 1)).sum())


@lowers(Bilinear)
def lower_bilinear(builder: Builder, step: Step) -> bool:
    numbers, dtype, kernels = step.numbers, step.node.output.type.dtype, builder.isa.resize
    assert isinstance(numbers, Bilinear)
    down, across, rescale = numbers.row_weights, numbers.column_weights, numbers.rescale

    def emit(kernel: Callable[..., Kernel], *weights: np.ndarray, **options: Any) -> bool:
        tables = [numbers.rows, weights[0], numbers.columns, weights[1]]
        return _emit(builder, step, kernel, tables, **options)

    if dtype == np.uint8:
        # Doubling an image, say, has weights so short that nothing rounds before the end.
        unit = 1 if rescale is None else 2 ** (int(rescale.shift) // 2)
        row_bits, column_bits = _fraction_bits(down / unit), _fraction_bits(across / unit)
        if (bits := max(row_bits + column_bits, 8)) <= _EXACT_BITS:
            kernel = kernels.codes_in_halves if bits == 8 else kernels.codes_in_words
            whole = down / unit * 2 ** (bits - column_bits), across / unit * 2**column_bits
            weights = (each.astype(np.int32) for each in whole)
            picking = _best_channel(builder, step) if bits == 8 else None
            return emit(kernel, *weights, picking=picking, offset=2 ** (bits - 1), shift=bits)
    if rescale is None:
        return dtype.itemsize == 1 and emit(kernels.codes_in_floats, down, across)
    if dtype == np.uint16:
        return False
    kernel = kernels.codes_in_words if dtype.itemsize == 1 else kernels.wide_codes
    rounding = {name: int(getattr(rescale, name)) for name in ("offset", "tie", "shift")}
    return emit(kernel, down, across, **rounding)
