"""Tensor types, symbolic dimensions, values and nodes, and the printer."""

from quantref.graph.dims import UNKNOWN, Dim, Shape, symbol
from quantref.graph.graph import Graph, State
from quantref.graph.operator import Kind, Operator
from quantref.graph.types import TensorType
from quantref.graph.values import Node, Value, apply, constant, make_node, variable

__all__ = [
    "UNKNOWN",
    "Dim",
    "Graph",
    "Kind",
    "Node",
    "Operator",
    "Shape",
    "State",
    "TensorType",
    "Value",
    "apply",
    "constant",
    "make_node",
    "symbol",
    "variable",
]
