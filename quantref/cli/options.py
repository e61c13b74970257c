"""Options that several commands share. Each group reaches its command as one object."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from quantref.analysis.accuracy import class_count, scored_output
from quantref.arithmetic import PRESETS
from quantref.errors import QuantrefError, require
from quantref.formats.models import format_of, load
from quantref.formats.samples import (
    PREPROCESSINGS,
    Preprocessing,
    Samples,
    load_labels,
    load_samples,
    spread_indices,
)
from quantref.graph import Graph
from quantref.runtime import Interpreter

Command = Callable[..., Any]

PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)
BACKEND = click.Choice(["cpu", "numpy", "opencl"])
ARITHMETIC = click.Choice(list(PRESETS))

model_argument = click.argument("model", type=PATH)


def numbers(text: str) -> float | tuple[float, ...]:
    """One number, or several with commas between them."""
    values = tuple(float(part) for part in text.split(","))
    return values[0] if len(values) == 1 else values


def size(text: str) -> int | tuple[int, ...]:
    """A length, or lengths like 224x160."""
    lengths = tuple(int(part) for part in re.split("[xX,]", text))
    return lengths[0] if len(lengths) == 1 else lengths


def percentage(text: str) -> float:
    """`1%` or `1` as 0.01."""
    return float(text.removesuffix("%")) / 100


def assignment(text: str) -> tuple[str, str]:
    """NAME=VALUE. The name may hold an equals sign too."""
    name, _, value = text.rpartition("=")
    if not name:
        raise ValueError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _group(kind: type, keyword: str, *options: Command) -> Command:
    """A decorator that adds options, and passes them on as the fields of one `kind`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**given: Any) -> Any:
            names = [field.name for field in fields(kind) if field.name in given]
            group = kind(**{name: given.pop(name) for name in names})
            return command(**given, **{keyword: group})

        return functools.reduce(lambda inner, option: option(inner), reversed(options), gather)

    return decorate


@dataclass(frozen=True)
class Loader:
    """What a model's file leaves to its reader."""

    signature: str | None
    shapes: Sequence[tuple[str, tuple[int | str, ...]]]

    def load(self, path: Path, *outputs: Path | None) -> Graph:
        """None of the command's `outputs` may be a file that holds the model's weights."""
        graph = load(path, self.signature, dict(self.shapes) or None)
        check_outputs(outputs, graph.metadata.get("data_files", ()))
        return graph

    def load_pair(self, first: Path, second: Path, *outputs: Path | None) -> tuple[Graph, Graph]:
        """Of two formats, each takes the option that is meant for it."""
        if format_of(first) == format_of(second):
            return self.load(first, *outputs), self.load(second, *outputs)
        loaders = {"onnx": replace(self, signature=None), "tflite": replace(self, shapes=())}
        a, b = (loaders[format_of(path)].load(path, *outputs) for path in (first, second))
        return a, b


def _input_shape(text: str) -> tuple[str, tuple[int | str, ...]]:
    name, lengths = assignment(text)
    return name, tuple(int(each) if each.isdecimal() else each for each in lengths.split(","))


loading_options = _group(
    Loader,
    "loader",
    click.option("--signature", help="The TFLite signature to load."),
    click.option(
        "--shape",
        "shapes",
        type=_input_shape,
        multiple=True,
        metavar="NAME=N,C,H,W",
        help="An ONNX input's shape, if the file leaves it open.",
    ),
)


@dataclass(frozen=True)
class Engine:
    """Where and how a model runs."""

    backend: str
    threads: int | None
    device: int | str | None
    arithmetic: str | None = None

    def open(self, graph: Graph) -> Interpreter:
        return Interpreter(graph, self.backend, self.arithmetic, self.threads, self.device)

    def keywords(self) -> dict[str, Any]:
        return {"backend": self.backend, "threads": self.threads, "device": self.device}


def _device(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


_BACKEND_OPTIONS = (
    click.option("--backend", type=BACKEND, default="cpu", help="By default cpu."),
    click.option("--threads", type=COUNT, metavar="N", help="By default, all available cores."),
    click.option("--device", type=_device, metavar="D", help="An OpenCL device's number or name."),
)
arithmetic_option = click.option(
    "--arithmetic", type=ARITHMETIC, help="By default, the exact mode of the format's runtime."
)
backend_options = _group(Engine, "engine", *_BACKEND_OPTIONS)
engine_options = _group(Engine, "engine", arithmetic_option, *_BACKEND_OPTIONS)


@dataclass(frozen=True)
class Data:
    """Where the samples and their labels are, and how to read them."""

    path: Path | None
    limit: int | None
    preprocess: str | None
    resize: Any
    crop: Any
    mean: Any
    std: Any
    divide: float | None
    interpolation: str | None
    color: str | None
    label_source: str | None = None
    label_offset: int = 0
    scores: str | None = None

    @property
    def sources(self) -> list[Path | None]:
        return [self.path, None if self.label_source is None else Path(self.label_source)]

    def load(self, graph: Graph) -> tuple[Samples, np.ndarray | None]:
        """The samples, and their labels if there are any."""
        if self.path is None:
            raise QuantrefError("give the samples with --data")
        samples = load_samples(self.path, graph, self._preprocessing())
        require(len(samples), f"{self.path} holds no samples")
        labels = None
        if self.label_source is not None:
            classes = class_count(scored_output(graph, self.scores))
            classes = classes and classes - self.label_offset
            labels = load_labels(self.label_source, samples.files, classes) + self.label_offset
            # A sample may be a batch, so more labels can be right.
            require(len(labels) >= len(samples), f"{len(labels)} labels for {len(samples)} samples")
        if self.limit is None or self.limit >= len(samples):
            return samples, labels
        chosen = spread_indices(len(samples), self.limit)
        if labels is not None:
            require(len(labels) == len(samples), f"{len(labels)} labels for {len(samples)} samples")
            labels = labels[chosen]
        return samples.take(chosen), labels

    def _preprocessing(self) -> Preprocessing | None:
        names = ("resize", "crop", "mean", "std", "divide", "interpolation", "color")
        changes = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        if self.preprocess is None:
            if not changes:
                return None
            require(
                {"mean", "std"} <= changes.keys(),
                "state the images' values: give --preprocess, or both --mean and --std",
            )
        return replace(PREPROCESSINGS[self.preprocess or "unit"], **changes)


_SAMPLE_OPTIONS = (
    click.option("--data", "path", type=PATH, help="Samples: .npy, .npz, an image, or a folder."),
    click.option("--limit", type=COUNT, metavar="N", help="Use N samples from all over the set."),
    click.option("--preprocess", type=click.Choice(list(PREPROCESSINGS)), help="For images."),
    click.option("--resize", type=size, help="The shorter side, or HxW to stretch."),
    click.option("--crop", type=size, help="The centre crop. By default, the model's input."),
    click.option("--mean", type=numbers, help="Subtracted after dividing: M or R,G,B."),
    click.option("--std", type=numbers, help="Divided by last: S or R,G,B."),
    click.option("--divide", type=float, help="Pixels are first divided by this, by default 255."),
    click.option("--interpolation", metavar="NAME", help="bilinear, bicubic, nearest or lanczos."),
    click.option("--color", metavar="NAME", help="rgb, bgr or grey."),
)
data_options = _group(Data, "data", *_SAMPLE_OPTIONS)
labelled_data_options = _group(
    Data,
    "data",
    *_SAMPLE_OPTIONS,
    click.option(
        "--labels",
        "label_source",
        metavar="PATH",
        help="Class indices: .npy, .npz, CSV, the folder of class folders, or 'filenames'.",
    ),
    click.option(
        "--label-offset",
        type=click.IntRange(min=0),
        default=0,
        metavar="N",
        help="Added to each label.",
    ),
    click.option("--scores", metavar="NAME", help="The output with class scores, of several."),
)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy an input."""
    read = [path for path in inputs if path is not None and path.exists()]
    written = [path for path in outputs if path is not None]
    distinct = {os.path.realpath(path) for path in written}
    require(len(distinct) == len(written), "two outputs have the same path")
    for path in written:
        require(path.parent.is_dir(), f"cannot write {path}: there is no folder {path.parent}")
        for source in read:
            is_same = path.exists() and path.samefile(source)
            require(not is_same, f"the output {path} is also an input: choose another path")
            is_inside = source.is_dir() and path.resolve().is_relative_to(source.resolve())
            require(not is_inside, f"the output {path} is inside the input folder {source}")
