"""The pattern engine: rules as data, applied in one sweep from inputs to outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from quantref.graph import Graph, Node, Operator, State, Value
from quantref.ops.movement import Identity

Replacement = Value | Sequence[Value] | None


class Match:
    """A node of one of `ops`, whose leading inputs come from `operands` (None matches anything).

    An inner node matches only while nothing else uses its output, unless it is `shared`.
    """

    def __init__(
        self,
        ops: type[Operator] | tuple[type[Operator], ...],
        *operands: Match | None,
        shared: bool = False,
    ) -> None:
        self.ops = ops
        self.operands = operands
        self.shared = shared

    def nodes(self, node: Node, uses: Counter[Value]) -> list[Node] | None:
        """The matched nodes, this one first and then depth first."""
        if not isinstance(node.op, self.ops) or len(node.inputs) < len(self.operands):
            return None
        found = [node]
        for pattern, value in zip(self.operands, node.inputs, strict=False):
            if pattern is None:
                continue
            if value.producer is None or (uses[value] > 1 and not pattern.shared):
                return None
            inner = pattern.nodes(value.producer, uses)
            if inner is None:
                return None
            found += inner
        return found


@dataclass(frozen=True)
class RewriteRule:
    pattern: Match
    build: Callable[..., Replacement]


def rule(pattern: Match) -> Callable[[Callable[..., Replacement]], RewriteRule]:
    """Declare a function of the matched nodes that returns the root's new outputs, or None."""
    return lambda build: RewriteRule(pattern, build)


def transform(
    graph: Graph, visit: Callable[[Node, Node], Replacement], inputs: Sequence[Value] | None = None
) -> Graph:
    """Rebuild a graph in running order, optionally on other inputs.

    `visit(old, new)` sees each node and its copy on the rebuilt operands. It returns the values
    that take the place of its outputs, or None to keep the copy. Outputs keep their names.
    """
    rebuilt = dict(zip(graph.inputs, inputs or graph.inputs, strict=True))
    for old in graph.nodes:
        new = old.with_inputs([rebuilt.get(value, value) for value in old.inputs])
        results = _as_values(visit(old, new)) or new.outputs
        for value, result in zip(old.outputs, results, strict=True):
            rebuilt[value] = result if result.name else _named_like(value, result)

    def result_for(value: Value) -> Value:
        result = rebuilt.get(value, value)
        if result.name != value.name:
            rebuilt[value] = Node(Identity(), [result], [replace(value, type=result.type)]).output
        return rebuilt.get(value, value)

    return graph.replace(
        inputs=inputs or graph.inputs,
        outputs=[result_for(value) for value in graph.outputs],
        states=[State(state.variable, result_for(state.update)) for state in graph.states],
    )


def _as_values(replacement: Replacement) -> Sequence[Value] | None:
    return (replacement,) if isinstance(replacement, Value) else replacement


def _named_like(original: Value, fresh: Value) -> Value:
    # A nameless value was built during this sweep, so no graph holds it yet.
    fresh.name, fresh.synthetic = original.name, original.synthetic
    if fresh.producer is not None and original.producer is not None and not fresh.producer.name:
        fresh.producer.name = original.producer.name
    return fresh


def rewrite(graph: Graph, rules: Iterable[RewriteRule]) -> Graph:
    """Apply the first rule that accepts each node, and then the rules again to what it built."""
    rules = list(rules)
    by_root: dict[type[Operator], list[RewriteRule]] = {}
    results = {*graph.outputs, *(state.update for state in graph.states)}
    uses: Counter[Value] = Counter()

    def attempt(node: Node) -> Sequence[Value] | None:
        kind = type(node.op)
        if kind not in by_root:
            by_root[kind] = [each for each in rules if issubclass(kind, each.pattern.ops)]
        for candidate in by_root[kind]:
            nodes = candidate.pattern.nodes(node, uses)
            if nodes is not None and (built := _as_values(candidate.build(*nodes))):
                return built
        return None

    def visit(old: Node, new: Node) -> Sequence[Value]:
        values: Sequence[Value] = new.outputs
        node: Node | None = new
        while node is not None and (built := attempt(node)):
            values = built
            root = built[0].producer
            is_fresh = root is not None and root.outputs == tuple(built) and built[0] not in uses
            node = root if is_fresh else None
        for before, after in zip(old.outputs, values, strict=True):
            # A value that was there already loses this node as a user, and gains its users.
            inherited = len(graph.users[before]) + (before in results)
            uses[after] = max(uses[after] - 1, 0) + inherited
        return values

    return transform(graph, visit)
