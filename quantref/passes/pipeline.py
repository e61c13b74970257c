"""The passes that a graph goes through before it is written, quantized or run."""

from quantref.arithmetic import Arithmetic
from quantref.graph import Graph
from quantref.passes import views
from quantref.passes.attention import ATTENTION
from quantref.passes.engine import rewrite
from quantref.passes.folding import folding_rule
from quantref.passes.fusion import batch_norm_to_affine, fusion_rules
from quantref.passes.hybrid import hybrid_rule
from quantref.passes.idioms import IDIOMS
from quantref.passes.layout import propagate_layout
from quantref.passes.matrices import MATRICES
from quantref.passes.tables import fuse_tables

_REMOVALS = (views.remove_identity, views.remove_unchanged_shape, views.merge_views)


def optimize(graph: Graph, arithmetic: Arithmetic) -> Graph:
    """A faster graph with the same inputs and outputs. Shapes may be symbolic."""
    graph = rewrite(graph, [folding_rule(arithmetic), *_REMOVALS, batch_norm_to_affine])
    return _fuse(graph, arithmetic)


def optimize_to_run(graph: Graph, arithmetic: Arithmetic) -> Graph:
    """`optimize`, and the rewrites that a quantizer or a writer must not see.

    They leave operators that no file format has, or tensors with no counterpart in the file.
    """
    expansions = [batch_norm_to_affine, hybrid_rule(arithmetic)]
    graph = rewrite(graph, [folding_rule(arithmetic), *_REMOVALS, *expansions, *ATTENTION])
    return _fuse(fuse_tables(graph, arithmetic), arithmetic)


def _fuse(graph: Graph, arithmetic: Arithmetic) -> Graph:
    transposes = [views.merge_transposes, views.transpose_to_view]
    rules = [*_REMOVALS, *transposes, *IDIOMS, *fusion_rules(arithmetic), *MATRICES]
    return rewrite(propagate_layout(graph), rules)
