"""Operators that move data, restated as strided copies.

NumPy works out the strides: each operator is applied to a blank array with a byte for each
element, whose memory is never touched.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import singledispatch

import numpy as np

from quantref.graph import Node, Operator, Value, constant
from quantref.ops.blocks import DepthToSpace, SpaceToDepth
from quantref.ops.indexing import Slice
from quantref.ops.movement import BroadcastTo, Concatenate, Split, Tile, Transpose
from quantref.ops.padding import Pad
from quantref.runtime.lowering.strides import Axis, broadcast_strides, merged

View = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Region:
    """Offsets and strides are in elements. An axis is (length, source stride, target stride)."""

    source: Value
    target: Value
    source_offset: int
    target_offset: int
    axes: list[Axis]


def regions_of(node: Node) -> list[Region] | None:
    """Copies that together write each output element once; None if the node is no such thing."""
    return [region for region in _regions(node.op, node) if region is not None] or None


def region(
    source: Value, target: Value, read: View = np.asarray, write: View = np.asarray
) -> Region | None:
    """The copy `write(target)[...] = read(source)`, or None if that is empty."""
    source_offset, read_view = _locate(source, read)
    target_offset, written = _locate(target, write)
    if written.size == 0:
        return None
    strides = np.broadcast_to(read_view, written.shape).strides
    axes = sorted(zip(written.shape, strides, written.strides, strict=True), key=lambda a: -a[2])
    return Region(source, target, source_offset, target_offset, merged(axes))


def _locate(value: Value, view: View) -> tuple[int, np.ndarray]:
    blank = np.empty(value.type.dims or (1,), np.uint8)
    part = view(blank)
    return part.ctypes.data - blank.ctypes.data, part


def _at(*index: slice) -> View:
    return lambda array: array[index]


def _along(axis: int, start: int, length: int) -> View:
    return _at(*[slice(None)] * axis, slice(start, start + length))


@singledispatch
def _regions(op: Operator, node: Node) -> Iterator[Region | None]:
    return iter(())


@_regions.register
def _strided(op: Transpose | Slice, node: Node) -> Iterator[Region | None]:
    x = node.inputs[0]
    yield region(x, node.output, op.compute if x.type.rank else np.asarray)


@_regions.register
def _broadcast(op: BroadcastTo, node: Node) -> Iterator[Region | None]:
    yield region(node.inputs[0], node.output)


@_regions.register
def _tile(op: Tile, node: Node) -> Iterator[Region | None]:
    x = node.inputs[0]
    pairs = [n for pair in zip(op.repeats, x.type.dims, strict=True) for n in pair]
    spread = [n for dim in x.type.dims for n in (1, dim)]
    axes = zip(pairs, *(broadcast_strides(dims, pairs) for dims in (spread, pairs)), strict=True)
    yield Region(x, node.output, 0, 0, merged(axes))


@_regions.register
def _concatenate(op: Concatenate, node: Node) -> Iterator[Region | None]:
    axis, start = op.axis % node.output.type.rank, 0
    for part in node.inputs:
        yield region(part, node.output, write=_along(axis, start, part.type.dims[axis]))
        start += part.type.dims[axis]


@_regions.register
def _split(op: Split, node: Node) -> Iterator[Region | None]:
    axis, start = op.axis % node.output.type.rank, 0
    for part in node.outputs:
        yield region(node.inputs[0], part, read=_along(axis, start, part.type.dims[axis]))
        start += part.type.dims[axis]


@_regions.register
def _pad(op: Pad, node: Node) -> Iterator[Region | None]:
    if op.mode != "constant" or not op.pads:
        return
    x, y = node.inputs[0], node.output
    fill = node.inputs[1] if len(node.inputs) > 1 else constant(np.zeros((), x.type.dtype))
    kept = [slice(max(-before, 0), min(after, 0) or None) for before, after in op.pads]
    inside: list[slice] = []
    for length, (before, after) in zip(y.type.dims, op.pads, strict=True):
        start, stop = max(before, 0), length - max(after, 0)
        yield region(fill, y, np.ravel, _at(*inside, slice(0, start)))
        yield region(fill, y, np.ravel, _at(*inside, slice(stop, length)))
        inside.append(slice(start, stop))
    yield region(x, y, _at(*kept), _at(*inside))


def _pixel_blocks(block: int) -> View:
    """An image as [batch, rows, columns, row in block, column in block, channels]."""

    def view(image: np.ndarray) -> np.ndarray:
        batch, height, width, channels = image.shape
        shape = (batch, height // block, block, width // block, block, channels)
        return image.reshape(shape).swapaxes(2, 3)

    return view


def _channel_blocks(block: int, order: str) -> View:
    """The same axes, for an image that has its blocks in the channels."""

    def view(image: np.ndarray) -> np.ndarray:
        if order == "dcr":
            return image.reshape(*image.shape[:3], block, block, -1)
        return np.moveaxis(image.reshape(*image.shape[:3], -1, block, block), 3, 5)

    return view


@_regions.register
def _depth_to_space(op: DepthToSpace, node: Node) -> Iterator[Region | None]:
    read, write = _channel_blocks(op.block, op.order), _pixel_blocks(op.block)
    yield region(node.inputs[0], node.output, read, write)


@_regions.register
def _space_to_depth(op: SpaceToDepth, node: Node) -> Iterator[Region | None]:
    read, write = _pixel_blocks(op.block), _channel_blocks(op.block, "dcr")
    yield region(node.inputs[0], node.output, read, write)
