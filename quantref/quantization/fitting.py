"""Fitting the layers in running order, each on what the integer layers before it really produce."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
from threadpoolctl import threadpool_limits

from quantref.analysis.workers import Workers, suited
from quantref.formats.samples import Feeds
from quantref.graph import Node, Value
from quantref.ops.products import ConvTranspose2D
from quantref.quantization.bias import with_corrected_bias
from quantref.quantization.builder import Blueprint, Builder
from quantref.quantization.layers import bias_of, is_layer, owns_weights, weights_of
from quantref.quantization.patches import sample_patches
from quantref.quantization.rounding import MAX_FEATURES, round_with_compensation
from quantref.quantization.streams import Stream
from quantref.quantization.weights import Rounded, WeightFormat, round_to_nearest

STAGE = "fitting layers"


def build_fitted(blueprint: Blueprint, feeds: Sequence[Feeds], workers: Workers) -> Builder:
    """A builder that has added every node, with weights and biases fitted to the feeds."""
    # SciPy has a BLAS of its own, which must be loaded for the thread limit to reach it.
    import scipy.linalg  # noqa: F401

    graph = blueprint.graph
    builder = Builder(blueprint)
    layers = {
        node
        for node in blueprint.placement.stored
        if is_layer(node) and not isinstance(node.op, ConvTranspose2D)
    }
    last_reader = {value: node for node in graph.nodes for value in node.inputs}
    live = dict.fromkeys(value for value in graph.inputs if value in last_reader)
    done = 0
    with (
        # A threaded BLAS sums in another order, which would make the file depend on the cores.
        threadpool_limits(1, "blas"),
        closing(Stream(graph.format, workers)) as exact,
        closing(Stream(graph.format, workers)) as noisy,
    ):
        twins = [builder.built[value] for value in graph.inputs]
        exact.start(graph.inputs, ([each[v.name] for v in graph.inputs] for each in feeds))
        entry = graph.replace(inputs=twins, outputs=twins)
        noisy.start(twins, (list(suited(each, entry).values()) for each in feeds))

        def fit(layer: Node, x: Value, form: WeightFormat) -> Rounded:
            real_inputs = exact.advance(layer.inputs[0], live)
            coded_inputs = noisy.advance(x, (builder.built[value] for value in live))
            patches = sample_patches(layer, real_inputs, coded_inputs, x.type.quant)
            return _fit_layer(blueprint, layer, form, *patches)

        for node in graph.nodes:
            builder.add(node, fit if node in layers else None)
            live |= dict.fromkeys(value for value in node.outputs if value in last_reader)
            for value in node.inputs:
                if last_reader[value] is node:
                    live.pop(value, None)
            if node in layers:
                done += 1
                workers.report(STAGE, done, len(layers))
    return builder


def _fit_layer(
    blueprint: Blueprint, layer: Node, form: WeightFormat, exact: np.ndarray, noisy: np.ndarray
) -> Rounded:
    options = blueprint.options
    weights, bias = weights_of(layer).reshape(len(bias_of(layer)), -1), bias_of(layer)
    if not exact.size:
        return round_to_nearest(weights, bias, form)
    is_adaptable = owns_weights(blueprint.graph, layer) and weights.shape[1] <= MAX_FEATURES
    if options.compensate_rounding and is_adaptable:
        # A corrected bias takes care of the means, which frees the weights to match the rest.
        rounded = round_with_compensation(weights, bias, form, exact, noisy, options.correct_bias)
    else:
        rounded = round_to_nearest(weights, bias, form)
    if not options.correct_bias:
        return rounded
    return with_corrected_bias(rounded, weights, exact, noisy, blueprint.active[layer.output.name])
