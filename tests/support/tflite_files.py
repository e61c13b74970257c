"""TFLite files of one operation, built from records so that no graph or writer has a say."""

from dataclasses import dataclass, field

import numpy as np

from quantref.formats.tflite.builtins import READERS
from quantref.formats.tflite.encode import encode
from quantref.formats.tflite.records import ABSENT, Model, Operation, Subgraph
from quantref.formats.tflite.tensors import write_tensor
from quantref.graph import Value, constant, variable


@dataclass
class Fed:
    """An operand that arrives at run time, or with `is_state` a variable tensor."""

    array: np.ndarray
    quant: object = None
    is_state: bool = False


@dataclass
class OneOperation:
    """Operands are Fed, constant values, arrays, int32 lists, or None. Outputs are dtypes or
    quantizations."""

    name: str
    operands: list
    options: dict = field(default_factory=dict)
    outputs: tuple = ("float32",)
    intermediates: tuple = ()
    custom_options: bytes = b""

    @property
    def feeds(self):
        return {
            f"x{index}": operand.array
            for index, operand in enumerate(self.operands)
            if isinstance(operand, Fed) and not operand.is_state
        }

    def records(self, shapes=None):
        graph = Subgraph("main", [], [], [], [])

        def add(value, name):
            graph.tensors.append(write_tensor(value, value.type.shape))
            graph.tensors[-1].name = name
            return len(graph.tensors) - 1

        def add_operand(position, operand):
            if operand is None:
                return ABSENT
            if not isinstance(operand, Fed):
                return add(_as_constant(operand), f"c{position}")
            array = operand.array
            index = add(variable("", array.shape, array.dtype, operand.quant), f"x{position}")
            graph.tensors[index].is_variable = operand.is_state
            if not operand.is_state:
                graph.inputs.append(index)
            return index

        inputs = [add_operand(*each) for each in enumerate(self.operands)]
        for position, kind in enumerate(self.outputs):
            shape = shapes[position] if shapes else ()
            graph.outputs.append(add(_empty(kind, shape), f"y{position}"))
        name, _, custom_name = self.name.partition(" ")
        table = READERS[self.name].table if self.name in READERS else ""
        operation = Operation(name, inputs, graph.outputs, table, self.options)
        operation.intermediates = [
            add(_empty(kind, [0]), f"i{position}")
            for position, kind in enumerate(self.intermediates)
        ]
        operation.custom_name, operation.custom_options = custom_name, self.custom_options
        operation.version = 2 if name == "BROADCAST_TO" else 1
        graph.operations.append(operation)
        return Model([graph])

    def file(self, shapes=None):
        """`shapes` are those that the file declares for the outputs."""
        return encode(self.records(shapes))


def _as_constant(operand):
    if isinstance(operand, Value):
        return operand
    return constant(operand if hasattr(operand, "dtype") else np.array(operand, np.int32))


def _empty(kind, shape):
    return variable("", shape, kind) if isinstance(kind, str) else variable("", shape, quant=kind)


def assert_same_tensors(actual, expected, tolerance=0.0):
    """Equal names, types and integers, and floats within `tolerance` of each tensor's range."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        found = actual[name]
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), name
        if tolerance and wanted.dtype.kind == "f" and wanted.size:
            span = np.ptp(wanted) or np.abs(wanted).max()
            np.testing.assert_allclose(found, wanted, 0, tolerance * span, err_msg=name)
        elif found.tobytes() != wanted.tobytes():
            np.testing.assert_array_equal(found, wanted, err_msg=name)
