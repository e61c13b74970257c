"""The pattern engine, on rules of the test's own."""

import quantref as qr
from quantref import ops
from quantref.ops.binary import Add
from quantref.ops.unary import Exp, Log, Negate
from quantref.passes.engine import Match, rewrite, rule
from tests.support.random_graphs import operators

X = ops.variable("x", (3,))


@rule(Match(Negate, Match(Negate)))
def cancel_negations(outer, inner):
    return inner.inputs[0]


@rule(Match(Add, Match(Negate), commutes=True))
def subtract_instead(add, negate):
    return ops.subtract(add.inputs[add.inputs[0] is negate.output], negate.inputs[0])


def test_a_replacement_keeps_the_name_of_an_output():
    graph = rewrite(qr.Graph(X, ops.negate(ops.negate(X), name="y")), [cancel_negations])
    assert operators(graph) == ["Identity"]
    assert graph.outputs[0].name == "y"


def test_a_commuting_pattern_matches_either_side():
    for y in (ops.add(X, ops.negate(X)), ops.add(ops.negate(X), X)):
        assert operators(rewrite(qr.Graph(X, y), [subtract_instead])) == ["Subtract"]


def test_an_inner_value_with_another_use_does_not_match():
    inner = ops.negate(X)
    for other in (inner, ops.exp(inner)):
        graph = qr.Graph(X, [ops.negate(inner), other])
        assert rewrite(graph, [cancel_negations]) is graph


def test_a_use_that_was_rewritten_away_no_longer_counts():
    @rule(Match(Log, Match(Exp, Match(Negate, shared=True))))
    def bypass(log, exp, negate):
        return ops.multiply(negate.inputs[0], -1)

    inner = ops.negate(X)
    graph = qr.Graph(X, ops.subtract(ops.log(ops.exp(inner)), ops.negate(inner)))
    assert operators(rewrite(graph, [bypass, cancel_negations])) == ["Multiply", "Subtract"]


def test_rules_apply_to_what_a_rule_built():
    @rule(Match(Log, Match(Exp)))
    def twice_negated(log, exp):
        return ops.negate(ops.negate(exp.inputs[0]))

    graph = qr.Graph(X, ops.tanh(ops.log(ops.exp(X))))
    assert operators(rewrite(graph, [twice_negated, cancel_negations])) == ["Tanh"]
