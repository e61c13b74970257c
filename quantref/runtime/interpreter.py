"""The interpreter."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np

from quantref.arithmetic import Arithmetic, get_arithmetic
from quantref.errors import out_of_memory, require
from quantref.formats.samples import Repeated, Samples, feeds_for
from quantref.formats.samples.sources import open_source
from quantref.graph import Graph, Node
from quantref.ops.step import Step, check_arithmetic, prepare
from quantref.passes import optimize_to_run, specialize
from quantref.passes.qdq import fold_quantization
from quantref.runtime.backend import Arrays, Backend, Plan, open_backend
from quantref.runtime.batching import run_in_batches, run_while_ready
from quantref.runtime.footprint import require_memory
from quantref.runtime.inputs import bind_inputs
from quantref.runtime.planner import Planner
from quantref.runtime.profile import LayerTime, profile
from quantref.runtime.resources import checked_threads

Inputs = np.ndarray | Mapping[str, np.ndarray]
Tensors = dict[str, np.ndarray]

# How many choices of outputs, as made by `run` and `trace`, keep their plans.
_MAX_SELECTIONS = 4


@contextmanager
def _reporting_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise out_of_memory(error) from None


class Interpreter:
    """Runs a graph on a backend, with the integer arithmetic of one runtime.

    Threads may share one, unless the graph has recurrent state.
    """

    def __init__(
        self,
        graph: Graph,
        backend: str | Backend = "cpu",
        arithmetic: Arithmetic | str | None = None,
        threads: int | None = None,
        device: int | str | None = None,
    ) -> None:
        require(isinstance(graph, Graph), "an Interpreter takes a graph: use qr.load(path)")
        self.graph = graph
        self.arithmetic = get_arithmetic(arithmetic, graph.format)
        check_arithmetic(self.arithmetic)
        self.threads = checked_threads(threads)
        self.backend = (
            backend if isinstance(backend, Backend) else open_backend(backend, self.threads, device)
        )
        self._arguments = (graph, backend, self.arithmetic, threads, device)
        self._output_names = tuple(value.name for value in graph.outputs)
        from_file = graph.format is not None
        self._traced_names = tuple(
            value.name for value in graph.activations if not (from_file and value.synthetic)
        )
        # Not a bound method: that cycle would hold the weights until the next collection.
        self._planner: Callable[[tuple[str, ...]], Planner] = lru_cache(_MAX_SELECTIONS)(
            partial(_plan_outputs, graph, self.backend, self.arithmetic)
        )
        self._try_latest_plan: Callable[[Inputs], Tensors | None] = _decline
        self._try_latest_trace: Callable[[Inputs], Tensors | None] = _decline
        self.reset()

    def run(self, inputs: Inputs) -> Tensors:
        """The outputs by name, for inputs in the model's own dtypes and shapes."""
        # Not `_reporting_memory`, which would add a tenth to the smallest models' time.
        try:
            return self._try_latest_plan(inputs) or self._compute(inputs, self._output_names)
        except MemoryError as error:
            raise out_of_memory(error) from None

    def trace(self, inputs: Inputs, names: Iterable[str] | None = None) -> Tensors:
        """Every activation, by its name and in its layout in the file; or only those named."""
        try:
            if names is None:
                return self._try_latest_trace(inputs) or self._compute(inputs, self._traced_names)
            return self._compute(inputs, (names,) if isinstance(names, str) else tuple(names))
        except MemoryError as error:
            raise out_of_memory(error) from None

    def run_many(self, samples: Iterable[Any]) -> Iterator[Tensors]:
        """The outputs for each sample, in order. Samples hold real values.

        They are independent: each starts from the present recurrent state, and leaves it alone.
        """
        return chain.from_iterable(self._results_in_groups(samples))

    def _results_in_groups(self, samples: Iterable[Any]) -> Iterator[list[Tensors]]:
        with _reporting_memory():
            source = open_source(samples, self.graph)
            if isinstance(source, Samples):
                for first in islice(feeds_for(self.graph, source), 1):
                    done = yield from run_while_ready(*self._plan(first), source, self.threads)
                    source = source[done:]
            for feeds, results in run_in_batches(self._jobs(source), self.threads):
                if isinstance(feeds, Repeated):
                    results = [result[:1] if result.ndim else result for result in results]
                yield [dict(zip(self._output_names, results, strict=False))]

    @_reporting_memory()
    def reset(self) -> None:
        """Return recurrent state to real zero."""
        size = sum(state.variable.type.nbytes for state in self.graph.states)
        require_memory(size, "the model's recurrent state")
        self._state = [state.at_rest() for state in self.graph.states]

    @_reporting_memory()
    def profile(self, inputs: Inputs, repeats: int = 20) -> list[LayerTime]:
        """The time of each node that `run` executes. A fused node's time goes to the first."""
        require(repeats >= 1, f"repeats must be at least 1, not {repeats}")
        return profile(*self._plan(inputs), repeats)

    @_reporting_memory()
    def steps(self, inputs: Inputs | None = None) -> list[Step]:
        """The prepared steps that `run` executes, for the shapes of `inputs` if given."""
        graph = self._planner(self._output_names).graph
        if inputs is not None:
            shapes = [a.shape for a in bind_inputs(self.graph.inputs, inputs) + self._state]
            graph = optimize_to_run(specialize(graph, shapes, self.arithmetic), self.arithmetic)
        return [prepare(node, self.arithmetic) for node in graph.nodes]

    def unverified(self, inputs: Inputs | None = None) -> list[Node]:
        """The quantized nodes whose rule was not checked against the real runtime."""
        return [step.node for step in self.steps(inputs) if not step.verified]

    @_reporting_memory()
    def fallbacks(self, inputs: Inputs) -> list[Node]:
        """The nodes that have no kernel on this backend, for inputs of these shapes."""
        return list(self._plan(inputs)[0].fallbacks)

    def __reduce__(self) -> tuple[Any, ...]:
        return Interpreter, self._arguments, {"_state": self._state}

    def _plan(self, inputs: Inputs, names: tuple[str, ...] | None = None) -> tuple[Plan, Arrays]:
        arrays = bind_inputs(self.graph.inputs, inputs) + self._state
        planner = self._planner(self._output_names if names is None else names)
        return planner.plan_for(arrays), arrays

    def _jobs(self, source: Iterable[Any]) -> Iterator[tuple[Tensors, Plan, Arrays]]:
        """Feeds have the right names and dtypes, so one laid out like the last needs no check."""
        known = None
        for feeds in feeds_for(self.graph, source):
            arrays = [feeds[value.name] for value in self.graph.inputs]
            layout = [(array.shape, array.flags.num) for array in arrays]
            if layout == known:
                arrays += self._state
            else:
                plan, checked = self._plan(feeds)
                known = layout if all(map(operator.is_, arrays, checked)) else None
                arrays = checked
            yield feeds, plan, arrays

    def _compute(self, inputs: Inputs, names: tuple[str, ...]) -> Tensors:
        plan, arrays = self._plan(inputs, names)
        results = plan.run(arrays)
        self._state = results[len(names) :]
        if names is self._output_names and not self._state:
            self._try_latest_plan = plan.try_run
        elif names is self._traced_names and not self._state:
            self._try_latest_trace = plan.try_run
        return dict(zip(names, results, strict=False))


def _decline(inputs: Inputs) -> None:
    return None


def _plan_outputs(
    graph: Graph, backend: Backend, arithmetic: Arithmetic, names: tuple[str, ...]
) -> Planner:
    graph = fold_quantization(graph, arithmetic, names)
    if graph.states:
        graph = graph.replace(
            inputs=[*graph.inputs, *(state.variable for state in graph.states)],
            outputs=[*graph.outputs, *(state.update for state in graph.states)],
            states=(),
        )
    return Planner(optimize_to_run(graph, arithmetic), backend, arithmetic)
