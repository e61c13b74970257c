"""Graphs as readable text."""

from collections.abc import Sequence

from quantref.graph.values import Node, Value


def format_node(node: Node) -> str:
    arguments = [f"%{value.name}" for value in node.inputs]
    arguments += [f"{name}={value!r}" for name, value in node.op.attributes().items()]
    return f"{', '.join(map(repr, node.outputs))} = {node.op.name}({', '.join(arguments)})"


def format_graph(
    name: str, inputs: Sequence[Value], nodes: Sequence[Node], outputs: Sequence[Value]
) -> str:
    """One line a node, with each constant declared just above its first use."""
    lines = [f"graph {name}({', '.join(map(repr, inputs))}):"]
    declared: set[Value] = set()
    for node in nodes:
        for value in node.inputs:
            if value.data is not None and value not in declared:
                declared.add(value)
                lines.append(f"  const {value!r}")
        lines.append(f"  {format_node(node)}")
    lines.append(f"  return {', '.join(f'%{value.name}' for value in outputs)}")
    return "\n".join(lines)
