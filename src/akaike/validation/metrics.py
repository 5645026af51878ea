"""Prediction metrics, each with per-row values for its standard error."""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import brentq

from akaike.runtime.arrays import Floats, Ints

# The bound on the absolute calibration intercept.
_MAX_LOG_ODDS_SHIFT = 50.0


class Metric(NamedTuple):
    value: float
    #: To first order, the metric is a constant plus the mean of these.
    influence: Floats


def compute_mean_metric(values: Floats, counts: Floats) -> Metric:
    with np.errstate(invalid="ignore"):
        return Metric(float(np.sum(values * counts) / counts.sum()), values)


def make_undefined_metric(row_count: int) -> Metric:
    return Metric(np.nan, np.full(row_count, np.nan))


def rank_within_folds(prediction: Floats, folds: Ints) -> tuple[Ints, Ints]:
    """Return each row's rank among the distinct (fold, prediction) pairs, and their folds."""
    # Round, so that predictions that differ only by rounding error tie.
    ranks = np.unique(prediction.round(12), return_inverse=True)[1]
    if not folds.any():
        return ranks, np.zeros(ranks.max() + 1, np.intp)
    keys, ranks = np.unique(folds * len(ranks) + ranks, return_inverse=True)
    return ranks, keys // len(ranks)


def accumulate_within_folds(values: Floats, folds: Ints) -> Floats:
    """Return the cumulative sum of `values`, restarted at each of the sorted `folds`."""
    totals = np.bincount(folds, values)
    return np.asarray(np.cumsum(values) - (np.cumsum(totals) - totals)[folds])


def compute_auc(y: Floats, prediction: Floats, counts: Floats, folds: Ints) -> Metric:
    """Compute the proportion of concordant (event, non-event) pairs within folds.

    A pair is concordant if the event has the higher `prediction`. The per-row values are DeLong's.
    """
    events, non_events = counts * y, counts * (1 - y)
    fold_events, fold_non_events = np.bincount(folds, events), np.bincount(folds, non_events)
    if not (pair_count := fold_events @ fold_non_events) > 0 or np.isnan(prediction).any():
        return make_undefined_metric(len(y))
    ranks, rank_folds = rank_within_folds(prediction, folds)
    non_events_below, events_below = (
        (accumulate_within_folds(tied, rank_folds) - tied / 2)[ranks]
        for tied in (np.bincount(ranks, non_events), np.bincount(ranks, events))
    )
    value = float(events @ non_events_below / pair_count)
    excess = np.where(
        y == 1,
        non_events_below - value * fold_non_events[folds],
        (1 - value) * fold_events[folds] - events_below,
    )
    # A fold's sum would count each of its pairs twice.
    return Metric(value, excess * counts.sum() / pair_count / (2 if folds.any() else 1))


def compute_calibration_intercept(y: Floats, prediction: Floats, counts: Floats) -> Metric:
    """Compute the log-odds shift, at a slope of 1, that reproduces the observed event count.

    The shift is 0 under perfect calibration.
    """

    def shift_probabilities(shift: float) -> Floats:
        return np.asarray(prediction / (prediction + (1 - prediction) * np.exp(-shift)))

    def sum_residuals(shift: float) -> float:
        return float(counts @ (y - shift_probabilities(shift)))

    if not ((prediction >= 0) & (prediction <= 1)).all():
        return make_undefined_metric(len(y))
    if (
        not sum_residuals(-_MAX_LOG_ODDS_SHIFT) > 0 > sum_residuals(_MAX_LOG_ODDS_SHIFT)
        or np.ptp(y[counts > 0]) == 0
    ):
        return make_undefined_metric(len(y))
    # Round, so that the exact 0 of a logistic fit on its training rows does not print as 1e-13.
    shift = round(brentq(sum_residuals, -_MAX_LOG_ODDS_SHIFT, _MAX_LOG_ODDS_SHIFT), 9) + 0.0
    mean = shift_probabilities(shift)
    return Metric(shift, (y - mean) / np.average(mean * (1 - mean), weights=counts))
