"""The passes that a graph goes through before it is written, quantized or run."""

from collections.abc import Sequence

from quantref.arithmetic import Arithmetic
from quantref.graph import Graph
from quantref.passes import views
from quantref.passes.attention import ATTENTION
from quantref.passes.engine import RewriteRule, rewrite
from quantref.passes.folding import folding_rule
from quantref.passes.fusion import batch_norm_to_affine, fusion_rules
from quantref.passes.hybrid import hybrid_rule
from quantref.passes.idioms import IDIOMS
from quantref.passes.layout import propagate_layout
from quantref.passes.tables import fuse_tables


def optimize(graph: Graph, arithmetic: Arithmetic, extra: Sequence[RewriteRule] = ()) -> Graph:
    """A faster graph with the same inputs and outputs. Shapes may be symbolic."""
    removals = [views.remove_identity, views.remove_unchanged_shape, views.merge_views]
    expansions = [batch_norm_to_affine, hybrid_rule(arithmetic)]
    graph = rewrite(graph, [folding_rule(arithmetic), *removals, *expansions, *extra])
    graph = propagate_layout(fuse_tables(graph, arithmetic))
    transposes = [views.merge_transposes, views.transpose_to_view]
    return rewrite(graph, [*removals, *transposes, *IDIOMS, *fusion_rules(arithmetic)])


def optimize_to_run(graph: Graph, arithmetic: Arithmetic) -> Graph:
    """`optimize`, and the rules that a quantizer or a writer must not see.

    They leave inner tensors that are multiples of the file's, and so have no counterpart there.
    """
    return optimize(graph, arithmetic, ATTENTION)
