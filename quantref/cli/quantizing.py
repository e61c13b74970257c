"""The commands that make a quantized model: calibrate and quantize."""

from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import click

from quantref.analysis.text import counted
from quantref.cli import options
from quantref.cli.console import progress_bar, say
from quantref.cli.options import Data, Engine, Loader
from quantref.errors import require
from quantref.formats import save
from quantref.formats.models import FORMATS, format_of


def _choice(name: str, choices: str, help: str) -> options.Command:
    """An option that is passed on only if it is given, so that the library's default holds."""
    return click.option(name, type=click.Choice(choices.split()), help=help)


def _switch(name: str, help: str) -> options.Command:
    return click.option(f"--{name}/--no-{name}", default=None, help=help)


@click.command()
@options.model_argument
@options.data_options
@click.option("-o", "--output", type=options.PATH, required=True, help="The statistics file.")
@click.option("--target", type=click.Choice(FORMATS), help="By default, the model's own format.")
@options.backend_options
@options.loading_options
def calibrate(
    model: Path, data: Data, output: Path, target: str | None, engine: Engine, loader: Loader
) -> None:
    """Collect a float model's activation statistics, for `quantize` to reuse."""
    from quantref import quantization

    options.check_outputs([output], [model, *data.sources])
    graph = loader.load(model, output)
    samples, _ = data.load(graph)
    with progress_bar() as progress:
        statistics = quantization.calibrate(
            graph, samples, target=target, progress=progress, **engine.keywords()
        )
    statistics.save(output)
    tensors = counted(len(statistics.tensors), "tensor")
    say(f"Wrote {output}: {tensors} over {counted(len(samples), 'sample')}")


@click.command()
@options.model_argument
@click.option(
    "-o", "--output", type=options.PATH, required=True, help="Its extension is the target."
)
@options.labelled_data_options
@click.option("--statistics", type=options.PATH, multiple=True, help="From `calibrate`; merged.")
@click.option(
    "--validation", type=options.PATH, help="Samples to measure on, which --labels is for."
)
@_choice("--io", "float32 int8 uint8 int16", "The type of the inputs and outputs.")
@_choice("--activations", "int8 uint8 int16 float32", "float32 quantizes the weights only.")
@_choice("--weights", "int8 uint8 int4", "By default int8.")
@click.option(
    "--per-channel/--per-tensor", default=None, help="Weight scales; by default per channel."
)
@click.option(
    "--symmetric/--asymmetric", default=None, help="Activation ranges; by default asymmetric."
)
@click.option(
    "--override",
    "overrides",
    type=options.assignment,
    multiple=True,
    metavar="NAME=TYPE",
    help="float32, int16 or int8 for a node, tensor, glob or operator type.",
)
@_choice("--observer", "mse minmax average percentile entropy", "How ranges are chosen.")
@click.option("--percentile", type=float, help="For the percentile observer.")
@click.option("--ranges-only", is_flag=True, help="The quick way: only choose ranges.")
@_switch("consumer-ranges", "Cut ranges to what the next layer can tell apart.")
@_switch("headroom", "Widen ranges with heavy tails, for unseen samples.")
@_switch("equalize", "Even out the ranges of channels.")
@_switch("compensate-rounding", "Round weights so that their errors cancel.")
@_switch("correct-bias", "Remove each layer's mean error.")
@click.option(
    "--max-drop",
    type=options.percentage,
    metavar="POINTS",
    help="Raise layers until top-1 is within this many percentage points. Needs --labels.",
)
@_choice("--raise-to", "float32 int16", "The type that --max-drop raises layers to.")
@click.option("--time-budget", type=float, metavar="SECONDS", help="For --max-drop.")
@options.backend_options
@options.loading_options
def quantize(
    model: Path,
    output: Path,
    data: Data,
    statistics: list[Path],
    validation: Path | None,
    overrides: list[tuple[str, str]],
    engine: Engine,
    loader: Loader,
    **choices: Any,
) -> None:
    """Quantize a float model, and measure the result against it."""
    from quantref.analysis.statistics import Statistics
    from quantref.quantization import quantize_with_report

    options.check_outputs([output], [model, validation, *statistics, *data.sources])
    keywords = {name: choice for name, choice in choices.items() if choice is not None}
    keywords |= {"target": format_of(output), "overrides": dict(overrides), **engine.keywords()}
    graph = loader.load(model, output)
    if validation is not None:
        held_out = replace(data, path=validation, limit=None)
        keywords["validation"], keywords["labels"] = held_out.load(graph)
    samples = None
    if data.path is not None:
        fitted = data if validation is None else replace(data, label_source=None)
        samples, labels = fitted.load(graph)
        keywords.setdefault("labels", labels)
    require(data.label_source is None or "labels" in keywords, "--labels needs --data")
    if statistics:
        keywords["statistics"] = reduce(Statistics.merge, map(Statistics.load, statistics))
    with progress_bar() as progress:
        report = quantize_with_report(graph, samples, progress=progress, **keywords)
    save(report.graph, output)
    say(report)
    before, after = model.stat().st_size, output.stat().st_size
    say(f"Wrote {output}: {after:,} bytes, {after / before:.0%} of {before:,}")
    if report.collapsed:
        click.get_current_context().exit(1)
