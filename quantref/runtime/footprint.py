"""Refuses work that cannot fit in memory. The system would grant it, and later kill the process."""

from quantref.errors import QuantrefError
from quantref.graph import Graph
from quantref.runtime.resources import memory_bytes

# Any machine has this much, so small plans need not ask.
_CERTAIN_BYTES = 64 << 20


def require_memory(size: int, purpose: str) -> None:
    if size > _CERTAIN_BYTES and size > (limit := memory_bytes()):
        raise QuantrefError(
            f"out of memory: {purpose} would take {size / 2**30:,.1f} GiB, "
            f"and there are {limit / 2**30:,.1f} GiB"
        )


def check_footprint(graph: Graph) -> None:
    """Check the most that a graph of static types holds at once: outputs stay, views are free."""
    last_user = {value: node for node in graph.nodes for value in (*node.outputs, *node.inputs)}
    for value in graph.outputs:
        last_user.pop(value, None)
    held = peak = 0
    for node in graph.nodes:
        held += sum(value.type.nbytes for value in node.outputs)
        if held > peak and not node.op.is_view:
            peak, fullest = held, node
        ended = (v for v in {*node.inputs, *node.outputs} if last_user.get(v) is node)
        held -= sum(value.type.nbytes for value in ended if value.producer)
    if peak:
        require_memory(peak, f"the tensors that are needed at {fullest}")
