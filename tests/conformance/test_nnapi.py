"""Android's NNAPI operator examples, within upstream's tolerances. Plain integers are exact."""

import numpy as np
import pytest

from tests.support import nnapi
from tests.support.backends import BACKENDS, evaluate
from tests.support.shared import shared_path

FILES = [*sorted(name.lower() for name in nnapi.OPERATORS), "multi_op"]
RUNS = [*((backend, "litert") for backend in BACKENDS), ("numpy", "nnapi")]


def tolerances(example, expected):
    """(atol, rtol)."""
    if expected.dtype.kind != "f":
        return int(expected.quant is not None), 0
    has_halves = any(operand["type"] == "TENSOR_FLOAT16" for operand in example["operands"])
    return (5 * 2**-10, 5 * 2**-10) if has_halves else (1e-5, 5 * 2**-23)


def check(example, backend, arithmetic):
    feeds, outputs = nnapi.build(example)
    results = evaluate([each.value for each in outputs], feeds, backend, arithmetic=arithmetic)
    for actual, expected in zip(results, outputs, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        atol, rtol = tolerances(example, expected)
        np.testing.assert_allclose(actual.astype(float), expected.array.astype(float), rtol, atol)


@pytest.mark.parametrize(("backend", "arithmetic"), RUNS)
@pytest.mark.parametrize("name", FILES)
def test_examples(name, backend, arithmetic):
    failures = []
    for example in nnapi.read_examples(shared_path(f"conformance/nnapi/{name}.jsonl.gz")):
        try:
            check(example, backend, arithmetic)
        except Exception as error:
            error.add_note(f"in {example['name']}")
            failures.append(error)
    if failures:
        raise ExceptionGroup(f"{len(failures)} examples fail", failures[:3])


def test_every_example_is_run():
    paths = list(shared_path("conformance/nnapi").glob("*.jsonl.gz"))
    assert {path.name.removesuffix(".jsonl.gz") for path in paths} == set(FILES)
    assert sum(len(nnapi.read_examples(path)) for path in paths) == 2373
