"""Golden vectors: every layer's tensors, and the very numbers that it computes with."""

from __future__ import annotations

import dataclasses
import inspect
import json
import math
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from quantref.analysis.progress import Progress, reporting
from quantref.analysis.segments import resting_state, visible_tensors
from quantref.errors import QuantrefError, require
from quantref.formats.arrays import portable
from quantref.formats.files import PathLike, atomic_folder, reading
from quantref.formats.samples import SampleSource, feeds_for
from quantref.formats.vectors import VECTOR_FORMATS, c_literal, identifier
from quantref.graph import Graph, Node, Value
from quantref.ops.formulas.product import FloatOutput, OutputStage
from quantref.ops.pooling import Pool2D
from quantref.ops.products import Conv2D
from quantref.ops.step import Step
from quantref.ops.window import Window
from quantref.runtime import Interpreter

MANIFEST = "manifest.json"
_FORMAT = "quantref-golden-vectors"
_VERSION = 1


def dump(
    model: Graph | Interpreter,
    samples: SampleSource,
    folder: PathLike,
    *,
    format: str = "npy",
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Write golden vectors for the first sample, as "npy", "c" or "hex". Returns the manifest."""
    require(format in VECTOR_FORMATS, f"format must be one of: {', '.join(VECTOR_FORMATS)}")
    _require_replaceable(Path(folder))
    interpreter = model if isinstance(model, Interpreter) else Interpreter(model, "numpy")
    graph, arithmetic = interpreter.graph, interpreter.arithmetic
    feeds = next(feeds_for(graph, samples), None)
    if feeds is None:
        raise QuantrefError("there are no samples")
    steps = _with_every_layer(interpreter).steps(feeds)
    with atomic_folder(folder) as partial:
        writer = _Writer(partial, format, feeds | resting_state(graph))
        layers = [
            writer.layer(f"layer{index}", step)
            for index, step in enumerate(reporting(steps, "writing", len(steps), progress))
        ]
        if format == "c":
            writer.index_header()
        manifest = {
            "format": _FORMAT,
            "version": _VERSION,
            "arithmetic": {"name": arithmetic.name, "version": arithmetic.version},
            "inputs": [value.name for value in graph.inputs],
            "outputs": [value.name for value in graph.outputs],
            "layers": layers,
            "definitions": writer.definitions,
            "files": writer.files,
        }
        (partial / MANIFEST).write_text(json.dumps(manifest, indent=1, allow_nan=False))
    return manifest


def _with_every_layer(interpreter: Interpreter) -> Interpreter:
    """Outputs are never fused away. ONNX's layers are only known once its pairs are folded."""
    graph = interpreter.graph
    if graph.format == "onnx":
        return interpreter
    return Interpreter(graph.with_outputs(visible_tensors(graph)), "numpy", interpreter.arithmetic)


def _require_replaceable(folder: Path) -> None:
    """Only an empty folder, or one that holds nothing but an earlier dump, may be replaced."""
    if not folder.exists():
        return
    with reading(folder, "an earlier dump"):
        present = {path.name for path in folder.iterdir()}
        manifest = json.loads((folder / MANIFEST).read_bytes()) if MANIFEST in present else {}
        ours = {MANIFEST, *manifest["files"]} if manifest.get("format") == _FORMAT else set()
    require(present <= ours, f"{folder} holds other files than a dump's: choose a new folder")


def _window(node: Node) -> Window | None:
    if isinstance(node.op, Conv2D):
        return node.op.window(node.inputs[1].type.shape)
    return node.op.window if isinstance(node.op, Pool2D) else None


class _Writer:
    """Runs the steps' definitions in order, and writes each array once."""

    def __init__(self, folder: Path, file_format: str, arrays: dict[str, np.ndarray]) -> None:
        self._folder = folder
        self._format = VECTOR_FORMATS[file_format]
        self._arrays = arrays
        self._tensors: dict[str, dict[str, Any]] = {}
        self._macros: list[str] = []
        self.files: list[str] = []
        self.definitions: dict[str, str] = {}

    def layer(self, name: str, step: Step) -> dict[str, Any]:
        node = step.node
        operands = [self._read(value) for value in node.inputs]
        for value, result in zip(node.outputs, step.evaluate(*operands), strict=True):
            self._arrays[value.name] = result
        layer = {
            "id": name,
            "name": node.name or node.output.name,
            "operator": node.op.name,
            "attributes": self._fields(f"{name}_op", node.op),
            "inputs": [self._tensor(value) for value in node.inputs],
            "outputs": [self._tensor(value) for value in node.outputs],
            "verified": step.verified,
            "rounding": step.rule.rounding,
            "numbers": self._plain(name, step.numbers),
        }
        if (window := _window(node)) is not None:
            layer["pads"] = self._plain(f"{name}_pads", window.pads(*operands[0].shape[1:3]))
        for role, values in (("INPUT", node.inputs), ("OUTPUT", node.outputs)):
            self._macros += [
                f"#define {name.upper()}_{role}_{index} {identifier(value.name)}"
                for index, value in enumerate(values)
            ]
        stage = step.numbers.stage if isinstance(step.numbers, FloatOutput) else step.numbers
        if isinstance(stage, OutputStage):
            sums = stage.accumulators(node, *operands)
            narrow = sums.astype(np.int32 if stage.accumulator_bits <= 32 else np.int64)
            layer["accumulators"] = self._array(f"{name}_accumulators", narrow)
        return layer

    def index_header(self) -> None:
        includes = [f'#include "{file}"' for file in self.files]
        lines = ["#pragma once", "#include <math.h>", *includes, *self._macros, ""]
        self._write("golden.h", "\n".join(lines).encode())

    def _read(self, value: Value) -> np.ndarray:
        return self._arrays[value.name] if value.data is None else value.data

    def _tensor(self, value: Value) -> dict[str, Any]:
        if value.name not in self._tensors:
            name = identifier(value.name)
            entry = {"name": value.name, "constant": value.data is not None}
            entry |= self._array(name, self._read(value))
            if (quant := value.type.quant) is not None:
                scale, zero_point = quant.scale.tolist(), quant.zero_point.tolist()
                entry |= {"scale": scale, "zero_point": zero_point, "axis": quant.axis}
                if quant.axis is None:
                    self._plain(f"{name}_scale", scale)
                    self._plain(f"{name}_zero_point", zero_point)
            self._tensors[value.name] = entry
        return self._tensors[value.name]

    def _array(self, name: str, array: np.ndarray) -> dict[str, Any]:
        array = np.asarray(portable(array), order="C")
        file = name + self._format.suffix
        self._write(file, self._format.encode(name, array))
        return {"file": file, "dtype": array.dtype.name, "shape": list(array.shape)}

    def _write(self, name: str, data: bytes) -> None:
        with (self._folder / name).open("xb") as file:
            file.write(data)
        self.files.append(name)

    def _fields(self, name: str, record: Any) -> dict[str, Any]:
        return {
            field.name: self._plain(f"{name}_{field.name}", getattr(record, field.name))
            for field in dataclasses.fields(record)
        }

    def _plain(self, name: str, item: Any) -> Any:
        """`item` for the manifest. Arrays become files, and numbers become C macros too."""
        if isinstance(item, np.ndarray):
            return self._array(name, item)
        if dataclasses.is_dataclass(item):
            kind = type(item).__name__
            self.definitions[kind] = inspect.getdoc(item) or ""
            return {"kind": kind, **self._fields(name, item)}
        if isinstance(item, tuple | list):
            return [self._plain(f"{name}_{index}", part) for index, part in enumerate(item)]
        item = item.item() if isinstance(item, np.generic) else item
        if isinstance(item, int | float) and not isinstance(item, Enum):
            self._macros.append(f"#define {name.upper()} ({c_literal(item)})")
            return item if math.isfinite(item) else str(item)
        return None if item is None else str(item)
