"""Graphs as readable text."""

from collections.abc import Sequence

from quantref.graph.values import Node, Value


def format_node(node: Node) -> str:
    arguments = [value.label for value in node.inputs]
    arguments += [f"{name}={value!r}" for name, value in node.op.attributes().items()]
    return f"{', '.join(map(repr, node.outputs))} = {node.op.name}({', '.join(arguments)})"


def format_graph(
    name: str,
    inputs: Sequence[Value],
    nodes: Sequence[Node],
    outputs: Sequence[Value],
    states: Sequence[tuple[Value, Value]],
) -> str:
    """One line a node, with each constant declared just above its first use."""
    title = name if name.isprintable() else repr(name)
    lines = [f"graph {title}({', '.join(map(repr, inputs))}):"]
    lines += [f"  state {variable!r}, next {update.label}" for variable, update in states]
    declared: set[Value] = set()

    def add_line(text: str, operands: Sequence[Value]) -> None:
        for value in operands:
            if value.data is not None and value not in declared:
                declared.add(value)
                lines.append(f"  const {value!r}")
        lines.append(f"  {text}")

    for node in nodes:
        add_line(format_node(node), node.inputs)
    add_line(f"return {', '.join(value.label for value in outputs)}", outputs)
    return "\n".join(lines)
