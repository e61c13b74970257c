"""Dense layers and matrix products."""

from typing import Any

import numpy as np

from quantref.arithmetic.dtypes import is_byte
from quantref.errors import require
from quantref.formats.onnx.placement import Layout, Placed, Placement, Result, natural, writes
from quantref.formats.onnx.writers.nodes import real_dtype
from quantref.graph import Node, Value
from quantref.ops.activation import LINEAR
from quantref.ops.contraction import Einsum
from quantref.ops.products import Dense, MatMul


def is_accumulating(node: Node) -> bool:
    """Whether a product of bytes gives its int32 sums as they are."""
    x, w, y = (value.type for value in (*node.inputs[:2], node.output))
    if not (y.dtype == np.int32 and is_byte(x.dtype) and is_byte(w.dtype)):
        return False
    scales = [1 if kind.quant is None else kind.quant.scale for kind in (x, w, y)]
    return bool(np.all(scales[0] * scales[1] == scales[2]))


def place_sums(out: Placement, node: Node, sums: str, layout: Layout) -> Placed | None:
    """Finish an accumulating product. Its result is codes, whatever its type."""
    for bias in node.inputs[2:]:
        sums = out.emit("Add", sums, out.codes(bias, layout))
    if node.output.type.quant is None:
        return Placed(sums, layout)
    require(getattr(node.op, "activation", LINEAR) == LINEAR, "it cannot have an activation")
    out.place(node.output, Placed(sums, layout))
    return None


def operand(out: Placement, node: Node, index: int, layout: Layout | None = None) -> str:
    """An operand of a product, in the dtype that the product is computed in."""
    value = node.inputs[index]
    return out.cast(out.real(value, layout), real_dtype(value), real_dtype(node.output))


def integer_operands(out: Placement, node: Node, x_layout: Layout, w_layout: Layout) -> list[Any]:
    """The inputs of MatMulInteger or ConvInteger."""
    x, w = node.inputs[:2]
    quants = (x.type.quant, w.type.quant)
    zero_points = (quant and quant.zero_point.astype(quant.dtype) for quant in quants)
    return [out.codes(x, x_layout), out.codes(w, w_layout), *zero_points]


def _matrices(value: Value, transposed: bool) -> Layout:
    axes = natural(value)
    return (*axes[:-2], axes[-1], axes[-2]) if transposed else axes


@writes(Dense, MatMul)
def _product(out: Placement, node: Node, op: Dense | MatMul) -> Result | None:
    x, w, *bias = node.inputs
    x_layout = _matrices(x, isinstance(op, MatMul) and op.transpose_a)
    w_layout = _matrices(w, isinstance(op, Dense) or op.transpose_b)
    if is_accumulating(node):
        y = out.emit("MatMulInteger", *integer_operands(out, node, x_layout, w_layout))
        return place_sums(out, node, y, natural(node.output))
    if isinstance(op, Dense) and x.type.rank == 2 and real_dtype(node.output) != np.int32:
        return out.emit("Gemm", *(operand(out, node, i) for i in range(len(node.inputs))), transB=1)
    y = out.emit("MatMul", operand(out, node, 0, x_layout), operand(out, node, 1, w_layout))
    return out.emit("Add", y, operand(out, node, 2)) if bias else y


@writes(Einsum)
def _einsum(out: Placement, node: Node, op: Einsum) -> str:
    return out.emit("Einsum", *map(out.real, node.inputs), equation=op.equation)
