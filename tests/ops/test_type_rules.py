"""A node that its type rule accepts computes exactly the shapes that the rule promised.

Kernels run unchecked on those shapes. The nodes are the worked examples, disturbed at random.
"""

import contextlib
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest

import quantref as qr
from quantref import ops
from quantref.graph import make_node
from quantref.ops.step import prepare
from quantref.ops.unary import Unary
from tests.support.operator_examples import EXAMPLES

TRIALS = 60


def disturbed(item, random):
    """An attribute or a shape with some of its numbers, flags and lengths changed."""
    if is_dataclass(item):
        values = {each.name: getattr(item, each.name) for each in fields(item)}
        return replace(item, **{name: disturbed(old, random) for name, old in values.items()})
    if isinstance(item, tuple):
        resized = [item, item[1:], item + item[-1:]][random.choice(3, p=[0.94, 0.03, 0.03])]
        return tuple(disturbed(each, random) for each in resized)
    if not isinstance(item, int) or random.random() > 0.15:
        return item
    return not item if isinstance(item, bool) else int(random.choice([-2, -1, 0, 0, 1, 2, 3, 5]))


def disturbed_node(node, random):
    shapes = [np.abs(disturbed(value.type.shape, random)).tolist() for value in node.inputs]
    inputs = [
        ops.variable("", shape, value.type.dtype, value.type.quant)
        for value, shape in zip(node.inputs, shapes, strict=True)
    ]
    return make_node(disturbed(node.op, random), inputs, quants=[node.output.type.quant])


def example_nodes():
    for name, examples in EXAMPLES.items():
        for example in examples:
            inputs = [ops.variable("", each.shape, each.dtype) for each in example.operands]
            node = example.build(*inputs)[0].producer
            # Late is resolved before it runs, and a unary rule has nothing to get wrong.
            if name != "Late" and not isinstance(node.op, Unary):
                yield pytest.param(node, id=name)


@pytest.mark.parametrize("original", list(example_nodes()))
def test_an_accepted_node_computes_its_declared_shapes(original):
    random, accepted = np.random.default_rng(0), []
    for _ in range(TRIALS):
        with contextlib.suppress(qr.QuantrefError):
            node = disturbed_node(original, random)
            arrays = [np.zeros(value.type.shape, value.type.dtype) for value in node.inputs]
            accepted.append((node, prepare(node, qr.PRESETS["litert"]).evaluate(*arrays)))
    assert accepted
    for node, results in accepted:
        for value, result in zip(node.outputs, results, strict=True):
            pairs = zip(value.type.shape, result.shape, strict=True)
            assert all(dim in (length, qr.graph.UNKNOWN) for dim, length in pairs), node.op
