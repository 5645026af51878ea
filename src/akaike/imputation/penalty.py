"""The missing-information penalty, in effective parameters, for a batch of models."""

from contextlib import suppress

import numpy as np

from akaike.numerics import codes
from akaike.prediction.rubin import compute_missing_penalty
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.parallel import split_into_blocks
lazy from akaike.models.engine.objective import Objective

_BATCH_VALUES = 2**20


def _compute_equal_rank_penalties(
    stacked_root: Floats, dataset_roots: Floats, columns: Ints, n: int
) -> Floats:
    """Compute the penalties of least-squares models of equal rank.

    Each row of `columns` lists a model's linearly independent columns, then the response column.
    """
    model_roots = np.asarray(np.linalg.qr(stacked_root.T[columns].swapaxes(1, 2), mode="r"))
    model_count, column_count = columns.shape
    inverse, variance = np.linalg.inv(model_roots[:, :-1, :-1]), model_roots[:, -1, -1] ** 2 / n
    contrast = np.zeros((model_count, len(stacked_root.T)))
    contrast[:, -1] = 1.0
    coefs = (inverse @ model_roots[:, :-1, -1:])[..., 0]
    np.put_along_axis(contrast, columns[:, :-1], -coefs, axis=1)
    residuals = contrast @ dataset_roots.swapaxes(1, 2)
    all_gradients = (residuals @ dataset_roots).swapaxes(0, 1)
    gradients = np.take_along_axis(all_gradients, columns[:, None, :-1], axis=2)
    scores = np.empty((model_count, len(dataset_roots), column_count))
    scores[..., :-1] = gradients @ inverse / np.sqrt(variance)[:, None, None]
    scores[..., -1] = (np.sum(residuals**2, axis=2) / variance / np.sqrt(2 * n)).T
    return compute_missing_penalty(scores)


def compute_least_squares_penalties(
    stacked_root: Floats, dataset_roots: Floats, column_masks: Bools, n: int
) -> Floats:
    """Compute the penalties from the R factors of the stacked data and of each dataset.

    The response is the last column of `stacked_root` and of each of `dataset_roots`.
    """
    penalties, ranks = np.empty(len(column_masks)), column_masks.sum(axis=1)
    column_masks = np.c_[column_masks, np.ones(len(column_masks), dtype=bool)]
    for rank in np.unique(ranks):
        rows = np.flatnonzero(ranks == rank)
        batch_size = _BATCH_VALUES // (len(stacked_root.T) * (len(dataset_roots) + rank))
        for batch in split_into_blocks(len(rows), batch_size):
            columns = np.nonzero(column_masks[rows[batch]])[1].reshape(-1, rank + 1)
            penalties[rows[batch]] = _compute_equal_rank_penalties(
                stacked_root, dataset_roots, columns, n
            )
    return penalties


def compute_likelihood_penalties(
    objective: Objective, column_masks: Bools, coefs: Floats, dataset_count: int
) -> Floats:
    """Compute the penalties at the regular maxima `coefs`; NaN for singular information."""
    penalties = np.full(len(column_masks), np.nan)
    counts = objective.counts.reshape(dataset_count, -1)[0] * dataset_count
    for row, (columns, theta) in enumerate(zip(column_masks, coefs, strict=True)):
        information = objective.evaluate(theta, codes.HESSIAN).hessian[np.ix_(columns, columns)]
        shape = len(information), dataset_count, len(counts)
        row_scores = objective.compute_scores(theta)[columns].reshape(shape)
        scores = (row_scores if counts.all() else np.where(counts > 0, row_scores, 0.0)) @ counts
        with suppress(np.linalg.LinAlgError):
            whitened = np.linalg.solve(np.linalg.cholesky(information), scores)
            penalties[row] = compute_missing_penalty(whitened.T)
    return penalties
