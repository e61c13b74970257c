"""Which preset, or which one changed rule, gives the values that the other side produced."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from typing import Any

from quantref.analysis.comparison.differences import are_equal
from quantref.analysis.segments import Segments, Tensors, host_backend, trace_from_rest
from quantref.arithmetic import PRESETS, Arithmetic, Derivation, Quantizing, Rounding, Rule
from quantref.errors import QuantrefError
from quantref.graph import Node
from quantref.ops.step import rule_for
from quantref.runtime import Interpreter

# Each call starts a named pass over the samples, and yields feeds with the other side's tensors.
Observe = Callable[[str], Iterator[tuple[Tensors, Tensors]]]

_VARIED_FIELDS: dict[str, Sequence[Any]] = {
    "rounding": list(Rounding),
    "derivation": list(Derivation),
    "quantizing": list(Quantizing),
    "multiplier_bits": [16],
}


class Explainer:
    """`names` are the tensors that the other side shows."""

    def __init__(self, model: Interpreter, names: Sequence[str], observe: Observe) -> None:
        self._model = model
        self._names = names
        self._observe = observe

    def explain(self, blamed: list[str]) -> tuple[dict[str, list[Arithmetic]], list[Arithmetic]]:
        """What reproduces each blamed layer, and what reproduces the whole model."""
        base = self._model.arithmetic
        found: dict[str, list[Arithmetic]] = {name: [] for name in blamed}
        presets = [preset for preset in PRESETS.values() if preset is not base]
        for candidates in (presets, _rule_variants(base)) if blamed else ():
            fitting = {each: self._layers_reproduced(each, blamed) for each in candidates}
            common = [
                each for each in candidates if fitting[each] == blamed and self._fits_all(each)
            ]
            if common:
                return dict.fromkeys(blamed, common), common
            for name in blamed:
                found[name] = found[name] or [each for each in candidates if name in fitting[each]]
        return found, []

    def first_difference(self, arithmetic: Arithmetic, hidden: Sequence[str]) -> str | None:
        """The first of the tensors that the other side hides, if it computes by `arithmetic`."""
        twin = self._open(arithmetic)
        found: set[str] = set()
        for feeds, _ in self._observe("finding the first layer"):
            ours, theirs = (trace_from_rest(model, feeds, hidden) for model in (self._model, twin))
            found.update(name for name in hidden if not are_equal(ours[name], theirs[name]))
        return next((name for name in hidden if name in found), None)

    def _open(self, arithmetic: Arithmetic) -> Interpreter:
        model = self._model
        return Interpreter(model.graph, host_backend(model), arithmetic, model.threads)

    def _layers_reproduced(self, arithmetic: Arithmetic, layers: list[str]) -> list[str]:
        """Those that give the other side's values, from its inputs or from the model's."""
        try:
            model = self._open(arithmetic)
            segments = Segments(model, self._names, host_backend(model))
            layers = [name for name in layers if name in segments.by_name]
            for feeds, theirs in self._observe(f"trying {arithmetic.name}"):
                tensors = feeds | segments.state | theirs
                missed = [n for n in layers if not are_equal(segments.alone(n, tensors), theirs[n])]
                # The dump of a layer's input may be at fault, where the device itself was right.
                if 0 < len(missed) < len(layers):
                    whole = trace_from_rest(model, feeds, self._names)
                    missed = [name for name in missed if not are_equal(whole[name], theirs[name])]
                layers = [name for name in layers if name not in missed]
                if not layers:
                    break
        except QuantrefError:
            return []  # A runtime that refuses the model explains nothing.
        return layers

    def _fits_all(self, arithmetic: Arithmetic) -> bool:
        model = self._open(arithmetic)
        return all(
            are_equal(array, theirs[name])
            for feeds, theirs in self._observe(f"checking {arithmetic.name}")
            for name, array in trace_from_rest(model, feeds, self._names).items()
        )


def _rule_variants(base: Arithmetic) -> list[Arithmetic]:
    """`base` with one field changed for every operator, named as `derive` takes it."""
    return [
        base.derive(f"{field}={choice}", **{field: choice})
        for field, choices in _VARIED_FIELDS.items()
        for choice in choices
    ]


def rule_change(node: Node, ours: Arithmetic, candidates: Sequence[Arithmetic]) -> str:
    """A sentence on how the nearest of the candidates computes this node, if that differs."""

    def changes(theirs: Arithmetic) -> list[str]:
        first, second = rule_for(node, ours), rule_for(node, theirs)
        names = (field.name for field in fields(Rule) if field.name != "verified")
        values = ((name, getattr(second, name), getattr(first, name)) for name in names)
        return [f"{name} {new}, not {old}" for name, new, old in values if new != old]

    nearest = min(candidates, key=lambda each: len(changes(each)))
    found = "; ".join(changes(nearest))
    return found and f"Under {nearest.name}, this {node.op.name} has {found}."
