"""One sweep that carries codes forward, and at each Quantize looks back for an operator to fold."""

from dataclasses import replace
from itertools import zip_longest

import numpy as np

from quantref.arithmetic import Arithmetic, QuantParams, quantize
from quantref.arithmetic.dtypes import FLOAT32, integer_range, is_byte
from quantref.graph import Node, Operator, Value, apply, make_node
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.binary import Add, Binary
from quantref.ops.blocks import SpaceToBatch
from quantref.ops.padding import Pad, real_zero
from quantref.ops.products import MatMul, Product
from quantref.ops.unary import Activate, Cast, Dequantize, Quantize, Unary
from quantref.passes.engine import Replacement
from quantref.passes.folding import fold_node
from quantref.passes.qdq.codes import (
    Codes,
    converted,
    own_operator,
    real_operands,
    selects,
    unsigned_beyond,
)
from quantref.passes.qdq.pairs import Pairs
from quantref.passes.qdq.products import float_result, integer_operands


class Folder:
    """A visitor for `transform`. Float nodes stay as they are, and vanish if nothing reads them."""

    def __init__(self, pairs: Pairs, arithmetic: Arithmetic) -> None:
        self._pairs = pairs
        self._folding = pairs.folding
        self._arithmetic = arithmetic
        # Both are keyed by the values of the graph before folding.
        self._rebuilt: dict[Value, Value] = {}
        self._codes: dict[Value, Codes] = {}

    def visit(self, old: Node, new: Node) -> Replacement:
        self._rebuilt.update(zip(old.inputs, new.inputs, strict=True))
        if isinstance(old.op, Dequantize) and old.inputs[0].type.quant is not None:
            return self._dequantize(old)
        # A constant that passes through a Quantize is stored as codes, and is no pair.
        if all(value.data is not None for value in new.inputs):
            return fold_node(new, self._arithmetic)
        if isinstance(old.op, Quantize) and old.inputs[0].type.dtype == FLOAT32:
            return self._quantize(old) if old.output.type.quant else None
        if isinstance(old.op, Add) and old.output.type.quant is not None:
            return new.with_inputs(self._in_kernel_order(new.op, list(new.inputs))).outputs
        if selects(old):
            self._carry_forward(old)
        elif old.op.name in self._folding.float_results:
            return self._sum_in_integers(old)
        return None

    def _dequantize(self, node: Node) -> Value:
        [stored] = node.inputs
        codes = self._codes.get(stored) or Codes(self._rebuilt[stored], stored.type.params)
        if node.output.type.dtype == FLOAT32:
            self._codes[node.output] = codes
        return apply(node.op, codes.value)

    def _quantize(self, node: Node) -> Value:
        [x], declared = node.inputs, self._pairs.params(node.output)
        params = self._pairs.held_params(node.output)
        if node.output.name in self._pairs.redundant and x in self._codes:
            held = self._codes[x].value
        elif params.axis is None and (folded := self._look_back(x, declared, params)):
            held = folded
        else:
            held = apply(Quantize(), self._rebuilt[x], quant=params)
        self._codes[node.output] = Codes(held, declared)
        return self._converted(held, node.output.type.params)

    def _carry_forward(self, node: Node) -> None:
        """Move the codes as the node moves their values."""
        op, (x, *others) = own_operator(node), real_operands(node) or [node.output]
        codes = self._codes.get(x)
        if codes is None or x is not node.inputs[0]:
            return
        operands = [self._rebuilt[value] for value in node.inputs]
        operands[0] = codes.value
        if isinstance(op, Pad | SpaceToBatch):
            fills = [self._rebuilt[value].data for value in others]
            if codes.params.axis is not None or any(fill is None or fill.any() for fill in fills):
                return
            operands[1 : 1 + len(others)] = [real_zero(codes.value.type)]
        elif others:
            return
        moved = fold_node(make_node(node.op, operands, name=node.name), self._arithmetic)
        for output, value in zip(node.outputs, moved, strict=True):
            if value.type.quant is None:
                continue
            in_sight = codes.in_sight and self._is_crossed(node)
            if in_sight and not output.synthetic and value.type.quant.axis is None:
                # The runtime copies the pair to here, and the copy has readers of its own.
                uses = self._pairs.uses(output) if value.data is None else 0
                value = self._converted(value, self._pairs.for_uses(codes.declared, uses))
            self._codes[output] = Codes(value, codes.declared, in_sight)

    def _is_crossed(self, node: Node) -> bool:
        crosses = self._folding.crosses
        is_helper = node.inputs[0].synthetic or node.output.synthetic
        return crosses is None or is_helper or own_operator(node).name in crosses

    def _look_back(self, x: Value, declared: QuantParams, params: QuantParams) -> Value | None:
        """`x` quantized to `params`, computed from codes alone; None where it needs floats."""
        moves: list[Node] = []
        activation = LINEAR
        # The parameters of the pair next to the operator: a copy, if the pair had to cross over.
        nearest = params
        is_clamped = False
        while x not in self._codes:
            node = x.producer
            if node is None or len(node.outputs) > 1 or self._pairs.uses(x) > 1:
                return None
            source = node.inputs[0] if node.inputs else x
            if _is_clamp(node.op) and activation == LINEAR and source not in self._codes:
                assert isinstance(node.op, Activate)
                if not self._is_implied(node.op.activation, declared):
                    activation = node.op.activation
                is_clamped = True
            elif selects(node) and real_operands(node) == [source] and self._is_crossed(node):
                if isinstance(own_operator(node), Pad | SpaceToBatch):
                    return None
                if not source.synthetic:
                    # A clamp is dropped only after pairs were copied, so none crosses it.
                    if is_clamped and self._folding.crosses is not None:
                        return None
                    nearest = self._pairs.for_uses(declared, 1)
                moves.append(node)
            else:
                result = self._fold(node, nearest, activation)
                break
            x = source
        else:
            result = self._codes[x].value if activation == LINEAR else None
        if result is None or result.type.params.axis is not None:
            return None
        for node in reversed(moves):
            others = (self._rebuilt[value] for value in node.inputs[1:])
            result = make_node(node.op, [result, *others], name=node.name).output
        return self._converted(result, params)

    def _is_implied(self, activation: Activation, params: QuantParams) -> bool:
        """Whether quantizing clamps at least as much."""
        limits = [activation.low, activation.high]
        codes = quantize(limits, params, self._arithmetic.default.quantizing)
        return tuple(codes) == integer_range(params.dtype)

    def _fold(self, node: Node, params: QuantParams, activation: Activation) -> Value | None:
        """The node on quantized types, if its runtime or its rule gives it any."""
        op = node.op
        if biased := self._biased_product(node):
            node, op, operands = biased
            name = "Dense"
        else:
            operands, name = list(node.inputs), own_operator(node).name
        if activation != LINEAR:
            if not self._folding.fuses_activations or getattr(op, "activation", None) != LINEAR:
                return None
            op = replace(op, activation=activation)  # type: ignore[call-arg]
        if isinstance(op, Product):
            inputs = self._product_operands(op, operands, name, params)
        else:
            inputs = self._plain_operands(node, params)
        if inputs is None:
            return None
        inputs = self._in_kernel_order(op, inputs)
        return make_node(op, inputs, quants=[params], name=node.name).output

    def _plain_operands(self, node: Node, params: QuantParams) -> list[Value] | None:
        op, reals = own_operator(node), real_operands(node)
        if not reals or not all(value in self._codes for value in reals):
            return None
        limit = self._folding.unsigned_constants_beyond
        held = {value: unsigned_beyond(self._codes[value].value, limit) for value in reals}
        quants = [params, *(value.type.params for value in held.values())]
        if any(quant.axis is not None for quant in quants):
            return None
        dtypes = {quant.dtype for quant in quants}
        are_bytes = all(map(is_byte, dtypes))
        in_sight = all(self._codes[value].in_sight for value in reals)
        has_kernel = len(dtypes) == 1 and self._has_kernel(op.name, params.dtype)
        if selects(node):
            if isinstance(op, Pad | SpaceToBatch) and len(reals) == 1:
                return None
            held = {value: self._converted(codes, params) for value, codes in held.items()}
        elif isinstance(op, Unary | Binary):
            is_covered = are_bytes or has_kernel
            if not is_covered or isinstance(op, Cast) or len(reals) < len(node.inputs):
                return None
            if isinstance(op, Binary) and not in_sight:
                return None
        elif not (has_kernel and in_sight):
            return None
        return [held.get(value, self._rebuilt[value]) for value in node.inputs]

    def _product_operands(
        self, op: Product, operands: list[Value], name: str, params: QuantParams | None
    ) -> list[Value] | None:
        codes = [self._codes.get(value) for value in operands]
        if codes[0] is None or not all(each.in_sight for each in codes if each):
            return None
        dtype = codes[0].params.dtype
        if not self._has_kernel(name, dtype) or (params and params.dtype != dtype):
            return None
        pairs = zip(codes, operands, strict=True)
        values = [each.value if each else self._rebuilt[value] for each, value in pairs]
        return integer_operands(op, values, self._folding, params is not None)

    def _biased_product(self, node: Node) -> tuple[Node, Product, list[Value]] | None:
        """A matrix product and the vector that `node` adds to it, as one dense layer."""
        if node.op != Add():
            return None
        for product, bias in (node.inputs, node.inputs[::-1]):
            matmul = product.producer
            if matmul is None or matmul.op != MatMul() or len(matmul.inputs) > 2:
                continue
            x, w = (value.type for value in matmul.inputs)
            is_matrix = w.rank == 2 and (x.rank == 2 or x.is_static)
            if is_matrix and bias.type.shape == w.shape[1:] and self._pairs.uses(product) == 1:
                return matmul, MatMul(), [*matmul.inputs, bias]
        return None

    def _sum_in_integers(self, node: Node) -> Value | None:
        """A product whose result no Quantize reads."""
        readers = self._pairs.readers(node.output)
        only = self._pairs.only_reader(node.output)
        if only is not None and _is_clamp(only.op) and self._pairs.only_reader(only.output):
            return None
        if any(isinstance(each.op, Quantize) or self._biased_product(each) for each in readers):
            return None
        assert isinstance(node.op, Product)
        operands = self._product_operands(node.op, list(node.inputs), node.op.name, None)
        if operands is None or node.op.activation != LINEAR:
            return None
        return float_result(node.op, operands)

    def _in_kernel_order(self, op: Operator, operands: list[Value]) -> list[Value]:
        if not (isinstance(op, Add) and self._folding.broadcast_operand_last):
            return operands
        a, b = (value.type.shape[::-1] for value in operands)
        for first, second in zip_longest(a, b, fillvalue=1):
            if first != 1 or second != 1:
                return operands[::-1] if first == 1 else operands
        return operands[::-1]

    def _has_kernel(self, name: str, dtype: np.dtype) -> bool:
        return dtype.name in self._folding.kernels.get(name, ())

    def _converted(self, value: Value, params: QuantParams) -> Value:
        return converted(value, params, self._arithmetic)


def _is_clamp(op: Operator) -> bool:
    return isinstance(op, Activate) and op.activation.slope == 1
