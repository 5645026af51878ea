"""The Monte Carlo error of a ranking that is based on imputed datasets."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import ceil
from typing import cast

import numpy as np

from akaike.core.fit import FittedModel
from akaike.criteria.criterion import Statistic
from akaike.criteria.options import ScoringOptions
from akaike.imputation.pooled import PooledFit
from akaike.prediction.wald import compute_critical_value
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import UnavailableError
lazy from akaike.models.cox.solution import CoxSolution
lazy from akaike.models.mixed.solution import MixedSolution

#: The number of runner-up models that are compared with the best model.
RUNNER_UP_COUNT = 7
_LEVEL = 0.95
_MAX_JACKKNIFE_GROUPS = 20
_MAX_RECOMMENDED_IMPUTATIONS = 1000


def _sum_scores(fit: PooledFit) -> Floats:
    """Return each dataset's score at the stacked estimate, whitened by the information."""
    counts = fit.sample.counts
    scores = fit.stacked.compute_derivatives()[0].reshape(len(fit.stack.data), len(counts), -1)
    return np.asarray(counts[counts > 0] @ scores[:, counts > 0])


def _decompose_likelihood(fit: PooledFit, scoring: ScoringOptions) -> Floats:
    """Return each dataset's contribution to a penalised likelihood, up to a constant.

    The stacked estimate is a maximum, so its variation has no first-order effect.
    """
    solution = fit.stacked.solution
    counts, dataset_count = fit.sample.counts, len(fit.stack.data)
    # `crossed` describes the whole ranking, so it also holds for a model with independent rows.
    if fit.sample.crossed and isinstance(solution, MixedSolution | CoxSolution):
        densities = solution.objective.compute_log_likelihoods(solution.theta)
    else:
        densities = fit.stacked.log_density()
    logliks = densities.reshape(dataset_count, -1) @ counts
    squared_scores = np.sum(_sum_scores(fit) ** 2, axis=1)
    # The mean of these is `missing_data_penalty`.
    dataset_penalties = (dataset_count + 1) / (dataset_count - 1) * squared_scores
    criterion = scoring.criterion
    chat = criterion.get_inflation(scoring.chat)
    k = fit.k + fit.missing_data_penalty / chat - np.array([0, 1])
    slope = np.subtract(*criterion.compute_penalty(k, fit.sample.effective_n, scoring.chat))
    return np.asarray((-2 * logliks + slope * dataset_penalties) / chat)


def _decompose_cross_validation(fit: PooledFit, scoring: ScoringOptions) -> Floats:
    """Return jackknife pseudo-values of the criterion, each omitting one group of datasets.

    The leave-one-group-out coefficients are approximated by one Newton step from the stacked
    estimate.
    """
    criterion, data = scoring.criterion, fit.stack.data
    if fit.measure == "partial" or scoring.horizon is not None or fit.sample.is_grouped:
        raise UnavailableError("its held-out score is not a sum over rows")
    groups = np.arange(len(data)) % _MAX_JACKKNIFE_GROUPS
    totals, row_count = np.zeros(groups.max() + 1), 0.0
    for split in scoring.splits or []:
        assert scoring.excluded_rows is not None
        counts = scoring.excluded_rows.get_test_counts(criterion, split)
        rows, counts = split.test[counts > 0], counts[counts > 0]
        fold = fit.refit(split.get_training_counts(fit.sample.counts))
        fold.require_usable()
        steps = _sum_scores(fold) @ fold.stacked.solution.get_score_root().T
        for group in range(len(totals)):
            reduced, is_kept = fold.stacked.with_design(fold.stacked.design), groups != group
            reduced.solution.coef = reduced.solution.coef + steps[is_kept].mean(axis=0)
            predict = reduced.mean if criterion.is_loss else reduced.log_density
            values = predict(data.to_stacked_rows(rows))
            values = values.reshape(len(data), len(rows), *values.shape[1:])[is_kept]
            pooled = values.mean(axis=0) if criterion.is_loss else data.pool_log_densities(values)
            observed = fit.sample.get_observed(rows)
            totals[group] += counts @ criterion.compute_losses(observed, pooled, scoring.loss)
        row_count += counts.sum()
    return -(len(totals) - 1) * totals / row_count * criterion.get_scale(fit.sample.n)


def _decompose_criterion(fit: PooledFit, scoring: ScoringOptions) -> Floats:
    """Return values by dataset or group whose mean has the criterion's Monte Carlo error."""
    if scoring.criterion.requires in (Statistic.LOGLIK, Statistic.TRACE):
        return _decompose_likelihood(fit, scoring)
    if scoring.criterion.uses_folds and scoring.splits and fit.stack.data.imputer:
        return _decompose_cross_validation(fit, scoring)
    raise UnavailableError("its Monte Carlo error is not estimated")


def estimate_delta_errors(fits: Sequence[FittedModel], scoring: ScoringOptions) -> Floats:
    """Estimate the Monte Carlo standard error of each fit's criterion minus the first's.

    The error is NaN where it cannot be estimated.
    """
    errors, contributions = np.full(len(fits), np.nan), dict[int, Floats]()
    for index, fit in enumerate(fits):
        if fit.is_native and fit.is_usable and fit.sample.imputed_datasets is not None:
            with suppress(UnavailableError), np.errstate(all="ignore"):
                contributions[index] = _decompose_criterion(cast(PooledFit, fit), scoring)
                differences = contributions[index] - contributions[0]
                errors[index] = np.std(differences, ddof=1) / len(contributions[0]) ** 0.5
        if not contributions:
            break
    return errors


def describe_monte_carlo_error(
    fits: Sequence[FittedModel], names: Sequence[str], deltas: Floats, scoring: ScoringOptions
) -> Iterator[str]:
    """Yield a note if different imputations could rank one of `fits` above the first."""
    if (data := fits[0].sample.imputed_datasets) is None:
        return
    dataset_count, errors = len(data), estimate_delta_errors(fits, scoring)
    critical_value = compute_critical_value(_LEVEL, dataset_count - 1)
    # An error at rounding level means that the two models have the same fit.
    is_close = (deltas < critical_value * errors) & (errors > 1e-9)
    if not is_close.any():
        return
    index = min(np.flatnonzero(is_close).tolist(), key=lambda i: deltas[i] / errors[i])
    # The error scales as 1 / sqrt(dataset_count). Target a third of the difference.
    required_count = dataset_count * (3 * errors[index] / max(deltas[index], 1e-12)) ** 2
    required_count = 10 * ceil(max(required_count, 2 * dataset_count) / 10)
    remedy = f"About {required_count:,} imputations would settle it."
    if required_count > _MAX_RECOMMENDED_IMPUTATIONS:
        remedy = (
            f"Over {_MAX_RECOMMENDED_IMPUTATIONS:,} imputations would be needed to settle it, "
            "so treat the two as tied."
        )
    yield (
        f"Monte Carlo error could change the winner: {names[index]} is {deltas[index]:.2g} behind "
        f"in {scoring.criterion}, and that difference has a standard error of {errors[index]:.2g} "
        f"over the {dataset_count:,} imputations. {remedy}"
    )
