"""Running a model in the real TFLite runtimes.

A model is a graph, a path or a file's bytes. Inputs are a dict by name, or a lone array.
Each result is a dict by tensor name, in the model's output order.
"""

from pathlib import Path

import numpy as np

from quantref.formats.tflite import write
from quantref.formats.tflite.decode import decode
from quantref.graph import Graph


def model_bytes(model):
    if isinstance(model, Graph):
        return write(model)
    return model if isinstance(model, bytes) else Path(model).read_bytes()


def _in_order(inputs, names):
    return [inputs[name] for name in names] if isinstance(inputs, dict) else [inputs]


class LiteRT:
    """`kernels` is "reference", "optimized" (no delegate) or "xnnpack" (a stock session)."""

    def __init__(self, model, kernels="reference", threads=1, keep_tensors=False):
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        resolver = {
            "reference": OpResolverType.BUILTIN_REF,
            "optimized": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            "xnnpack": OpResolverType.AUTO,
        }[kernels]
        self.interpreter = Interpreter(
            model_content=model_bytes(model),
            num_threads=threads,
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=keep_tensors,
        )
        self.interpreter.allocate_tensors()
        self._inputs = self.interpreter.get_input_details()
        self._outputs = self.interpreter.get_output_details()

    def run(self, inputs):
        arrays = _in_order(inputs, [detail["name"] for detail in self._inputs])
        pairs = list(zip(self._inputs, arrays, strict=True))
        if any(tuple(detail["shape"]) != array.shape for detail, array in pairs):
            for detail, array in pairs:
                self.interpreter.resize_tensor_input(detail["index"], array.shape, strict=True)
                detail["shape"] = array.shape
            self.interpreter.allocate_tensors()
        for detail, array in pairs:
            self.interpreter.set_tensor(detail["index"], array)
        self.interpreter.invoke()
        return {each["name"]: self.interpreter.get_tensor(each["index"]) for each in self._outputs}

    def trace(self, inputs):
        """The inputs and the outputs of every operator. It needs `keep_tensors`."""
        self.run(inputs)
        indices = [detail["index"] for detail in self._inputs]
        indices += [index for op in self._operators() for index in op["outputs"]]
        names = {each["index"]: each["name"] for each in self.interpreter.get_tensor_details()}
        return {names[index]: self.interpreter.get_tensor(index) for index in indices}

    def reset(self):
        self.interpreter.reset_all_variables()

    def _operators(self):
        return self.interpreter._get_ops_details()


class Micro:
    """TFLite Micro. It raises RuntimeError for a model that it refuses."""

    def __init__(self, model, arena_bytes=32 << 20):
        from tflite_micro.python.tflite_micro.runtime import Interpreter

        data = model_bytes(model)
        subgraph = decode(data).subgraphs[0]
        self._inputs = [subgraph.tensors[index].name for index in subgraph.inputs]
        self._outputs = [subgraph.tensors[index].name for index in subgraph.outputs]
        self.interpreter = Interpreter.from_bytes(data, arena_size=arena_bytes)

    def run(self, inputs):
        for index, array in enumerate(_in_order(inputs, self._inputs)):
            self.interpreter.set_input(array, index)
        self.interpreter.invoke()
        return {
            name: np.array(self.interpreter.get_output(index))
            for index, name in enumerate(self._outputs)
        }

    def reset(self):
        self.interpreter.reset()


def open_runtime(preset, model):
    """The real runtime that an arithmetic preset reproduces."""
    if preset == "tflite-micro":
        return Micro(model)
    return LiteRT(model, {"litert": "reference", "xnnpack": "xnnpack"}[preset])


def run_litert(model, inputs):
    return LiteRT(model).run(inputs)


def trace_litert(model, inputs):
    return LiteRT(model, keep_tensors=True).trace(inputs)


def run_micro(model, inputs):
    return Micro(model).run(inputs)


def random_inputs(graph, seed=0, size=1):
    """Codes over their whole range, and normal floats. Symbolic dimensions get `size`."""
    random = np.random.default_rng(seed)

    def draw(kind):
        shape = [dim if isinstance(dim, int) else size for dim in kind.shape]
        if kind.dtype.kind not in "iu":
            normal = random.standard_normal(shape)
            return np.asarray(normal > 0 if kind.dtype == bool else normal, kind.dtype)
        limits = np.iinfo(kind.dtype)
        return np.asarray(random.integers(limits.min, limits.max, shape, kind.dtype, endpoint=True))

    return {value.name: draw(value.type) for value in graph.inputs}
