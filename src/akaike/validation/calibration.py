"""Calibration slopes, with an intercept for each fold and with any offset held fixed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import xlog1py, xlogy

from akaike.families.links import LINKS, Link
from akaike.runtime.arrays import Floats, Ints
from akaike.validation.metrics import Metric, make_undefined_metric

_MAX_ITERATIONS, _MAX_HALVINGS = 60, 40
_STEP_TOLERANCE = 1e-9
# Predictors whose relative difference is below this value differ only by rounding error.
_ROUNDING = 1e-10

#: Maps predictors by row and level to each row's objective, gradient and information matrix.
RowDerivatives = Callable[[Floats], tuple[Floats, Floats, Floats]]


class CalibrationOffset(NamedTuple):
    values: Floats
    #: The link on whose scale `values` adds to the prediction.
    link: Link


class QuasiFamily(NamedTuple):
    """A canonical link, a variance function, and the quasi-likelihood of (y, mean)."""

    link: Link
    variance: Callable[[Floats], Floats]
    objective: Callable[[Floats, Floats], Floats]


CONTINUOUS = QuasiFamily(LINKS["identity"], np.ones_like, lambda y, m: -((y - m) ** 2) / 2)
COUNTS = QuasiFamily(LINKS["log"], lambda m: np.maximum(m, 1e-300), lambda y, m: xlogy(y, m) - m)
PROPORTIONS = QuasiFamily(
    LINKS["logit"],
    lambda m: np.maximum(m, 1e-300) * np.maximum(1 - m, 1e-16),
    lambda y, m: xlogy(y, m) + xlog1py(1 - y, -m),
)


def _sum_by_fold(values: Floats, folds: Ints) -> Floats:
    columns = values.reshape(len(values), -1).T
    return np.array([np.bincount(folds, c) for c in columns]).T.reshape(-1, *values.shape[1:])


def _center_by_fold(values: Floats, counts: Floats, folds: Ints) -> Floats:
    """Subtract each fold's weighted mean from `values`, which is by row and level."""
    sizes = np.bincount(folds, counts)[:, None]
    return np.asarray(values - (_sum_by_fold(values * counts[:, None], folds) / sizes)[folds])


def _fit_slope(
    evaluate: RowDerivatives, x: Floats, eta: Floats, counts: Floats, folds: Ints
) -> Metric:
    """Maximise over `eta` + slope × `x` + an intercept for each fold and level.

    Newton's method eliminates the intercepts fold by fold, so its cost is linear in their number.
    """
    centered = _center_by_fold(x, counts, folds)
    if not (scale := np.abs(centered).max()) > _ROUNDING * max(np.abs(x).max(), 1e-300):
        return make_undefined_metric(len(x))
    x, slope, state = centered / scale, 0.0, evaluate(eta)
    for _ in range(_MAX_ITERATIONS):
        objective, gradient, information = state
        information = information * counts[:, None, None]
        blocks = _sum_by_fold(information, folds)
        if not np.isfinite(blocks).all():
            break
        inverses = np.linalg.pinv(blocks, 1e-12, hermitian=True)
        projection = np.matvec(inverses, _sum_by_fold(np.matvec(information, x), folds))
        residual_x = x - projection[folds]
        curvature = np.sum(residual_x * np.matvec(information, residual_x))
        influence = np.sum(residual_x * gradient, axis=1) / curvature
        slope_step = float(counts @ influence)
        intercept_steps = np.matvec(inverses, _sum_by_fold(gradient * counts[:, None], folds))
        step = intercept_steps[folds] + slope_step * residual_x
        if not np.isfinite(step).all():
            break
        if np.abs(step).max() <= _STEP_TOLERANCE * np.abs(eta).max(initial=min(scale, 1.0)):
            # Under separation the gradient vanishes too, once the fitted means round to y.
            if not np.abs(gradient).max() > 1e-12 * np.abs(information).max() and curvature < 1e-9:
                break
            return Metric((slope + slope_step) / scale, influence * counts.sum() / scale)
        minimum = counts @ objective - 1e-12 * counts @ np.abs(objective)
        for fraction in 0.5 ** np.arange(_MAX_HALVINGS):
            if counts @ (state := evaluate(eta + fraction * step))[0] >= minimum:
                break
        eta, slope = eta + fraction * step, slope + fraction * slope_step
    return make_undefined_metric(len(x))


def _expand_rows(metric: Metric, rows: Ints, counts: Floats) -> Metric:
    """Expand a `metric` of `rows` to all rows, giving the other rows zero influence."""
    influence = np.zeros(len(counts))
    influence[rows] = metric.influence * counts.sum() / counts[rows].sum()
    return Metric(float(metric.value), influence)


def _renumber_folds(folds: Ints) -> Ints:
    return np.asarray((np.cumsum(np.bincount(folds) > 0) - 1)[folds])


@np.errstate(all="ignore")
def compute_calibration_slope(
    y: Floats,
    prediction: Floats,
    counts: Floats,
    folds: Ints,
    family: QuasiFamily,
    offset: CalibrationOffset | None,
) -> Metric:
    """Compute the slope of `y` on the link-scale `prediction` minus any `offset`.

    The slope is 1 under perfect calibration. The link is that of `offset`, or else the canonical
    link of `family`.
    """
    if offset is not None and offset.link is COUNTS.link and family is CONTINUOUS:
        family = COUNTS if (y >= 0).all() else family
    link, variance, objective = family
    shift, link = offset or (np.zeros(len(y)), link)
    linked = link.apply(prediction)
    # A correct prediction at the boundary of the range carries no information on the slope.
    weights = counts * ~(np.isinf(linked) & (prediction == y))
    # Neither does a fold whose intercept is infinite, such as one without events.
    intercepts = link.apply(np.bincount(folds, weights * y) / np.bincount(folds, weights))[folds]
    rows = np.flatnonzero((weights > 0) & np.isfinite(intercepts))
    if not (len(rows) and np.isfinite(linked[rows]).all()):
        return make_undefined_metric(len(y))
    x, response, row_folds = (linked - shift)[rows, None], y[rows], _renumber_folds(folds[rows])
    if np.abs(_center_by_fold(x, counts[rows], row_folds)).max() < _ROUNDING * np.abs(shift).max():
        return make_undefined_metric(len(y))

    def evaluate(eta: Floats) -> tuple[Floats, Floats, Floats]:
        mean, derivative = link.mean(eta[:, 0]), link.mean_derivative(eta[:, 0])
        ratio = derivative / variance(mean)
        gradient, information = ratio * (response - mean), ratio * derivative
        return objective(response, mean), gradient[:, None], information[:, None, None]

    start = intercepts[rows, None] + _center_by_fold(shift[rows, None], counts[rows], row_folds)
    return _expand_rows(_fit_slope(evaluate, x, start, counts[rows], row_folds), rows, counts)


def _compute_offset_probabilities(
    probabilities: Floats, counts: Floats, folds: Ints, offset: CalibrationOffset
) -> Floats:
    """Compute ordinal level probabilities from only `offset` and each fold's thresholds."""
    cumulative = np.clip(np.cumsum(probabilities, axis=1)[:, :-1], 1e-15, 1 - 1e-15)
    shift = offset.values[:, None]
    linked = offset.link.apply(cumulative) + shift
    thresholds = linked - _center_by_fold(linked, counts, folds)
    return np.asarray(np.diff(offset.link.mean(thresholds - shift), prepend=0.0, append=1.0))


@np.errstate(all="ignore")
def compute_level_slope(
    y: Floats, probabilities: Floats, counts: Floats, folds: Ints, offset: CalibrationOffset | None
) -> Metric:
    """Estimate a common multiplier of the log odds between levels, refitting the intercepts.

    `y` and `probabilities` have a column for each level. `offset` is that of an ordinal model.
    """
    if not (np.sum(y * probabilities, axis=1) > 0).all():
        return make_undefined_metric(len(y))
    shift = np.zeros(y.shape)
    if offset is not None:
        baseline = _compute_offset_probabilities(probabilities, counts, folds, offset)
        shift = np.log(np.maximum(baseline, 1e-300))
    # A level that a fold lacks has an intercept of minus infinity there.
    is_possible = (probabilities > 0) & (_sum_by_fold(y * counts[:, None], folds) > 0)[folds]
    if not len(rows := np.flatnonzero((is_possible.sum(axis=1) > 1) & (counts > 0))):
        return make_undefined_metric(len(y))
    x = np.where(is_possible, np.log(probabilities) - shift, 0.0)[rows]
    response, is_possible, row_folds = y[rows], is_possible[rows], _renumber_folds(folds[rows])
    if np.abs(_center_by_fold(x, counts[rows], row_folds)).max() < _ROUNDING:
        return make_undefined_metric(len(y))

    def evaluate(eta: Floats) -> tuple[Floats, Floats, Floats]:
        log_odds = np.where(is_possible, eta, -np.inf)
        logs = log_odds - np.logaddexp.reduce(log_odds, axis=1, keepdims=True)
        fitted = np.exp(logs)
        information = fitted[:, :, None] * (np.eye(y.shape[1]) - fitted[:, None, :])
        return np.sum(logs, axis=1, where=response > 0), response - fitted, information

    return _expand_rows(_fit_slope(evaluate, x, shift[rows], counts[rows], row_folds), rows, counts)
