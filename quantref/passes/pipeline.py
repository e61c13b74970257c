"""The passes that a graph goes through before it runs."""

from quantref.arithmetic import Arithmetic
from quantref.graph import Graph
from quantref.passes import views
from quantref.passes.engine import rewrite
from quantref.passes.folding import folding_rule
from quantref.passes.fusion import batch_norm_to_affine, fusion_rules
from quantref.passes.hybrid import hybrid_rule
from quantref.passes.idioms import IDIOMS
from quantref.passes.layout import propagate_layout
from quantref.passes.tables import fuse_tables


def optimize(graph: Graph, arithmetic: Arithmetic) -> Graph:
    """A faster graph with the same inputs and outputs. Shapes may be symbolic."""
    removals = [views.remove_identity, views.remove_unchanged_shape, views.merge_views]
    expansions = [batch_norm_to_affine, hybrid_rule(arithmetic)]
    graph = rewrite(graph, [folding_rule(arithmetic), *removals, *expansions])
    graph = propagate_layout(fuse_tables(graph, arithmetic))
    transposes = [views.merge_transposes, views.transpose_to_view]
    return rewrite(graph, [*removals, *transposes, *IDIOMS, *fusion_rules(arithmetic)])
