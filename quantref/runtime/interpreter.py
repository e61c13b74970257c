"""The interpreter."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from quantref.arithmetic import Arithmetic, get_arithmetic
from quantref.errors import require
from quantref.formats.samples import feeds_for
from quantref.graph import Graph, Node
from quantref.ops.formulas import Copy
from quantref.ops.formulas.base import is_quantized
from quantref.ops.step import Step, prepare
from quantref.passes import optimize, specialize
from quantref.runtime.backend import open_backend
from quantref.runtime.inputs import bind_inputs
from quantref.runtime.planner import Planner

Inputs = np.ndarray | Mapping[str, np.ndarray]
Tensors = dict[str, np.ndarray]


class Interpreter:
    """Runs a graph on a backend, with the integer arithmetic of one runtime."""

    def __init__(
        self,
        graph: Graph,
        backend: str = "cpu",
        arithmetic: Arithmetic | str | None = None,
        threads: int | None = None,
        device: int | str | None = None,
    ) -> None:
        require(isinstance(graph, Graph), "an Interpreter takes a graph: use qr.load(path)")
        require(threads is None or threads >= 1, f"threads must be at least 1, not {threads}")
        self.graph = graph
        self.arithmetic = get_arithmetic(arithmetic, graph.format)
        self.threads = threads or len(os.sched_getaffinity(0))
        self.backend = open_backend(backend, self.threads, device)
        self._output_names = tuple(value.name for value in graph.outputs)
        self._planner: Callable[[tuple[str, ...]], Planner] = lru_cache(4)(self._plan_outputs)
        self.reset()

    def run(self, inputs: Inputs) -> Tensors:
        """The outputs by name, for inputs in the model's own dtypes and shapes."""
        return self._compute(inputs, self._output_names)

    def trace(self, inputs: Inputs, names: Iterable[str] | None = None) -> Tensors:
        """Every activation, by its name and in its layout in the file; or only those named."""
        if names is None:
            from_file = self.graph.format is not None
            names = (v.name for v in self.graph.activations if not (from_file and v.synthetic))
        return self._compute(inputs, tuple(names))

    def run_many(self, samples: Iterable[Any]) -> Iterator[Tensors]:
        """The outputs for each sample, in order. Samples hold real values."""
        for feeds in feeds_for(self.graph, samples):
            yield self.run(feeds)

    def reset(self) -> None:
        """Return recurrent state to real zero."""
        kinds = [state.variable.type for state in self.graph.states]
        self._state = [
            np.full(kind.dims, 0 if kind.quant is None else kind.quant.zero_point, kind.dtype)
            for kind in kinds
        ]

    def steps(self, inputs: Inputs | None = None) -> list[Step]:
        """The prepared steps that `run` executes, for the shapes of `inputs` if given."""
        graph = self._planner(self._output_names).graph
        if inputs is not None:
            shapes = [a.shape for a in bind_inputs(self.graph.inputs, inputs) + self._state]
            graph = optimize(specialize(graph, shapes, self.arithmetic), self.arithmetic)
        return [prepare(node, self.arithmetic) for node in graph.nodes]

    def unverified(self, inputs: Inputs | None = None) -> list[Node]:
        """The quantized nodes whose rule was not checked against the real runtime."""
        return [
            step.node
            for step in self.steps(inputs)
            if is_quantized(step.node)
            and not (step.rule.verified or isinstance(step.numbers, Copy))
        ]

    def fallbacks(self, inputs: Inputs) -> list[Node]:
        """The nodes that have no kernel on this backend, for inputs of these shapes."""
        arrays = bind_inputs(self.graph.inputs, inputs) + self._state
        return list(self._planner(self._output_names).plan_for(arrays).fallbacks)

    def _compute(self, inputs: Inputs, names: tuple[str, ...]) -> Tensors:
        arrays = bind_inputs(self.graph.inputs, inputs) + self._state
        results = self._planner(names).plan_for(arrays).run(arrays)
        self._state = results[len(names) :]
        return dict(zip(names, results, strict=False))

    def _plan_outputs(self, names: tuple[str, ...]) -> Planner:
        graph = self.graph.with_outputs(names)
        stateless = graph.replace(
            inputs=[*graph.inputs, *(state.variable for state in graph.states)],
            outputs=[*graph.outputs, *(state.update for state in graph.states)],
            states=(),
        )
        return Planner(optimize(stateless, self.arithmetic), self.backend, self.arithmetic)
