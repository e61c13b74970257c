"""One operator between pairs, rebuilt on quantized types."""

from dataclasses import replace
from itertools import zip_longest
from typing import Any

from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import is_byte
from quantref.arithmetic.folding import Folding
from quantref.graph import Node, Value, make_node
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.binary import Add, Binary
from quantref.ops.products import Product
from quantref.ops.unary import Cast, Unary
from quantref.passes.qdq.codes import Sweep, own_operator, real_operands, selects, unsigned_beyond
from quantref.passes.qdq.products import biased_matmul, integer_operands


def fold_operator(
    sweep: Sweep, node: Node, params: QuantParams, clamp: Activation | None
) -> Value | None:
    """The node's result quantized to `params`, from codes; None if the runtime needs floats.

    `clamp` is the activation that lies between the node and its pair, or LINEAR if the
    quantization implies it.
    """
    if matmul := biased_matmul(sweep, node):
        if matmul.output.type.rank > 2:
            # The runtime reshapes to a matrix and back, and copies the pairs across if it can.
            if clamp and sweep.folding.crosses is not None:
                return None
            params = sweep.pairs.for_uses(params, 1)
        [bias] = (value for value in node.inputs if value is not matmul.output)
        node, inputs = matmul, integer_operands(sweep, matmul, params, bias)
    elif isinstance(node.op, Product):
        inputs = integer_operands(sweep, node, params)
    else:
        inputs = _operands(sweep, node, params)
    op: Any = node.op
    if clamp not in (None, LINEAR):
        if not sweep.folding.fuses_activations or getattr(op, "activation", None) != LINEAR:
            return None
        op = replace(op, activation=clamp)
    if inputs is None:
        return None
    if isinstance(op, Add):
        inputs = addends_in_order(inputs, sweep.folding)
    return make_node(op, inputs, quants=[params], name=node.name).output


def _operands(sweep: Sweep, node: Node, params: QuantParams) -> list[Value] | None:
    op, reals = own_operator(node), real_operands(node)
    if not reals or not all(value in sweep.codes for value in reals):
        return None
    limit = sweep.folding.unsigned_constants_beyond
    held = {value: unsigned_beyond(sweep.codes[value].value, limit) for value in reals}
    quants = [params, *(value.type.params for value in held.values())]
    if any(quant.axis is not None for quant in quants):
        return None
    dtypes = {quant.dtype for quant in quants}
    has_kernel = len(dtypes) == 1 and sweep.has_kernel(op.name, params.dtype)
    in_sight = all(sweep.codes[value].in_sight for value in reals)
    if selects(node):
        if len(reals) == 1:
            return None  # its codes were carried forward if they could be
        held = {value: sweep.converted(codes, params) for value, codes in held.items()}
    elif isinstance(op, Unary | Binary):
        if isinstance(op, Cast) or len(reals) < len(node.inputs):
            return None
        # A function of one operand has the same bytes whether or not the runtime folds it.
        is_exact = all(map(is_byte, dtypes)) or has_kernel
        if not is_exact or not (in_sight or isinstance(op, Unary)):
            return None
    elif not (has_kernel and in_sight):
        return None
    return [held.get(value, sweep.rebuilt[value]) for value in node.inputs]


def addends_in_order(operands: list[Value], folding: Folding) -> list[Value]:
    """The operands of an addition as its kernel takes them, which decides how it rounds."""
    if not folding.broadcast_operand_last:
        return operands
    a, b = (value.type.shape[::-1] for value in operands)
    innermost = next((dims for dims in zip_longest(a, b, fillvalue=1) if dims != (1, 1)), (1, 1))
    return operands[::-1] if innermost[0] == 1 else operands
