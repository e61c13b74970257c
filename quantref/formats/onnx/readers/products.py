"""Matrix products."""

from onnx import AttributeProto

from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import is_integer
from quantref.errors import require
from quantref.formats.onnx.builder import Builder
from quantref.formats.onnx.node import OnnxNode, reads
from quantref.graph import Value
from quantref.ops.binary import Add, Multiply
from quantref.ops.contraction import Einsum
from quantref.ops.movement import ExpandDims, Squeeze
from quantref.ops.products import Dense, MatMul


def matmul(build: Builder, a: Value, b: Value, quant: QuantParams | None = None) -> Value:
    """NumPy's matmul, in which a vector is a row on the left and a column on the right."""
    added = []
    if a.type.rank == 1:
        a = build.apply(ExpandDims((0,)), a)
        added.append(-2)
    if b.type.rank == 1:
        b = build.apply(ExpandDims((1,)), b)
        added.append(-1)
    y = build.apply(MatMul(), a, b, quant=quant)
    return build.apply(Squeeze(tuple(added)), y) if added else y


def _refuse_wide_integers(x: Value) -> None:
    """Our products of integers sum in int32, which wider ones would overflow."""
    is_wide = is_integer(x.type.dtype) and x.type.dtype != "int32"
    require(not is_wide, f"products of {x.type.dtype} are not supported")


@reads("MatMul")
def _matmul(node: OnnxNode) -> Value:
    _refuse_wide_integers(node.input())
    return matmul(node.build, node.input(0), node.input(1))


def dense_operands(node: OnnxNode, a: Value, b: Value) -> tuple[Value, Value]:
    """The operands of a Gemm, as Dense takes them."""
    require(b.type.rank == 2, "the second operand must be a matrix")
    if node.flag("transA") and a.type.rank > 1:
        *batch, rows, columns = range(a.type.rank)
        a = node.build.transpose(a, (*batch, columns, rows))
    return a, b if node.flag("transB") else node.build.weights(b, (1, 0))


@reads("Gemm")
def _gemm(node: OnnxNode) -> Value:
    _refuse_wide_integers(node.input())
    x, w = dense_operands(node, node.input(0), node.input(1))
    alpha, beta = node.number("alpha", 1.0), node.number("beta", 1.0)
    require({alpha, beta} <= {0, 1} or not is_integer(x.type.dtype), "integers cannot be scaled")
    apply = node.build.apply
    bias = node.input(2) if node.has(2) and beta != 0 else None
    if bias is not None and beta != 1:
        bias = apply(Multiply(), bias, beta)
    units = w.type.shape[0]
    if bias is not None and alpha == 1 and bias.type.shape in ((units,), (1, units)):
        return apply(Dense(), x, w, bias if bias.type.rank == 1 else apply(Squeeze((0,)), bias))
    y = apply(Dense(), x, w)
    y = y if alpha == 1 else apply(Multiply(), y, alpha)
    return y if bias is None else apply(Add(), y, bias)


@reads("Einsum")
def _einsum(node: OnnxNode) -> Value:
    equation = node.attribute("equation", AttributeProto.STRING).decode(errors="replace")
    return node.build.apply(Einsum(equation.replace(" ", "")), *node.inputs())
