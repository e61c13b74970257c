"""What the rewriting rules ask of a node, and how they rebuild one."""

from quantref.arithmetic.dtypes import FLOAT32
from quantref.graph import Node, Operator, Value, make_node
from quantref.ops.activation import LINEAR


def is_float32(*nodes: Node) -> bool:
    """Whether the nodes read and write only float32, so that reordering them costs little."""
    return all(v.type.dtype == FLOAT32 for node in nodes for v in (*node.inputs, *node.outputs))


def is_plain(*nodes: Node) -> bool:
    """Whether the nodes are float32 and have no fused activation."""
    return is_float32(*nodes) and all(getattr(n.op, "activation", LINEAR) == LINEAR for n in nodes)


def scalar(value: Value) -> float | None:
    """The one number that a constant holds."""
    return float(value.data.item()) if value.data is not None and value.data.size == 1 else None


def other_operand(node: Node, source: Node) -> Value:
    """The operand of a binary node that does not come from `source`."""
    return node.inputs[node.inputs[0].producer is source]


def rebuilt(node: Node, op: Operator, *inputs: Value) -> Value:
    """A nameless result of `op`, from a node with the name and the quantization of `node`."""
    return make_node(op, inputs, quants=[node.output.type.quant], name=node.name).output
