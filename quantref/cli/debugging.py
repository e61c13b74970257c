"""The commands that find the layer that went wrong: compare and dump."""

from dataclasses import replace
from pathlib import Path

import click

from quantref.analysis import comparison, golden
from quantref.analysis.comparison import ErrorReport, MismatchReport
from quantref.analysis.text import counted
from quantref.cli import options
from quantref.cli.console import describe_run, progress_bar, say
from quantref.cli.options import Data, Engine, Loader
from quantref.errors import require
from quantref.formats.files import write_text
from quantref.formats.models import FORMATS
from quantref.formats.samples import feeds_for
from quantref.formats.vectors import VECTOR_FORMATS
from quantref.runtime import Interpreter


@click.command()
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH, required=False)
@options.labelled_data_options
@options.engine_options
@click.option("--arithmetic-b", type=options.ARITHMETIC, help="B's, if it is not A's.")
@click.option("--backend-b", type=options.BACKEND, help="B's, if it is not A's.")
@click.option(
    "--layer-samples",
    type=options.COUNT,
    default=16,
    show_default=True,
    metavar="N",
    help="How many samples each layer's error is measured on.",
)
@click.option("--top", type=click.IntRange(min=0), default=10, metavar="N", help="Layers to print.")
@click.option("--json", "json_path", type=options.PATH, help="Write the report as JSON.")
@click.option("--html", "html_path", type=options.PATH, help="Write it as one page, with plots.")
@click.option("--min-snr", type=float, metavar="DB", help="Fail if an output's ratio is lower.")
@click.option(
    "--min-agreement",
    type=options.percentage,
    metavar="PERCENT",
    help="Fail if top-1 agreement is lower.",
)
@click.option(
    "--max-steps", type=float, metavar="N", help="Fail if one model's values differ more."
)
@options.loading_options
def compare(
    a: Path,
    b: Path | None,
    data: Data,
    engine: Engine,
    arithmetic_b: str | None,
    backend_b: str | None,
    layer_samples: int,
    top: int,
    json_path: Path | None,
    html_path: Path | None,
    min_snr: float | None,
    min_agreement: float | None,
    max_steps: float | None,
    loader: Loader,
) -> None:
    """Find the layer where B departs from A, and why.

    B is the quantized twin of a float model A, or tensors that a device wrote while it ran A (.npz,
    or a folder). Leave B out to run A with another arithmetic or backend.
    """
    reports = [json_path, html_path]
    options.check_outputs(reports, [a, b, *data.sources])
    require(b or arithmetic_b or backend_b, "give B, --arithmetic-b or --backend-b")
    other: Interpreter | Path
    if b is not None and (b.is_dir() or b.suffix.lower()[1:] not in FORMATS):
        require(not (arithmetic_b or backend_b), "a device's tensors have no arithmetic or backend")
        first, other = engine.open(loader.load(a, *reports)), b
    else:
        graphs = (loader.load(a, *reports),) * 2 if b is None else loader.load_pair(a, b, *reports)
        first, other = map(Engine.open, _engines(engine, arithmetic_b, backend_b), graphs)
    graph = first.graph
    is_twin = isinstance(other, Interpreter) and not comparison.is_same_model(graph, other.graph)
    if is_twin:
        require(max_steps is None, "--max-steps is for one model in two places: use --min-snr")
    else:
        require(min_snr is min_agreement is None, "for one model in two places, use --max-steps")
    samples, labels = (None, None) if other is b and data.path is None else data.load(graph)
    for model in [other] if is_twin else [first, other]:
        if isinstance(model, Interpreter):
            describe_run(model, next(feeds_for(model.graph, samples or ()), None))
    with progress_bar() as progress:
        report = comparison.compare(
            first,
            other,
            samples,
            labels=labels,
            scores=data.scores,
            layer_samples=layer_samples,
            progress=progress,
        )
    say(report.table(top))
    if json_path is not None:
        write_text(json_path, report.to_json())
    if html_path is not None:
        write_text(html_path, report.to_html())
    if failures := _failures(report, min_snr, min_agreement, max_steps):
        say(f"Failed: {'; '.join(failures)}", aside=True)
        click.get_current_context().exit(1)


def _engines(first: Engine, arithmetic: str | None, backend: str | None) -> list[Engine]:
    """A's engine and B's. A device belongs to whichever of them runs on OpenCL."""
    second = replace(first, arithmetic=arithmetic or first.arithmetic)
    engines = [first, replace(second, backend=backend or first.backend)]
    if all(each.backend != "opencl" for each in engines):
        return engines
    return [each if each.backend == "opencl" else replace(each, device=None) for each in engines]


def _failures(
    report: ErrorReport | MismatchReport,
    min_snr: float | None,
    min_agreement: float | None,
    max_steps: float | None,
) -> list[str]:
    if isinstance(report, MismatchReport):
        passes = max_steps is None or report.largest <= max_steps
        return [] if passes else [f"values differ by {report.largest:g}, more than {max_steps:g}"]
    agreements = [output.agreement for output in report.outputs if output.agreement is not None]
    require(agreements or min_agreement is None, "--min-agreement needs an output of class scores")
    snr = min(output.snr for output in report.outputs)
    failures = []
    if min_snr is not None and not snr >= min_snr:
        failures.append(f"signal-to-noise is {snr:.1f} dB, below {min_snr:g}")
    if min_agreement is not None and not min(agreements) >= min_agreement:
        failures.append(f"agreement is {min(agreements):.2%}, below {min_agreement:.2%}")
    return failures


@click.command()
@options.model_argument
@options.data_options
@click.option("-o", "--output", type=options.PATH, required=True, help="The folder to write.")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(list(VECTOR_FORMATS)),
    default="npy",
    help="NumPy files (the default), C headers, or text for $readmemh.",
)
@click.option("--sample", type=click.IntRange(min=0), default=0, metavar="I", help="By default 0.")
@options.arithmetic_option
@options.loading_options
def dump(
    model: Path,
    data: Data,
    output: Path,
    file_format: str,
    sample: int,
    arithmetic: str | None,
    loader: Loader,
) -> None:
    """Write golden vectors for one sample.

    They hold each layer's tensors, accumulators, multipliers, shifts, limits and tables.
    """
    options.check_outputs([output], [model, *data.sources])
    graph = loader.load(model, output)
    samples, _ = data.load(graph)
    require(sample < len(samples), f"there is no sample {sample}: there are {len(samples)}")
    chosen = samples.take([sample])
    interpreter = Interpreter(graph, "numpy", arithmetic)
    describe_run(interpreter, next(feeds_for(graph, chosen)))
    with progress_bar() as progress:
        manifest = golden.dump(interpreter, chosen, output, format=file_format, progress=progress)
    layers, files = (
        counted(len(manifest["layers"]), "layer"),
        counted(len(manifest["files"]), "file"),
    )
    say(f"Wrote {output / golden.MANIFEST}: {layers} in {files}")
