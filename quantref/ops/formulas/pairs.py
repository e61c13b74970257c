"""The 16-bit saturation of processors that multiply unsigned by signed bytes two at a time."""

import numpy as np

from quantref.graph import Node
from quantref.ops.products import Conv2D, Dense, MatMul


def saturates_pairs(node: Node) -> bool:
    """Whether the node is a matrix product of bytes with signed weights."""
    x, w = (value.type for value in node.inputs[:2])
    if x.dtype.itemsize != 1 or w.dtype != np.int8:
        return False
    if isinstance(node.op, Conv2D):
        return not node.op.is_depthwise(w)
    return isinstance(node.op, Dense | MatMul)


def pair_error(node: Node, x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """What clamping each pair of products of raw codes to int16 adds to the exact sums."""
    op = node.op
    to_unsigned = 128 if x.dtype == np.int8 else 0
    x, w = x.astype(np.int32) + to_unsigned, w.astype(np.int32)
    if isinstance(op, Conv2D):
        fill = int(node.inputs[0].type.params.zero_point) + to_unsigned
        patches = np.stack([pixels for _, pixels in op.window(w.shape).taps(x, fill)], 3)
        groups = zip(np.split(patches, op.groups, -1), np.split(w, op.groups), strict=True)
        errors = [
            _clamping_error(rows.reshape(*rows.shape[:3], -1), filters.reshape(len(filters), -1).T)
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
        error += np.clip(pairs, -(2**15), 2**15 - 1) - pairs
    return error
