"""Error-compensating weight rounding, after GPTQ.

Weights are first refitted so that the noisy input gives the float layer's output. They are then
rounded one feature at a time, and those still to come make up for each error, as far as the
features are correlated.
"""

import numpy as np

from quantref.quantization.weights import PAIR_LIMIT, Rounded, WeightFormat

# A wider layer's covariance matrix would take too much time and memory.
MAX_FEATURES = 8192

_BLOCK = 128
_DAMPING = 0.01
_SHRINKAGE = 4.0
# The whole least-squares change overfits: it also serves outputs that the activation discards.
_REFIT = 0.5


def round_with_compensation(
    weights: np.ndarray,
    bias: np.ndarray,
    form: WeightFormat,
    exact: np.ndarray,
    noisy: np.ndarray,
    ignores_means: bool,
) -> Rounded:
    """Weights are [outputs, features]; the inputs are [groups, rows, features]."""
    from scipy.linalg import cho_solve, cholesky

    groups, rows, features = noisy.shape
    grouped = weights.reshape(groups, -1, features)
    errors = (exact - noisy) @ grouped.mT
    if ignores_means:
        noisy = noisy - noisy.mean(1, keepdims=True)
    pull = noisy.mT @ errors
    # The features with the most energy are rounded first, and rounding runs from last to first.
    order = np.argsort(np.einsum("grf,grf->f", noisy, noisy), kind="stable")
    factors = _damped(noisy.mT @ noisy, rows).take(order, 1).take(order, 2)
    refitted = grouped.copy()
    for group, matrix in enumerate(factors):
        # The transpose of a symmetric matrix is the same matrix, in the order that LAPACK wants.
        upper = cholesky(matrix.T, overwrite_a=True, check_finite=False)
        change = cho_solve((upper, False), pull[group, order], check_finite=False)
        refitted[group][:, order] += _REFIT * change.T
        factors[group] = upper.T / upper.diagonal()
    params = form.params(refitted.reshape(weights.shape), bias)
    scales, zero_points = params.along(weights.shape)
    steps = refitted.reshape(weights.shape) / scales + zero_points.astype(np.float32)
    ordered = np.ascontiguousarray(steps.reshape(grouped.shape).mT[:, order])
    codes = _round_in_turn(ordered, factors, form, order)[:, np.argsort(order)]
    return Rounded(codes.mT.reshape(weights.shape).astype(params.dtype), params, bias)


def _damped(covariance: np.ndarray, rows: int) -> np.ndarray:
    """Trust correlations less where there are few rows for each feature."""
    diagonal = np.einsum("gff->gf", covariance)
    mean = diagonal.mean(1, keepdims=True)
    scarcity = _SHRINKAGE * diagonal.shape[1] / rows
    diagonal += (_DAMPING + scarcity) * diagonal + _DAMPING * mean * (1 + scarcity) + (mean < 1e-30)
    return covariance


def _round_in_turn(
    steps: np.ndarray, lower: np.ndarray, form: WeightFormat, order: np.ndarray
) -> np.ndarray:
    """`steps` is [groups, features, outputs], and `lower` holds unit triangular factors.

    The loss is the squared norm of `lower.T @ (steps - codes)`, up to a scale for each row. Its
    row i depends on features i and later only, so each choice is the nearest code to a known sum.
    """
    features = steps.shape[1]
    first, last = form.limits
    position = np.append(np.argsort(order), -1)
    partners = position[order ^ 1] if form.limits_pairs else np.full(features, -1)
    codes, errors = np.empty_like(steps), np.empty_like(steps)
    for stop in range(features, 0, -_BLOCK):
        start = max(stop - _BLOCK, 0)
        targets = steps[:, start:stop] + lower[:, stop:, start:stop].mT @ errors[:, stop:]
        block = np.ascontiguousarray(lower[:, start:stop, start:stop].mT)
        for i in reversed(range(start, stop)):
            row = i - start
            carried = block[:, row : row + 1, row + 1 :] @ errors[:, i + 1 : stop]
            code = np.rint(targets[:, row] + carried[:, 0])
            if partners[i] > i:
                partner = codes[:, partners[i]]
                code = np.minimum(np.maximum(code, -PAIR_LIMIT - partner), PAIR_LIMIT - partner)
            codes[:, i] = np.minimum(np.maximum(code, first), last)
            errors[:, i] = steps[:, i] - codes[:, i]
    return codes
