"""The walk over prepared steps that offers each to a backend's lowerings."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from quantref.arithmetic import Arithmetic, QuantParams
from quantref.graph import Graph, Node, Operator, TensorType, Value, apply, constant
from quantref.ops.formulas import Copy, Numbers
from quantref.ops.step import Step, prepare
from quantref.runtime.lowering.weight_cache import WeightCache

Lowering = Callable[[Any, Step], bool]
_Lowering = TypeVar("_Lowering", bound=Lowering)

_PLAIN = Arithmetic("plain", "")
# No more elements than this cost nothing to keep.
_SMALL = 16_384


def _scalars_early(steps: Sequence[Step]) -> list[Step]:
    """Work that depends only on computed scalars, such as a run-time scale, follows them at once.

    It then no longer stands between two large steps that could be fused.
    """
    places: dict[Node | None, int] = {}
    early: set[Node | None] = set()
    for index, step in enumerate(steps):
        variables = [value for value in step.node.inputs if value.data is None]
        places[step.node] = index
        is_small = all(value.type.size <= _SMALL for value in step.node.outputs)
        if is_small and all(v.type.size == 1 or v.producer in early for v in variables):
            early.add(step.node)
            places[step.node] = max((places.get(v.producer, -1) for v in variables), default=-1)
    return sorted(steps, key=lambda step: places[step.node])


class BaseBuilder(ABC):
    """Each backend's subclass has its own list of `lowerings`, and its own kind of call."""

    lowerings: ClassVar[list[tuple[type[Numbers], tuple[type[Operator], ...], Lowering]]]

    def __init__(self, graph: Graph, steps: Sequence[Step], weights: WeightCache) -> None:
        self.graph = graph
        self.weights = weights
        self.fallbacks: dict[Node, None] = {}
        self._pending = {step.node: step for step in _scalars_early(steps)}
        self._outputs = set(graph.outputs)
        self._sources: dict[Value, Value] = {}
        self._node: Node | None = None

    @classmethod
    def lowers(
        cls, numbers: type[Numbers], *ops: type[Operator]
    ) -> Callable[[_Lowering], _Lowering]:
        """Register a function for steps with these numbers and, if any are given, these operators.

        It adds its calls and returns True, or declines by returning False before it adds any.
        """

        def register(lowering: _Lowering) -> _Lowering:
            cls.lowerings.append((numbers, ops or (Operator,), lowering))
            return lowering

        return register

    @abstractmethod
    def fall_back(self, step: Step) -> None:
        """Add a call that computes the step without a kernel of this backend."""

    def lower_all(self) -> None:
        for node in list(self._pending):
            if node in self._pending:
                self._node = node
                self.lower(self._pending.pop(node))
        self._node = None

    def lower(self, step: Step) -> None:
        """Add the calls for a step: the first lowering that accepts it, or its definition."""
        node = step.node
        if all(value.type.size == 0 for value in node.outputs):
            return
        if node.op.is_view and isinstance(step.numbers, Copy):
            self.alias(node.output, node.inputs[0])
            return
        # Kernels never meet an empty tensor; what comes of one is no work worth reporting.
        if all(value.type.size > 0 for value in (*node.inputs, *node.outputs)):
            for numbers, ops, lowering in self.lowerings:
                matches = isinstance(step.numbers, numbers) and isinstance(node.op, ops)
                if matches and lowering(self, step):
                    return
            self.fallbacks[self._node or node] = None
        self.fall_back(step)

    def compute(self, op: Operator, *inputs: Value, quant: QuantParams | None = None) -> Value:
        """The output of a helper operator, such as a Transpose, lowered like any other."""
        output = apply(op, *inputs, quant=quant)
        assert output.producer is not None
        step = prepare(output.producer, _PLAIN)
        arrays = [value.data for value in inputs if value.data is not None]
        if len(arrays) == len(inputs):
            result = self.weights.get(
                arrays[0], (op, *inputs[1:], inputs[0].type, quant), lambda: step.evaluate(*arrays)
            )
            return constant(result[0], output.type.quant)
        self.lower(step)
        return output

    def alias(self, view: Value, source: Value) -> None:
        """Declare that `view` has the bytes of `source`."""
        self._sources[view] = self.storage(source)

    def storage(self, value: Value) -> Value:
        return self._sources.get(value, value)

    def viewed(self, value: Value, kind: TensorType) -> Value:
        """The bytes of `value` under another type."""
        if value.data is not None:
            return Value(
                "", kind, np.ascontiguousarray(value.data).view(kind.dtype).reshape(kind.dims)
            )
        view = Value("", kind)
        self.alias(view, value)
        return view

    def users(self, value: Value) -> list[Step]:
        """The later steps that read `value`; none if it is also needed as an output."""
        nodes = self.graph.users.get(value, [])
        if value in self._outputs or not all(node in self._pending for node in nodes):
            return []
        return [self._pending[node] for node in nodes]

    def sole_user(self, value: Value) -> Step | None:
        """The step that alone reads `value`, if it could run now once `value` is there."""
        users = self.graph.users.get(value, [])
        if len(users) != 1 or value in self._outputs:
            return None
        others = (operand for operand in users[0].inputs if operand is not value)
        if any(operand.producer in self._pending for operand in others):
            return None
        return self._pending.get(users[0])

    def absorb(self, step: Step) -> None:
        """Declare that the calls being added also compute a later step, found by `sole_user`."""
        del self._pending[step.node]
