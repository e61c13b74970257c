"""Which products have a kernel, and in which form they reach it."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from quantref.arithmetic import FixedRescale
from quantref.arithmetic.dtypes import integer_range, is_byte
from quantref.graph import Node, constant
from quantref.ops.activation import LINEAR
from quantref.ops.formulas import OutputStage, Real
from quantref.ops.formulas.base import is_quantized
from quantref.ops.indexing import Gather
from quantref.ops.movement import Reshape, Transpose
from quantref.ops.padding import Pad, real_zero
from quantref.ops.products import Conv2D, ConvTranspose2D, Dense, MatMul, Product
from quantref.ops.step import Step
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.cpu.elementwise.chain import store
from quantref.runtime.cpu.products.emit import emit_layer, emit_matrices
from quantref.runtime.cpu.products.epilogue import absorb_epilogue
from quantref.runtime.cpu.products.recoding import recode
from quantref.runtime.cpu.tracing import traced_codes
from quantref.runtime.lowering import products
from quantref.runtime.lowering.layer import POINTWISE, Layer


@lowers(OutputStage, Product)
@lowers(Real, Product)
def lower_product(builder: Builder, step: Step) -> bool:
    if not _has_kernel(step):
        return False
    op, layer = step.node.op, products.as_rows(step)
    if _is_plain_integer_layer(step):
        layer = recode(builder, layer, _is_plain_integer_layer)
    if isinstance(op, Conv2D):
        return _convolution(builder, products.as_convolution(op, absorb_epilogue(builder, layer)))
    if isinstance(op, ConvTranspose2D) and not layer.saturates_pairs:
        products.convolve_by_phases(builder, op, layer, partial(_emit, builder))
        return True
    if isinstance(op, Dense | MatMul):
        return _matrix_product(builder, products.as_matrix_product(op), layer)
    return False


@lowers(OutputStage, Dense, MatMul)
def lower_wide_matrices(builder: Builder, step: Step) -> bool:
    """int16 by int16 is too wide for the tile kernel, but its sums are exact in float64."""
    node, stage = step.node, step.numbers
    assert isinstance(stage, OutputStage)
    rescale = stage.rescale
    if not isinstance(rescale, FixedRescale) or stage.negative_rescale or stage.saturate_pairs:
        return False
    if _may_pass_64_bits(node, stage) or rescale.multiplier.max() >= 2**31:
        return False

    def codes(*operands: np.ndarray) -> np.ndarray:
        steps = rescale.in_own_width(stage.accumulators(node, *operands))
        return np.clip(steps + stage.zero_point, stage.low, stage.high)

    result = traced_codes(builder, node, codes)
    return result is not None and store(builder, result, node.output)


def _is_plain_integer_layer(step: Step) -> bool:
    """Whether this is an integer product that is sure to reach a kernel."""
    node, numbers = step.node, step.numbers
    return (
        isinstance(node.op, Conv2D | Dense)
        and isinstance(numbers, OutputStage)
        and not numbers.saturate_pairs
        and all(value.type.size for value in (*node.inputs, node.output))
        and _has_kernel(step)
    )


def _has_kernel(step: Step) -> bool:
    node = step.node
    x, w, *bias = (value.type for value in node.inputs)
    y = node.output.type
    if isinstance(step.numbers, OutputStage):
        if step.numbers.saturate_pairs and w.params.zero_point.any():
            return False
        if _may_pass_64_bits(node, step.numbers):
            return False
        has_output = y.dtype in (np.int8, np.uint8, np.int16, np.uint16, np.int32)
        return has_output and (is_byte(x.dtype) or x.dtype == np.int16) and w.dtype.itemsize == 1
    if is_quantized(node):
        return False
    if is_byte(x.dtype) and is_byte(w.dtype):
        is_plain = getattr(node.op, "activation", None) == LINEAR
        return is_plain and all(kind.dtype == np.int32 for kind in (y, *bias))
    return all(kind.dtype == np.float32 for kind in (x, w, y, *bias))


def _may_pass_64_bits(node: Node, stage: OutputStage) -> bool:
    """Whether a wide sum times its multiplier can overflow the kernel, as no definition does."""
    rescales = (stage.rescale, stage.negative_rescale)
    multipliers = [np.abs(r.multiplier).max() for r in rescales if isinstance(r, FixedRescale)]
    if stage.accumulator_bits <= 32 or not multipliers:
        return False
    assert isinstance(node.op, Product)
    x, w, *bias = node.inputs
    depth = w.type.size / w.type.dims[node.op.channel_axis(w.type)]
    largest = depth * 256.0 ** (x.type.dtype.itemsize + w.type.dtype.itemsize)
    for value in bias:
        codes = integer_range(value.type.dtype) if value.data is None else value.data
        largest += np.abs(np.asarray(codes, np.float64)).max()
    return min(largest, 2.0 ** (stage.accumulator_bits - 1)) * max(multipliers) > 2**62


def _convolution(builder: Builder, layer: Layer) -> bool:
    if layer.saturates_pairs:
        # The runtime's pairs run on from one stretch of the filter into the next.
        stretches = math.prod(layer.runs)
        if layer.is_depthwise:
            return False
        if stretches > 1 and layer.depth // stretches % 2:
            layer = _on_patches(builder, layer)
    _emit(builder, layer)
    return True


def _on_patches(builder: Builder, layer: Layer) -> Layer:
    """A pointwise layer on a copy of every window."""
    window, x = layer.window, layer.x
    pads = ((0, 0), *window.pads(*layer.shape[1:3]), (0, 0))
    x = builder.compute(Pad(pads), x, real_zero(x.type))
    for axis in (1, 0):
        starts = np.arange(layer.out_size[axis]) * window.strides[axis]
        places = starts[:, None] + np.arange(window.kernel[axis]) * window.dilations[axis]
        x = builder.compute(Gather(axis + 1), x, constant(places))
    x = builder.compute(Reshape((*x.type.dims[:-1], layer.groups, -1)), x)
    return replace(
        layer,
        x=builder.compute(Transpose((0, 1, 3, 5, 2, 4, 6)), x),
        shape=(1, layer.pixels, 1, layer.groups * layer.depth),
        window=POINTWISE,
        as_filters=lambda w: w.reshape(len(w), 1, 1, -1),
        filters_key="patches",
    )


def _emit(builder: Builder, layer: Layer) -> None:
    emit_layer(builder, products.without_multiplier(builder, layer, builder.isa.lanes))


def _matrix_product(builder: Builder, op: MatMul, layer: Layer) -> bool:
    x, w = layer.x, layer.w
    is_shared = products.shares_matrix(op, layer)
    has_fixed_numbers = layer.bias is None or layer.bias.data is not None
    w_is_plain = w.type.quant is None or w.type.quant.axis is None
    packs_natively = has_fixed_numbers and w_is_plain and not layer.saturates_pairs
    if not layer.is_float:
        packs_natively = packs_natively and is_byte(x.type.dtype) and is_byte(w.type.dtype)
    if not (is_shared or packs_natively):
        return False
    layer = absorb_epilogue(builder, products.as_matrices(builder, op, layer))
    if is_shared and (w.data is not None or not packs_natively):
        emit_layer(builder, layer)
    else:
        emit_matrices(builder, layer, op.transpose_b)
    return True
