"""Tables of rewriting rules, by operator."""

from collections.abc import Callable
from typing import Any

from quantref.graph import Node, Operator, Value, apply
from quantref.passes.engine import Replacement

# A rule takes the node, its operator and its inputs. It returns nameless results, or None.
LoweringRule = Callable[..., Replacement]


class Rules:
    def __init__(self) -> None:
        self._rules: list[tuple[tuple[type[Operator], ...], LoweringRule]] = []

    def on(self, *ops: type[Operator]) -> Callable[[LoweringRule], LoweringRule]:
        def register(rule: LoweringRule) -> LoweringRule:
            self._rules.append((ops, rule))
            return rule

        return register

    def __call__(self, node: Node) -> Replacement:
        """What the first rule that accepts the node builds."""
        for ops, rule in self._rules:
            if isinstance(node.op, ops) and (built := rule(node, node.op, *node.inputs)):
                return built
        return None


def redone(node: Node, op: Any, *inputs: Value) -> Value:
    """The result of another operator, quantized as the node's is."""
    return apply(op, *inputs, quant=node.output.type.quant)
