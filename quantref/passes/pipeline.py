"""The passes that a graph goes through before it runs."""

from quantref.arithmetic import Arithmetic
from quantref.graph import Graph
from quantref.passes.folding import fold_constants


def optimize(graph: Graph, arithmetic: Arithmetic) -> Graph:
    """A faster graph with the same inputs and outputs. Shapes may be symbolic."""
    return fold_constants(graph, arithmetic)
