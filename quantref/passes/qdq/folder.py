"""One sweep that carries codes forward, and at each Quantize looks back for an operator to fold."""

from quantref.arithmetic import QuantParams, quantize
from quantref.arithmetic.dtypes import FLOAT32, integer_range
from quantref.graph import Node, Value, apply, make_node
from quantref.ops.activation import LINEAR, Activation
from quantref.ops.binary import Add
from quantref.ops.blocks import SpaceToBatch
from quantref.ops.padding import Pad, real_zero
from quantref.ops.unary import Activate, Dequantize, Quantize
from quantref.passes.engine import Replacement
from quantref.passes.folding import fold_node
from quantref.passes.qdq.codes import Codes, Sweep, is_clamp, own_operator, real_operands, selects
from quantref.passes.qdq.operators import addends_in_order, fold_operator
from quantref.passes.qdq.pairs import is_identity
from quantref.passes.qdq.products import float_result


class Folder(Sweep):
    """A visitor for `transform`. Float nodes stay as they are, and vanish if nothing reads them."""

    def visit(self, old: Node, new: Node) -> Replacement:
        self.rebuilt.update(zip(old.inputs, new.inputs, strict=True))
        if isinstance(old.op, Dequantize) and old.inputs[0].type.quant is not None:
            return self._dequantize(old)
        # A constant that passes through a Quantize is stored as codes, and is no pair.
        if all(value.data is not None for value in new.inputs):
            return fold_node(new, self.arithmetic)
        if isinstance(old.op, Quantize) and old.inputs[0].type.dtype == FLOAT32:
            return self._quantize(old) if old.output.type.quant else None
        if isinstance(old.op, Add) and old.output.type.quant is not None:
            return new.with_inputs(addends_in_order(list(new.inputs), self.folding)).outputs
        if old.op.name in self.folding.float_results and old.output.type.dtype == FLOAT32:
            return float_result(self, old)
        if selects(old):
            self._carry_forward(old)
        return None

    def _dequantize(self, node: Node) -> Value:
        [stored] = node.inputs
        codes = self.codes.get(stored) or Codes(self.rebuilt[stored], stored.type.params)
        if node.output.type.dtype == FLOAT32:
            self.codes[node.output] = codes
        return apply(node.op, codes.value)

    def _quantize(self, node: Node) -> Value:
        [x], declared = node.inputs, self.pairs.params(node.output)
        params = self.pairs.held_params(node.output)
        folded = self._look_back(x, declared, params) if params.axis is None else None
        held = folded or apply(Quantize(), self.rebuilt[x], quant=params)
        self.codes[node.output] = Codes(held, declared)
        return self.converted(held, node.output.type.params)

    def _carry_forward(self, node: Node) -> None:
        """Move the codes as the node moves their values."""
        codes, others = self.codes.get(node.inputs[0]), real_operands(node)[1:]
        if codes is None:
            return
        operands = [codes.value, *(self.rebuilt[value] for value in node.inputs[1:])]
        if _pads(node) and not _repeats_edges(node):
            fills = [self.rebuilt[value].data for value in others]
            if codes.params.axis is not None or any(fill is None or fill.any() for fill in fills):
                return
            operands[1 : 1 + len(others)] = [real_zero(codes.value.type)]
        elif others:
            return
        moved = fold_node(make_node(node.op, operands, name=node.name), self.arithmetic)
        in_sight = codes.in_sight and self._is_crossed(node)
        for output, value in zip(node.outputs, moved, strict=True):
            if value.type.quant is None:
                continue
            is_activation = value.data is None and value.type.quant.axis is None
            if in_sight and is_activation and not (output.synthetic or is_identity(node)):
                # The runtime copies the pair to here, and the copy has readers of its own.
                params = self.pairs.for_uses(codes.declared, self.pairs.uses(output))
                value = self.converted(value, params)
            self.codes[output] = Codes(value, codes.declared, in_sight)

    def _look_back(self, x: Value, declared: QuantParams, params: QuantParams) -> Value | None:
        """`x` quantized to `params`, computed from codes alone; None where it needs floats."""
        moves: list[Node] = []
        clamp: Activation | None = None
        # The parameters of the pair next to the operator: a copy, if the pair had to cross over.
        nearest = params
        while x not in self.codes:
            node = x.producer
            if node is None or not node.inputs or len(node.outputs) > 1 or self.pairs.uses(x) > 1:
                return None
            x = node.inputs[0]
            if is_clamp(node) and clamp in (None, LINEAR) and x not in self.codes:
                clamp = self._remaining_clamp(node, declared)
            elif self._can_cross_back(node):
                if not (x.synthetic or is_identity(node)):
                    # Clamps are dropped after pairs are copied, so no copy gets past one.
                    if clamp and self.folding.crosses is not None:
                        return None
                    nearest = self.pairs.for_uses(declared, 1)
                moves.append(node)
            else:
                result = fold_operator(self, node, nearest, clamp)
                break
        else:
            result = self.codes[x].value if clamp in (None, LINEAR) else None
        if result is None or result.type.params.axis is not None:
            return None
        for node in reversed(moves):
            others = (self.rebuilt[value] for value in node.inputs[1:])
            result = make_node(node.op, [result, *others], name=node.name).output
        return self.converted(result, params)

    def _can_cross_back(self, node: Node) -> bool:
        has_one_source = real_operands(node) == [node.inputs[0]] and not _pads(node)
        return selects(node) and has_one_source and self._is_crossed(node)

    def _is_crossed(self, node: Node) -> bool:
        crosses = self.folding.crosses
        is_helper = node.inputs[0].synthetic or node.output.synthetic or is_identity(node)
        return crosses is None or is_helper or own_operator(node).name in crosses

    def _remaining_clamp(self, node: Node, params: QuantParams) -> Activation:
        """The node's activation, or LINEAR if quantizing clamps at least as much."""
        assert isinstance(node.op, Activate)
        clamp = node.op.activation
        codes = quantize([clamp.low, clamp.high], params, self.arithmetic.default.quantizing)
        return LINEAR if tuple(codes) == integer_range(params.dtype) else clamp


def _pads(node: Node) -> bool:
    return isinstance(own_operator(node), Pad | SpaceToBatch)


def _repeats_edges(node: Node) -> bool:
    op = own_operator(node)
    return isinstance(op, Pad) and op.mode != "constant"
