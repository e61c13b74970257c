"""Loops over several tensors at once, as lengths and strides. The outermost axis comes first."""

from collections.abc import Iterable, Sequence

# A length, then a stride for each tensor.
Axis = tuple[int, ...]


def broadcast_strides(dims: Sequence[int], shape: Sequence[int]) -> list[int]:
    """In elements, for a contiguous tensor of `dims` that is read as if it had `shape`."""
    strides = [0] * len(shape)
    stride = 1
    for axis in range(-1, -len(dims) - 1, -1):
        if dims[axis] > 1:
            strides[axis] = stride
            stride *= dims[axis]
    return strides


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The same loop with as few axes as possible: none at all, for one element."""
    kept: list[Axis] = []
    for length, *strides in axes:
        if length == 1:
            continue
        if kept and kept[-1][1:] == tuple(length * stride for stride in strides):
            length *= kept.pop()[0]
        kept.append((length, *strides))
    return kept
