"""Test whether each term of an ordinal model has the same effect at every threshold."""

import numpy as np
from scipy.special import chdtrc

from akaike.core.pit_values import CheckResult
from akaike.core.response import Response
from akaike.formula.design import Design
from akaike.models.checks.tests import select_most_significant
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats

# A term is tested only with this many rows per added parameter and at most `_MAX_DF` of those.
_MIN_ROWS_PER_PARAMETER, _MAX_DF = 5, 1000


def _compute_cross_products(left: Floats, right: Floats, bands: tuple[Floats, Floats]) -> Floats:
    """Sum products over rows, indexed by threshold, column, threshold and column.

    Only adjacent thresholds covary, so `bands` holds the diagonal and the first off-diagonal.
    """
    diagonal, off_diagonal = bands
    products = np.zeros((len(diagonal), len(left), len(diagonal), len(right)))
    for j, weights in enumerate(diagonal):
        products[j, :, j] = left @ (right * weights).T
    for j, weights in enumerate(off_diagonal):
        products[j, :, j + 1] = products[j + 1, :, j] = left @ (right * weights).T
    return products


def _compute_score_statistics(
    x: Floats, tested_blocks: list[Floats], scores: Floats, bands: tuple[Floats, Floats]
) -> list[tuple[float, int]]:
    """Compute Neyman's C(α) and its degrees of freedom for each of `tested_blocks`."""
    intercept = np.ones((1, x.shape[1]))
    threshold_count = len(scores)
    # The covariance of each threshold's score with the score of a common shift.
    shift = bands[0] + np.pad(bands[1], ((1, 0), (0, 0))) + np.pad(bands[1], ((0, 1), (0, 0)))

    def get_cross_information(z: Floats) -> Floats:
        slopes = np.hstack([x @ (z * weights).T for weights in shift])
        return np.vstack(
            [_compute_cross_products(intercept, z, bands).reshape(threshold_count, -1), slopes]
        )

    fitted_information = np.c_[
        get_cross_information(intercept), np.vstack([shift @ x.T, (x * shift.sum(axis=0)) @ x.T])
    ]
    inverse = np.linalg.pinv(fitted_information, 1e-11, hermitian=True)
    step = inverse @ np.r_[scores.sum(axis=1), x @ scores.sum(axis=0)]
    statistics = []
    for z in tested_blocks:
        cross_information = get_cross_information(z)
        block_information = _compute_cross_products(z, z, bands).reshape(
            threshold_count * len(z), -1
        )
        eigenvalues, eigenvectors = np.linalg.eigh(
            block_information - cross_information.T @ inverse @ cross_information
        )
        retained = eigenvalues > 1e-8 * block_information.max()
        score = ((scores @ z.T).ravel() - step @ cross_information) @ eigenvectors[:, retained]
        statistics.append((float(np.sum(score**2 / eigenvalues[retained])), int(retained.sum())))
    return statistics


def check_proportional_odds(response: Response, design: Design, etas: list[Value]) -> CheckResult:
    """Run a score test of threshold-specific effects for each term."""
    link, counts, layout = response.link, response.sample.counts, design.layout
    threshold_etas = np.array([threshold - etas[0] for threshold in etas[1:]])
    probabilities = np.diff(link.mean(threshold_etas), axis=0, prepend=0, append=1)
    inverse = np.where(probabilities > 1e-12, 1 / probabilities, 0.0)
    # A row that is predicted with certainty under separation carries no information.
    slopes = np.where((slopes := link.mean_derivative(threshold_etas)) > 1e-8, slopes, 0.0)
    indicators = np.unique(response.values[counts > 0])[:, None] == response.values

    def compute_bands(weights: Floats) -> tuple[Floats, Floats]:
        diagonal = slopes**2 * (weights[:-1] + weights[1:])
        return counts * diagonal, -counts * slopes[:-1] * slopes[1:] * weights[1:-1]

    x = design.matrix
    max_columns = min(counts.sum() / _MIN_ROWS_PER_PARAMETER, _MAX_DF) / (len(threshold_etas) - 1)
    spans = zip(layout.formula.labels, layout.starts, layout.starts[1:], strict=False)
    terms = {
        label: x[start:stop] for label, start, stop in spans if 0 < stop - start <= max_columns
    }
    scores = -counts * slopes * np.diff(indicators * inverse, axis=0)
    # In sparse cells, the expected variance overstates the significance of a rare event, and the
    # observed variance that of an absent one.
    expected, observed = (
        _compute_score_statistics(x[1:], list(terms.values()), scores, compute_bands(weights))
        for weights in (inverse, indicators * inverse**2)
    )
    clause = "The effect of {} differs from one threshold to another"
    results = []
    for label, (statistic, df), (observed_statistic, _) in zip(
        terms, expected, observed, strict=True
    ):
        if df:
            p = float(chdtrc(df, min(statistic, observed_statistic)))
            results.append(CheckResult(statistic, p, clause.format(label), label))
    result = select_most_significant(results)
    return result or CheckResult(np.nan, np.nan, "No term has enough rows at each threshold")
