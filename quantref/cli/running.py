"""The commands that look at a model and run it: inspect, run, bench and devices."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from time import perf_counter

import click
import numpy as np

from quantref.analysis.accuracy import Scorer, class_count, scored_output
from quantref.analysis.progress import reporting
from quantref.analysis.text import counted, format_table, shortened
from quantref.arithmetic import dequantize
from quantref.arithmetic.dtypes import integer_range, is_float
from quantref.cli import options
from quantref.cli.console import describe_run, progress_bar, say
from quantref.cli.options import Data, Engine, Loader
from quantref.errors import require
from quantref.formats.arrays import stack_writer
from quantref.formats.samples import Feeds, feeds_for
from quantref.graph import Graph, Value
from quantref.runtime import Interpreter

_SHOWN_SAMPLES = 10


@click.command()
@options.model_argument
@click.option("--summary", is_flag=True, help="Leave out the graph itself.")
@options.arithmetic_option
@options.loading_options
def inspect(model: Path, summary: bool, arithmetic: str | None, loader: Loader) -> None:
    """Print a model's graph, types and quantization."""
    graph = loader.load(model)
    if not summary:
        say(f"{graph}\n")
    for role, values in (("Input", graph.inputs), ("Output", graph.outputs)):
        for value in values:
            say(f"{role}: {value.name}  {value.type}")
    operators = Counter(node.op.name for node in graph.nodes).most_common()
    say(f"Operators: {', '.join(f'{count} {name}' for name, count in operators) or 'none'}")
    sizes: Counter[str] = Counter()
    for value in graph.values.values():
        if value.data is not None:
            sizes[value.type.dtype.name] += value.data.size
    say(f"Constants: {', '.join(f'{n:,} {dtype}' for dtype, n in sizes.most_common()) or 'none'}")
    describe_run(Interpreter(graph, arithmetic=arithmetic), None)


@click.command()
@options.model_argument
@options.labelled_data_options
@click.option("-o", "--output", type=options.PATH, help="Save all outputs: .npz, or .npy for one.")
@click.option("--trace", is_flag=True, help="Take every activation as an output.")
@options.engine_options
@options.loading_options
def run(
    model: Path, data: Data, output: Path | None, trace: bool, engine: Engine, loader: Loader
) -> None:
    """Run a model on samples: print, save or score its outputs."""
    options.check_outputs([output], [model, *data.sources])
    graph = loader.load(model, output)
    samples, labels = data.load(graph)
    scorer = None if labels is None else Scorer(scored_output(graph, data.scores), labels)
    if trace:
        graph = graph.with_outputs(v.name for v in graph.activations if not v.synthetic)
    interpreter = engine.open(graph)
    describe_run(interpreter, next(feeds_for(graph, samples[:1])))
    if output is None and scorer is None:
        for index, outputs in enumerate(interpreter.run_many(samples[:_SHOWN_SAMPLES])):
            for name, array in outputs.items():
                say(f"{index}: {shortened(name)}: {_summary(graph.values[name], array)}")
        if len(samples) > _SHOWN_SAMPLES:
            say(f"These are the first of {len(samples):,} samples; -o saves all.", aside=True)
        return
    start = perf_counter()
    with ExitStack() as stack:
        consumers: list[Callable[[Feeds], None]] = [] if scorer is None else [scorer.add]
        if output is not None:
            consumers.append(stack.enter_context(stack_writer(output, len(graph.outputs))))
        progress = stack.enter_context(progress_bar())
        for outputs in reporting(interpreter.run_many(samples), "running", len(samples), progress):
            for consume in consumers:
                consume(outputs)
    say(f"Ran {counted(len(samples), 'sample')} in {perf_counter() - start:.2f} s", aside=True)
    if scorer is not None:
        say(f"Accuracy: {scorer.result()}")
    if output is not None:
        say(f"Wrote {output}")


def _summary(value: Value, array: np.ndarray) -> str:
    """A small tensor in full, a vector's largest entries, or any other's range."""
    kind = f"{array.dtype}{list(array.shape)}"
    if array.size <= 16:
        return f"{kind} {np.array2string(array.ravel(), precision=4, max_line_width=400)}"
    if class_count(value) != array.size:
        return f"{kind} from {array.min()!s} to {array.max()!s}"
    real = array if value.type.quant is None else dequantize(array, value.type.quant)
    largest = np.argsort(-real.astype(np.float64).ravel(), kind="stable")[:5]
    return f"{kind} largest {', '.join(f'[{i}] {array.flat[i]!s}' for i in largest)}"


@click.command()
@options.model_argument
@click.option("--layers", is_flag=True, help="Show each layer's time and GMAC/s.")
@click.option(
    "--seconds", type=click.FloatRange(0, 3600), default=2.0, metavar="S", help="How long to time."
)
@click.option(
    "--dim",
    "dims",
    type=options.assignment,
    multiple=True,
    metavar="NAME=N",
    help="The length of a symbolic dimension. A batch is 1 by default.",
)
@options.data_options
@options.engine_options
@options.loading_options
def bench(
    model: Path,
    layers: bool,
    seconds: float,
    dims: list[tuple[str, str]],
    data: Data,
    engine: Engine,
    loader: Loader,
) -> None:
    """Time a model, on its first sample or on random input."""
    start = perf_counter()
    graph = loader.load(model)
    if data.path is None:
        feeds = _made_up_feeds(graph, dict(dims))
    else:
        feeds = next(feeds_for(graph, data.load(graph)[0]))
    interpreter = engine.open(graph)
    interpreter.run(feeds)
    first = perf_counter() - start
    describe_run(interpreter, feeds)
    times = np.fromiter(_timings(interpreter, feeds, seconds), float) * 1e3
    if layers:
        repeats = int(np.clip(seconds * 1e3 / np.median(times), 1, 100))
        say(f"{_layer_table(interpreter, feeds, repeats)}\n")
    say(f"Load, prepare and first run: {first:.3f} s")
    say(
        f"Run: median {np.median(times):.4g} ms, fastest {times.min():.4g} ms "
        f"({counted(len(times), 'run')}, {engine.backend}, "
        f"{counted(interpreter.threads, 'thread')})"
    )


def _timings(interpreter: Interpreter, feeds: Feeds, seconds: float) -> Iterator[float]:
    deadline = perf_counter() + seconds
    while True:
        start = perf_counter()
        interpreter.run(feeds)
        end = perf_counter()
        yield end - start
        if end >= deadline:
            return


def _layer_table(interpreter: Interpreter, feeds: Feeds, repeats: int) -> str:
    profile = interpreter.profile(feeds, repeats)
    total = sum(row.seconds for row in profile) or 1
    rows = [
        (
            row.node.op.name,
            shortened(row.node.output.name, 40),
            "x".join(map(str, row.node.output.type.shape)),
            f"{row.seconds * 1e3:.4f}",
            f"{row.seconds / total:.1%}",
            f"{row.macs / row.seconds / 1e9:.1f}" if row.macs and row.seconds else "",
        )
        for row in profile
    ]
    return format_table(("Operator", "Output", "Shape", "ms", "Share", "GMAC/s"), rows, "<<<>>>")


def _made_up_feeds(graph: Graph, dims: dict[str, str]) -> Feeds:
    """Random values; but ones where integers are not quantized, as they may be indices."""
    named = {str(dim) for dim in chain(*(value.type.shape for value in graph.inputs))}
    for name, length in dims.items():
        require(name in named and not name.isdecimal(), f"no input has a dimension called {name!r}")
        require(length.isdecimal(), f"--dim {name} needs a whole number, not {length!r}")
    random = np.random.default_rng(0)
    feeds = {}
    for value in graph.inputs:
        kind = value.type
        for dim in kind.shape[1:]:
            is_known = isinstance(dim, int) or str(dim) in dims
            require(is_known, f"{value} has a free dimension: give --data, or --dim '{dim}=N'")
        shape = [dim if isinstance(dim, int) else int(dims.get(str(dim), 1)) for dim in kind.shape]
        values: np.ndarray
        if kind.quant is not None:
            values = random.integers(*integer_range(kind.dtype), shape, endpoint=True)
        else:
            values = random.standard_normal(shape) if is_float(kind.dtype) else np.ones(shape)
        feeds[value.name] = np.asarray(values, kind.dtype)
    return feeds


@click.command()
def devices() -> None:
    """List the OpenCL devices of every platform."""
    from quantref.runtime.opencl import list_devices

    for device in list_devices():
        say(device)
