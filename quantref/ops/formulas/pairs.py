"""The 16-bit saturation of processors that multiply unsigned by signed bytes two at a time."""

from dataclasses import dataclass

import numpy as np

from quantref.graph import Node
from quantref.ops.formulas.base import Numbers
from quantref.ops.products import Conv2D, Dense, MatMul


@dataclass(frozen=True)
class SaturatedSums(Numbers):
    """A product of plain integers, with the error of `pair_error`."""

    def apply(self, node: Node, x: np.ndarray, w: np.ndarray, *bias: np.ndarray) -> np.ndarray:
        return node.op.compute(x, w, *bias) + pair_error(node, x, w)


def saturates_pairs(node: Node) -> bool:
    """Whether the node multiplies uint8 by int8 in a matrix kernel.

    Only a convolution with one input and one output channel in each group has a kernel of its own.
    """
    x, w = (value.type for value in node.inputs[:2])
    if x.dtype != np.uint8 or w.dtype != np.int8:
        return False
    if isinstance(node.op, Conv2D):
        return w.dims[3] > 1 or w.dims[0] != node.op.groups
    return isinstance(node.op, Dense | MatMul)


def pair_error(node: Node, x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """What clamping each pair of products of raw codes to int16 adds to the exact sums.

    Pairs follow the weights' own order: kernel row, kernel column, then input channel. So with an
    odd number of channels a pair spans two taps. Padding takes part, as the zero point.
    """
    op = node.op
    # float32 holds each pair's sum exactly, and multiplies through BLAS.
    x, w = x.astype(np.float32), w.astype(np.float32)
    if isinstance(op, Conv2D):
        quant = node.inputs[0].type.quant
        fill = 0 if quant is None else int(quant.zero_point)
        patches = np.stack([pixels for _, pixels in op.window(w.shape).taps(x, fill)], 3)
        depth = w[0].size
        groups = zip(np.split(patches, op.groups, -1), np.split(w, op.groups), strict=True)
        errors = [
            _clamping_error(rows.reshape(*rows.shape[:3], depth), filters.reshape(-1, depth).T)
            for rows, filters in groups
        ]
        return np.concatenate(errors, -1)
    if isinstance(op, MatMul):
        return _clamping_error(x.mT if op.transpose_a else x, w.mT if op.transpose_b else w)
    return _clamping_error(x[..., None, :], w.T)[..., 0, :]


def _clamping_error(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    error = np.zeros_like(a[..., :0] @ b[..., :0, :], np.int64)
    for start in range(0, a.shape[-1] - 1, 2):
        pairs = a[..., start : start + 2] @ b[..., start : start + 2, :]
        error += (np.clip(pairs, -(2**15), 2**15 - 1) - pairs).astype(np.int64)
    return error
