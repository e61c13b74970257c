"""Rewriting a graph into operators that TFLite has."""

from quantref.graph import Graph


def lower(graph: Graph) -> Graph:
    return graph
