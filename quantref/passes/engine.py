"""The pattern engine: rules as data, applied in one sweep from inputs to outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from quantref.graph import Graph, Node, Operator, State, Value
from quantref.ops.movement import Identity

Replacement = Value | Sequence[Value] | None
Kinds = type[Operator] | tuple[type[Operator], ...]


class Match:
    """A node of one of `ops`, whose leading inputs come from `operands` (None matches anything).

    An inner node matches only while nothing else uses its output, unless it is `shared`.
    A node that `commutes` also matches with its inputs in reverse.
    """

    def __init__(
        self, ops: Kinds, *operands: Match | None, shared: bool = False, commutes: bool = False
    ) -> None:
        self.ops = ops
        self.operands = operands
        self.shared = shared
        self.commutes = commutes

    def nodes(self, node: Node, uses: Counter[Value]) -> list[Node] | None:
        """The matched nodes, this one first and then depth first."""
        if not isinstance(node.op, self.ops) or len(node.inputs) < len(self.operands):
            return None
        found = self._with_operands(node, node.inputs, uses)
        if found is None and self.commutes:
            return self._with_operands(node, node.inputs[::-1], uses)
        return found

    def _with_operands(
        self, node: Node, inputs: Sequence[Value], uses: Counter[Value]
    ) -> list[Node] | None:
        found = [node]
        for pattern, value in zip(self.operands, inputs, strict=False):
            if pattern is None:
                continue
            if value.producer is None or (uses[value] > 1 and not pattern.shared):
                return None
            inner = pattern.nodes(value.producer, uses)
            if inner is None:
                return None
            found += inner
        return found


class Tree(Match):
    """A node of one of `ops`, and up to `limit` nodes of the `inner` kinds that only it needs."""

    def __init__(self, ops: Kinds, inner: Kinds, limit: int) -> None:
        super().__init__(ops)
        self.inner = inner
        self.limit = limit

    def nodes(self, node: Node, uses: Counter[Value]) -> list[Node] | None:
        """The matched nodes, each before those that it reads."""
        found = [node]
        for user in found:
            for value in user.inputs:
                source = value.producer
                if source is not None and uses[value] == 1 and isinstance(source.op, self.inner):
                    found.append(source)
            if len(found) > self.limit:
                return None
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
    """Rebuild a graph in running order, optionally on other inputs. Dead nodes drop out.

    `visit(old, new)` sees each node and the same node on the rebuilt operands. It returns the
    values that take the place of its outputs, or None to keep it. Outputs keep their names.
    """
    rebuilt = {} if inputs is None else dict(zip(graph.inputs, inputs, strict=True))
    for old in graph.nodes:
        new = old
        if any(value in rebuilt for value in old.inputs):
            new = old.with_inputs([rebuilt.get(value, value) for value in old.inputs])
        results = _as_values(visit(old, new)) or new.outputs
        for value, result in zip(old.outputs, results, strict=True):
            if result is not value:
                rebuilt[value] = result if result.name else _named_like(value, result)
    if not rebuilt:
        return graph

    def result_for(value: Value) -> Value:
        result = rebuilt.get(value, value)
        if result.name != value.name:
            rebuilt[value] = _renamed(result, value)
        return rebuilt.get(value, value)

    return graph.replace(
        inputs=graph.inputs if inputs is None else inputs,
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


def _renamed(value: Value, original: Value) -> Value:
    if value.data is not None:
        return replace(value, name=original.name, synthetic=original.synthetic)
    return Node(Identity(), [value], [replace(original, type=value.type)]).output


class _Uses:
    """How often each value is read, by the nodes rebuilt so far and by those still to come."""

    def __init__(self, graph: Graph) -> None:
        self.counts: Counter[Value] = Counter()
        self._live: set[Node] = set()
        self._original = Counter(value for node in graph.nodes for value in node.inputs)
        self._original.update([*graph.outputs, *(state.update for state in graph.states)])

    def enter(self, old: Node, new: Node) -> None:
        """`new` stands for `old`, whose reads are counted already."""
        self._live.add(new)
        for before, after in zip(old.outputs, new.outputs, strict=True):
            self.counts[after] = self._original[before]

    def replace(self, values: Sequence[Value], replacements: Sequence[Value]) -> None:
        """The readers still to come of each value go to its replacement."""
        moved = [self.counts.pop(value, 0) for value in values]
        pending = [value for value, count in zip(replacements, moved, strict=True) if count]
        for replacement, count in zip(replacements, moved, strict=True):
            self.counts[replacement] += count
        while pending:
            node = pending.pop().producer
            if node is not None and node not in self._live:
                self._live.add(node)
                self.counts.update(node.inputs)
                pending += node.inputs
        pending = list(values)
        while pending:
            node = pending.pop().producer
            if node in self._live and not any(self.counts[value] for value in node.outputs):
                self._live.remove(node)
                self.counts.subtract(node.inputs)
                pending += node.inputs

    def is_live(self, node: Node) -> bool:
        return node in self._live


def rewrite(graph: Graph, rules: Iterable[RewriteRule]) -> Graph:
    """Apply the first rule that accepts each node, and then the rules again to what it built."""
    rules = list(rules)
    by_root: dict[type[Operator], list[RewriteRule]] = {}
    uses = _Uses(graph)

    def attempt(node: Node) -> Sequence[Value] | None:
        kind = type(node.op)
        if kind not in by_root:
            by_root[kind] = [each for each in rules if issubclass(kind, each.pattern.ops)]
        for candidate in by_root[kind]:
            nodes = candidate.pattern.nodes(node, uses.counts)
            if nodes is not None and (built := _as_values(candidate.build(*nodes))):
                return built
        return None

    def visit(old: Node, new: Node) -> Sequence[Value]:
        uses.enter(old, new)
        values: Sequence[Value] = new.outputs
        node: Node | None = new
        while node is not None and (built := attempt(node)):
            root = built[0].producer
            is_fresh = root is not None and root.outputs == tuple(built) and not uses.is_live(root)
            uses.replace(values, built)
            values, node = built, root if is_fresh else None
        return values

    return transform(graph, visit)
