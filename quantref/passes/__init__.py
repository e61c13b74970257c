"""Graph to graph transformations. On integer graphs none of them changes a byte of the result."""

from quantref.passes.folding import specialize
from quantref.passes.pipeline import optimize, optimize_to_run

__all__ = ["optimize", "optimize_to_run", "specialize"]
