"""Steps that no other lowering took: their definitions, traced into NumPy's compiled loops."""

from quantref.ops.binary import Binary
from quantref.ops.codes import DequantizeBlocks
from quantref.ops.contraction import Einsum
from quantref.ops.formulas import Numbers
from quantref.ops.indexing import Select
from quantref.ops.normalization import AlongAxis, BatchNorm, LayerNorm
from quantref.ops.pooling import Pool2D
from quantref.ops.products import Dense, MatMul
from quantref.ops.reductions import ArgExtreme, Reduction
from quantref.ops.resize import Resize2D
from quantref.ops.step import Step
from quantref.ops.unary import Unary
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.cpu.lowerings.elementwise import store_with_users
from quantref.runtime.cpu.tracing import traced_result

# Their definitions keep to what `tracing` knows of NumPy.
_TRACEABLE = (
    *(Unary, Binary, Select, DequantizeBlocks),
    *(Reduction, ArgExtreme, AlongAxis, LayerNorm, BatchNorm),
    *(Dense, MatMul, Einsum, Pool2D, Resize2D),
)


def register_last_resort() -> None:
    lowers(Numbers, *_TRACEABLE)(lower_by_tracing)


def lower_by_tracing(builder: Builder, step: Step) -> bool:
    node = step.node
    # Only BatchNorm has further outputs: its last two operands.
    passed = list(zip(node.outputs[:0:-1], node.inputs[::-1], strict=False))
    if any(y.type != x.type for y, x in passed):
        return False
    if (result := traced_result(step, node.inputs, builder)) is None:
        return False
    for y, x in passed:
        builder.alias(y, x)
    return store_with_users(builder, result, node.outputs[0])
