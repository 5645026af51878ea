"""Coefficients of many regression sub-models, without refits for unambiguous separation."""

import numpy as np

from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.search.estimates import BatchEstimator, Estimates, patch_estimates
from akaike.search.kernels.gram_schmidt import MIN_PIVOT
from akaike.search.space import NO_TERM, to_membership
lazy from akaike.search.regression import RegressionProblem

# Thresholds on the ratio of a variance in a separated fit to the variance with equal weights. A
# ratio between them requires a refit.
_MAX_FINITE_RATIO, _MIN_DIVERGENT_RATIO = 1e4, 1e7
_MIN_RELIABLE_PIVOT = 1e-4


def compute_coefficients(
    problem: RegressionProblem, models: Ints, name_count: int, fallback: BatchEstimator
) -> Estimates:
    layout, reported = problem.layout, problem.layout.display_order
    # In an irregular layout, a model's columns may not be a subset of the full model's.
    if not layout.is_regular or problem.is_clustered:
        return fallback(models)
    if (separated := problem.separating_sets.is_separated(models)).any():
        terms = np.c_[np.ones(len(models), bool), to_membership(models, len(problem.prerequisites))]
        columns = terms.repeat(np.diff(layout.starts, prepend=0), axis=1)[:, reported]
        placeholder = np.where(columns, np.nan, 0.0)
        estimates = Estimates(placeholder, placeholder.copy(), np.full(len(models), np.inf))
        unseparated = compute_coefficients(problem, models[~separated], name_count, fallback)
        return patch_estimates(estimates, ~separated, unseparated)
    # Skip unused columns: a wide factor that none of `models` includes would dominate the cost.
    is_used = np.isin(reported, layout.get_column_indices(np.unique(models[models != NO_TERM])))
    targets = layout.to_raw[reported[is_used]].T
    used_estimates, _, unreliable = problem.estimate_targets(models, targets)
    if unreliable.any() and problem.response.family.discrete:
        resolved = _resolve_separated(problem, models, targets, used_estimates, unreliable)
        unreliable[unreliable] = ~resolved
    estimate, se = np.zeros((2, len(models), name_count))
    estimate[:, is_used], se[:, is_used] = used_estimates.estimate, used_estimates.se
    refitted = fallback(models[unreliable])
    return patch_estimates(Estimates(estimate, se, used_estimates.df), unreliable, refitted)


def _resolve_separated(
    problem: RegressionProblem, models: Ints, targets: Floats, estimates: Estimates, rows: Bools
) -> Bools:
    """Set clearly divergent `estimates` to NaN and return which separated models are resolved.

    The solver stops where the separated rows have almost no curvature. A function that only those
    rows inform therefore has a very large variance, and any other function has its limiting value.
    """
    scales = np.abs(targets).max(axis=0, initial=1e-300)
    results, aliased, reference_variances = problem.qr.estimate_targets(
        models[rows], targets / scales
    )
    with np.errstate(all="ignore"):
        variances = (estimates.se[rows] / scales) ** 2
        variance_ratios = np.where(reference_variances == 0, 0.0, variances / reference_variances)
    diverges = (variance_ratios > _MIN_DIVERGENT_RATIO) | np.isnan(aliased)
    limits = estimates.estimate[rows] * (reference_variances != 0)
    estimates.estimate[rows] = np.where(diverges, np.nan, limits)
    estimates.se[rows] = np.where(reference_variances == 0, 0.0, estimates.se[rows])
    is_unambiguous = (diverges | (variance_ratios < _MAX_FINITE_RATIO)).all(axis=1)
    is_unambiguous &= (variance_ratios > _MIN_DIVERGENT_RATIO).any(axis=1)
    return np.asarray(is_unambiguous & (results[:, MIN_PIVOT] > _MIN_RELIABLE_PIVOT))
