"""What the commands print: results on standard output, and everything else on standard error."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click
import numpy as np

from quantref.analysis.progress import Progress
from quantref.analysis.segments import is_quantized
from quantref.analysis.text import counted, printable, shortened
from quantref.formats.samples import Feeds
from quantref.graph import Node
from quantref.runtime import Interpreter


def say(text: object, aside: bool = False) -> None:
    click.echo(printable(str(text)), err=aside)


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """One bar that follows the current stage, if there is a terminal to draw on."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("preparing", total=None)

        def advance(stage: str, done: int, total: int | None) -> None:
            if stage != bar.tasks[0].description:
                bar.reset(task, description=stage)
                bar.tasks[0].total = None
            bar.update(task, completed=done, total=total)

        yield advance


def describe_run(interpreter: Interpreter, feeds: Feeds | None) -> None:
    """Say whose integers these are, and where that is unchecked or slow."""
    arithmetic, graph = interpreter.arithmetic, interpreter.graph
    if is_quantized(graph):
        say(f"Arithmetic: {arithmetic.name} ({arithmetic.version})", aside=True)
    else:
        say("Arithmetic: floating point; no tensor is quantized", aside=True)
    if interpreter.backend.device_name:
        say(f"Device: {interpreter.backend.device_name}", aside=True)
    if feeds is None and all(value.type.is_static for value in graph.inputs):
        feeds = {value.name: np.zeros(value.type.dims, value.type.dtype) for value in graph.inputs}
    if feeds is not None:
        _list_nodes("Not verified against that runtime", interpreter.unverified(feeds))
        _list_nodes("No kernel on this backend, so run elsewhere", interpreter.fallbacks(feeds))
    elif is_quantized(graph):
        say("Which nodes are verified depends on the inputs' shapes: `run` lists them", aside=True)


def _list_nodes(title: str, nodes: Sequence[Node]) -> None:
    if not nodes:
        return
    say(f"{title}: {counted(len(nodes), 'node')}", aside=True)
    for operator, count in Counter(node.op.name for node in nodes).most_common():
        names = [node.name or node.output.name for node in nodes if node.op.name == operator]
        rest = f" and {count - 2} more" if count > 2 else ""
        say(f"  {operator}: {', '.join(shortened(n, 36) for n in names[:2])}{rest}", aside=True)
