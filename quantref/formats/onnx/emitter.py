"""Collecting the nodes and initializers of an ONNX graph, under unique names."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

# The name of a tensor, an array to store, or None for an input that is left out.
Input = str | np.ndarray | np.generic | None

_MAX_SHARED_BYTES = 64


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: Counter[str] = Counter()

    def fresh(self, stem: str) -> str:
        """`stem` if nothing has that name yet, and else `stem` with a number."""
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


class Emitter:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self._small: dict[tuple[Any, ...], str] = {}

    def __call__(self, kind: str, *inputs: Input, **attributes: Any) -> str:
        """Add a node with one output, and return that output's name."""
        return self.several(1, kind, *inputs, **attributes)[0]

    def several(self, count: int, kind: str, *inputs: Input, **attributes: Any) -> list[str]:
        """Add a node with `count` outputs. Attributes that are None are left out."""
        names = [self._name_of(operand) for operand in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = [self.names.fresh(kind) for _ in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def store(self, array: np.ndarray, name: str) -> str:
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def _name_of(self, operand: Input) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand)
        if array.nbytes > _MAX_SHARED_BYTES:
            return self.store(array, self.names.fresh("stored"))
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._small:
            self._small[key] = self.store(array, self.names.fresh("stored"))
        return self._small[key]


def rename(nodes: Iterable[NodeProto], names: Mapping[str, str]) -> None:
    """Rename tensors in place, in subgraphs too."""
    for node in nodes:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            rename(attribute.g.node, names)


def int64s(numbers: Iterable[Any]) -> np.ndarray:
    return np.array(list(numbers), np.int64)
