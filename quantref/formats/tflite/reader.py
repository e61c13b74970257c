"""From a TFLite file to a graph."""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from quantref.errors import QuantrefError, require
from quantref.formats.tflite.builtins import READERS
from quantref.formats.tflite.decode import decode, default_options
from quantref.formats.tflite.kept import USER_METADATA, USER_METADATA_VERSION, Origin
from quantref.formats.tflite.mapping import Call
from quantref.formats.tflite.records import ABSENT, Model, Operation, Subgraph, Tensor, dtype_of
from quantref.formats.tflite.tensors import read_value
from quantref.graph import Graph, State, Value, apply
from quantref.ops.movement import Identity

_signature_of: Callable[[Any], inspect.Signature] = cache(inspect.signature)


def read(data: bytes, folder: Path | None = None, signature: str | None = None) -> Graph:
    """The main subgraph; or a signature's, with inputs and outputs named as it names them.

    A TFLite file refers to no others, so `folder` is not used.
    """
    model = decode(data)
    index, aliases = _choose(model, signature)
    require(index < len(model.subgraphs), f"the file has no subgraph {index}")
    subgraph = model.subgraphs[index]
    _check_supported(subgraph)
    builder = _GraphBuilder(subgraph, aliases)
    graph = builder.build()

    metadata: dict[str, Any] = {}
    if USER_METADATA in model.metadata:
        metadata["user"] = _user_metadata(model.metadata.pop(USER_METADATA))
    model.subgraphs[index] = Subgraph(subgraph.name, [], [], [], [])
    ends = zip((*subgraph.inputs, *subgraph.outputs), (*graph.inputs, *graph.outputs), strict=True)
    names = {tensor: value.name for tensor, value in ends}
    input_dims = {names[tensor]: subgraph.tensors[tensor].shape for tensor in subgraph.inputs}
    graph.metadata.update(metadata, tflite=Origin(model, index, input_dims, names, signature))
    return graph


def _choose(model: Model, key: str | None) -> tuple[int, dict[int, str]]:
    if key is None:
        return 0, {}
    for signature in model.signatures:
        if signature.key == key:
            entries = (*signature.outputs.items(), *signature.inputs.items())
            return signature.subgraph, {index: name for name, index in entries}
    keys = ", ".join(repr(signature.key) for signature in model.signatures) or "none"
    raise QuantrefError(f"there is no signature {key!r}; the file has: {keys}")


def _user_metadata(content: bytes) -> dict[str, str]:
    try:
        stored = json.loads(content)
        version, entries = stored["version"], dict(stored["entries"])
    except (ValueError, TypeError, KeyError, RecursionError):
        raise QuantrefError(f"the metadata '{USER_METADATA}' is corrupt") from None
    require(version == USER_METADATA_VERSION, f"'{USER_METADATA}' needs a newer quantref")
    return {str(key): str(text) for key, text in entries.items()}


def _key(operation: Operation) -> str:
    return f"CUSTOM {operation.custom_name}" if operation.name == "CUSTOM" else operation.name


def _check_supported(subgraph: Subgraph) -> None:
    missing = Counter(key for key in map(_key, subgraph.operations) if key not in READERS)
    if not missing:
        return
    listed = ", ".join(key if n == 1 else f"{key} ({n} times)" for key, n in missing.items())
    if any(key.startswith("CUSTOM") for key in missing):
        remedy = "a custom operator runs only on its own runtime: use the model from before it "
        remedy += "was compiled, or export it with builtin operators"
    else:
        remedy = "export the model without them"
    raise QuantrefError(f"unsupported operators: {listed}; {remedy}")


class _GraphBuilder:
    def __init__(self, subgraph: Subgraph, aliases: dict[int, str]) -> None:
        self._subgraph = subgraph
        self._aliases = aliases
        self._values: dict[int, Value] = {}
        self._variables: dict[int, Value] = {}

    def build(self) -> Graph:
        subgraph = self._subgraph
        require(len(set(subgraph.inputs)) == len(subgraph.inputs), "an input is listed twice")
        require(subgraph.outputs, "the model has no outputs")
        inputs = [self._input(index) for index in subgraph.inputs]
        for operation in subgraph.operations:
            try:
                self._read(operation)
            except QuantrefError as error:
                raise QuantrefError(f"{self._label(operation)}: {error}") from None
        return Graph(
            inputs,
            [self._value(index) for index in subgraph.outputs],
            states=[State(value, self._values[index]) for index, value in self._variables.items()],
            name=subgraph.name or "main",
            format="tflite",
        )

    def _label(self, operation: Operation) -> str:
        tensors = self._subgraph.tensors
        names = [tensors[index].name for index in operation.outputs if 0 <= index < len(tensors)]
        return f"{_key(operation)} '{names[0]}'" if names else _key(operation)

    def _tensor(self, index: int) -> Tensor:
        tensors = self._subgraph.tensors
        require(0 <= index < len(tensors), f"there is no tensor {index}")
        tensor = tensors[index]
        if index in self._aliases or not tensor.name:
            return replace(tensor, name=self._aliases.get(index, f"tensor_{index}"))
        return tensor

    def _input(self, index: int) -> Value:
        tensor = self._tensor(index)
        signature = tensor.shape_signature or tensor.shape
        require(len(signature) == len(tensor.shape), f"input '{tensor.name}' has two ranks")
        # The format does not say that the free dimensions of different inputs are equal.
        prefix = f"input{len(self._values)}_" if len(self._subgraph.inputs) > 1 else ""
        shape = [
            dim if free != -1 else prefix + (f"axis{axis}" if axis else "batch")
            for axis, (dim, free) in enumerate(zip(tensor.shape, signature, strict=True))
        ]
        self._values[index] = read_value(tensor, shape)
        return self._values[index]

    def _value(self, index: int) -> Value:
        if index not in self._values:
            tensor = self._tensor(index)
            if tensor.is_variable:
                value = read_value(tensor, tensor.shape)
                quant = value.type.quant
                require(not quant or quant.axis is None, f"state '{value.name}' has several scales")
                self._values[index] = self._variables[index] = value
            else:
                require(
                    tensor.data is not None or 0 in tensor.shape or tensor.unsupported,
                    f"tensor '{tensor.name}' is read before anything writes it",
                )
                self._values[index] = read_value(tensor)
        return self._values[index]

    def _read(self, operation: Operation) -> None:
        reader = READERS[_key(operation)]
        inputs = [
            None if index == ABSENT and position in reader.optional else self._value(index)
            for position, index in enumerate(operation.inputs)
        ]
        options = operation.options
        if reader.table and operation.options_table != reader.table:
            options = default_options(reader.table)
        require(operation.outputs, "it has no outputs")
        call = Call(
            operation,
            options,
            [self._tensor(index) for index in operation.outputs],
            [self._tensor(index) for index in operation.intermediates],
        )
        try:
            _signature_of(reader.read).bind(call, *inputs)
        except TypeError:
            raise QuantrefError(f"it cannot take {len(inputs)} inputs") from None
        results = reader.read(call, *inputs)
        self._define(operation.outputs, [results] if isinstance(results, Value) else results)
        for position, update in call.updates.items():
            index = operation.inputs[position]
            require(index in self._variables, f"input {position} must be a variable tensor")
            self._values[index] = update

    def _define(self, indices: list[int], results: Sequence[Value]) -> None:
        require(len(results) == len(indices), f"it has {len(results)} outputs, not {len(indices)}")
        for index, result in zip(indices, results, strict=True):
            tensor = self._tensor(index)
            require(index not in self._values, f"tensor '{tensor.name}' is written twice")
            dtype = dtype_of(tensor.type)
            require(result.type.dtype == dtype, f"it yields {result.type.dtype}, not {dtype}")
            if result.name or result.producer is None:
                result = apply(Identity(), result)
            result.name = tensor.name
            self._values[index] = result
