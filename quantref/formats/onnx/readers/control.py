"""Control flow. It leaves no trace in a plan: a branch is chosen, and a loop is unrolled."""

from collections.abc import Sequence

import numpy as np
from onnx import AttributeProto

from quantref.errors import require
from quantref.formats.onnx.builder import FIX_SHAPES, Builder
from quantref.formats.onnx.limits import MAX_STEPS
from quantref.formats.onnx.node import NotYetKnown, OnnxNode, reads
from quantref.graph import UNKNOWN, TensorType, Value, constant
from quantref.graph.dims import normalize_axis, with_dim
from quantref.ops.indexing import Gather
from quantref.ops.movement import Concatenate, ExpandDims


def _run(node: OnnxNode, name: str, *inputs: Value) -> list[Value]:
    return node.scope.read_branch(node.attribute(name, AttributeProto.GRAPH), inputs)


@reads("If")
def _if(node: OnnxNode) -> Sequence[Value]:
    node.ignore("then_branch", "else_branch")
    if node.known(0):
        return _run(node, "then_branch" if node.scalar(0) else "else_branch")
    taken, other = _run(node, "then_branch"), _run(node, "else_branch")
    require(len(taken) == len(other), "its branches give different numbers of outputs")
    raise NotYetKnown([0], *map(_either, taken, other))


def _either(first: Value, second: Value) -> TensorType:
    a, b = first.type, second.type
    require(
        a.rank == b.rank and a.dtype == b.dtype,
        f"its branches give {a} and {b}; if the condition is on shapes, {FIX_SHAPES}",
    )
    dims = (x if x == y else UNKNOWN for x, y in zip(a.shape, b.shape, strict=True))
    return TensorType(dims, a.dtype)


def stack(build: Builder, values: Sequence[Value], axis: int) -> Value:
    parts = (build.apply(ExpandDims((axis,)), build.reinterpret(each, None)) for each in values)
    return build.apply(Concatenate(axis), *parts)


def check_steps(count: int) -> None:
    require(count <= MAX_STEPS, f"it takes over {MAX_STEPS:,} steps, too many to unroll")


@reads("Loop")
def _loop(node: OnnxNode) -> Sequence[Value]:
    unknown_length = "only loops whose length is fixed in the file are supported"
    require(node.has(0) and node.known(0, 1), unknown_length)
    carried = [node.operand(index) for index in range(2, len(node.operands))]
    steps: list[list[Value]] = []
    going = node.scalar(1, True)
    while going and len(steps) < node.scalar(0):
        # A loop with a condition may end long before its count.
        check_steps(len(steps) + 1 if node.has(1) else node.scalar(0))
        results = _run(node, "body", constant(np.int64(len(steps))), constant(True), *carried)
        require(len(results) > len(carried), "its body gives too few outputs")
        condition = results.pop(0).data
        require(condition is not None or not node.has(1), unknown_length)
        going = not node.has(1) or np.all(condition)
        carried, step = results[: len(carried)], results[len(carried) :]
        steps.append(step)
    node.ignore("body")
    return [*carried, *(stack(node.build, values, 0) for values in zip(*steps, strict=True))]


@reads("Scan")
def _scan(node: OnnxNode) -> Sequence[Value]:
    require(node.opset >= 9, "opset 8 is not supported")
    count, operands = node.integer("num_scan_inputs"), node.inputs()
    require(0 < count <= len(operands), "num_scan_inputs is out of range")
    carried, scanned = operands[:-count], operands[-count:]
    axes, backward = _per_tensor(node, "scan_input", count)
    lengths = [
        value.type.shape[normalize_axis(axis, value.type.rank)]
        for value, axis in zip(scanned, axes, strict=True)
    ]
    fixed = {length for length in lengths if isinstance(length, int)}
    require(len(fixed) < 2 and 0 not in fixed, "its inputs need one positive length")
    # While the length is unknown, one step tells the types of the results.
    length, steps = max(fixed, default=1), []
    check_steps(length)
    for index in range(length):
        items = [
            node.build.apply(Gather(axis), value, constant(-1 - index if reverse else index))
            for value, axis, reverse in zip(scanned, axes, backward, strict=True)
        ]
        results = _run(node, "body", *carried, *items)
        require(len(results) >= len(carried), "its body gives too few outputs")
        carried, step = results[: len(carried)], results[len(carried) :]
        steps.append(step)
    axes, backward = _per_tensor(node, "scan_output", len(step))
    columns = zip(zip(*steps, strict=True), axes, backward, strict=True)
    stacked = [stack(node.build, part[:: -1 if back else 1], axis) for part, axis, back in columns]
    if fixed:
        return [*carried, *stacked]
    types = (
        TensorType(with_dim(value.type.shape, axis, lengths[0]), value.type.dtype)
        for value, axis in zip(stacked, axes, strict=True)
    )
    raise NotYetKnown([], *map(_either, operands, carried), *types, shape_of=len(carried))


def _per_tensor(node: OnnxNode, prefix: str, count: int) -> list[tuple[int, ...]]:
    """The axis and the direction of each scanned tensor."""
    lists = [node.integers(f"{prefix}_{name}", [0] * count) for name in ("axes", "directions")]
    require(all(len(each) == count for each in lists), f"{prefix} attributes need {count} values")
    return lists
