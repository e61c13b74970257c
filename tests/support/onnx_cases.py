"""onnx's own node tests, with the tolerances of its test runner."""

import warnings
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases


@dataclass(frozen=True)
class Case:
    name: str
    model: ModelProto
    feeds: dict
    expected: list
    rtol: float
    atol: float

    def mismatch(self, results):
        """How these outputs differ from the expected ones, or None."""
        for actual, expected in zip(results, self.expected, strict=True):
            if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
                return f"{actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
            if expected.dtype.kind in "iub":
                is_right = actual == expected
            else:
                rtol = max(self.rtol, 2**-6) if expected.dtype.name == "bfloat16" else self.rtol
                wide = actual.astype(np.float64), expected.astype(np.float64)
                is_right = np.isclose(*wide, rtol, self.atol, equal_nan=True)
            if not is_right.all():
                return f"{actual[~is_right][:4]}, not {expected[~is_right][:4]}"
        return None

    def with_stored_operands(self):
        """Every input but the first is an initializer, as in real models."""
        model, (first, *others) = self._copy(), self.feeds
        del model.graph.input[1:]
        model.graph.initializer.extend(numpy_helper.from_array(self.feeds[n], n) for n in others)
        return replace(self, model=model, feeds={first: self.feeds[first]})

    def with_symbolic_shape(self):
        """The first input's dimensions, other than those of 1, are known only at run time."""
        model = self._copy()
        for axis, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
            if dim.dim_value != 1:
                dim.dim_param = f"n{axis}"
        return replace(self, model=model)

    def _copy(self):
        return ModelProto.FromString(self.model.SerializeToString())


def _array(value):
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


@cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases()
    cases = []
    for case in collected:
        [(inputs, outputs)] = case.data_sets
        names = (info.name for info in case.model.graph.input)
        feeds = dict(zip(names, map(_array, inputs), strict=True))
        expected = list(map(_array, outputs))
        cases.append(Case(case.name, case.model, feeds, expected, case.rtol, case.atol))
    return cases
