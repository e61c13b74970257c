"""Convolution over explicit windows, in float64: a check on the operator's own definition."""

import numpy as np


def paddings(padding, length, span, stride):
    if padding == "valid":
        return 0, 0
    count = -(-length // stride) if padding == "same" else (length + span - 2) // stride + 1
    total = max(0, (count - 1) * stride + span - length)
    return total // 2, total - total // 2


def convolved(x, w, bias=0, *, strides=(1, 1), dilations=(1, 1), padding="valid", groups=1):
    """x is NHWC and w is OHWI."""
    spans = [(w.shape[1 + axis] - 1) * dilations[axis] + 1 for axis in (0, 1)]
    if isinstance(padding, str):
        padding = [paddings(padding, x.shape[1 + i], spans[i], strides[i]) for i in (0, 1)]
    padded = np.pad(x.astype(float), [(0, 0), *padding, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(1, 2))
    windows = windows[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
    grouped = windows.reshape(*windows.shape[:3], groups, -1, *w.shape[1:3])
    filters = w.astype(float).reshape(groups, -1, *w.shape[1:])
    sums = np.einsum("nyxgihw,gohwi->nyxgo", grouped, filters)
    return sums.reshape(*sums.shape[:3], -1) + np.asarray(bias, float)
