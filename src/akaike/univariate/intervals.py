"""Model-averaged quantiles and survival probabilities with profile-likelihood intervals.

Each fit's signed likelihood root r gives a tail area Φ(r). A confidence limit is the point at which
the weighted mean of those areas equals the tail probability. For a single fit this is the usual
profile interval.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import check_probability
from akaike.univariate.fitted import FittedDistribution
from akaike.univariate.profile import MAX_SIGNED_ROOT
from akaike.univariate.root_finding import Discontinuity, find_crossings

# Fits with less weight than this, relative to the tail probability, do not affect the limits.
_NEGLIGIBLE_WEIGHT = 1e-6
# The exponential of a larger value overflows.
_MAX_LOG = 700.0

#: Estimates, lower limits and upper limits.
type Intervals = tuple[Floats, Floats, Floats]


class _AveragedProfile:
    """A weighted average of profiles.

    Its problems are the lower limits of `interval_count` intervals, then the upper limits.
    """

    def __init__(
        self, fits: Sequence[FittedDistribution], weights: Floats, level: float, interval_count: int
    ) -> None:
        tail = (1 - check_probability("level", level)) / 2
        self.profiles = [fit.build_profile() for fit in fits]
        self.weights = weights / weights.sum()
        self.best_profile = self.profiles[int(self.weights.argmax())]
        self.targets = np.repeat(special.ndtri([tail, 1 - tail]), interval_count)
        retained_mask = self.weights > _NEGLIGIBLE_WEIGHT * tail
        self.retained = [
            profile for profile, keep in zip(self.profiles, retained_mask, strict=True) if keep
        ]
        self._retained_weights = self.weights[retained_mask] / self.weights[retained_mask].sum()
        self.is_fixed = len(self.retained) == 1 and self.best_profile.is_fixed

    def compute_signed_root(self, x: Floats, log_odds: Floats, problems: Ints) -> Floats:
        roots = np.array(
            [profile.compute_signed_root(x, log_odds, problems) for profile in self.retained]
        )
        area = np.minimum(self._retained_weights @ special.ndtr(roots), 1)
        return np.asarray(np.clip(special.ndtri(area), -MAX_SIGNED_ROOT, MAX_SIGNED_ROOT))


class _SearchScale(NamedTuple):
    """A scale on which the signed root is nearly linear, with its root-finding settings."""

    #: Maps points on the scale, with their problem indices, to values.
    to_value: Callable[[Floats, Ints], Floats]
    origin: Floats
    step: Floats
    max_abs: float
    discontinuity: Discontinuity = Discontinuity.NONE


@np.errstate(all="ignore")
def compute_quantile_intervals(
    fits: Sequence[FittedDistribution], weights: Floats, p: Floats, level: float
) -> Intervals:
    """Compute the quantiles `p` and their confidence limits at `level`.

    A limit is the endpoint of the support if the data do not bound it, and NaN if the asymptotic
    theory does not apply.
    """
    if not all(fit.is_usable for fit in fits):
        return p * np.nan, p * np.nan, p * np.nan
    averaged = _AveragedProfile(fits, weights, level, len(p))
    quantiles = [profile.family.quantile(p, profile.theta) for profile in averaged.profiles]
    estimate = averaged.weights @ quantiles
    if averaged.is_fixed or not len(p):
        return estimate, estimate, estimate
    log_odds = -special.logit(np.tile(p, 2))
    to_value, origin, step, max_abs, discontinuity = _choose_search_scale(averaged, log_odds)

    def compute_root(points: Floats, problems: Ints) -> Floats:
        x = to_value(points, problems)
        return averaged.compute_signed_root(x, log_odds[problems], problems)

    crossing_points = find_crossings(
        compute_root, averaged.targets, origin, step, max_abs, discontinuity
    )
    lower, upper = to_value(crossing_points, np.arange(len(crossing_points))).reshape(2, -1) + 0.0
    # Round to 0 an estimate that is only rounding error, such as the median of symmetric values.
    zero_tolerance = 1e-9 * np.minimum(-lower, upper)
    estimate = np.where(np.abs(estimate) < np.nan_to_num(zero_tolerance, posinf=0), 0.0, estimate)
    return _extend_to_estimate(estimate, lower, upper)


def _extend_to_estimate(estimate: Floats, lower: Floats, upper: Floats) -> Intervals:
    """Extend the limits to contain `estimate`.

    A heavy-tailed fit with little weight can move the averaged estimate beyond a limit.
    """
    return estimate, np.minimum(lower, estimate), np.maximum(upper, estimate)


def _choose_search_scale(averaged: _AveragedProfile, log_odds: Floats) -> _SearchScale:
    best_profile = averaged.best_profile
    families = [profile.family for profile in averaged.retained]
    centre = best_profile.family.quantile(special.expit(-log_odds), best_profile.theta)
    shift = np.array([[1], [-1]]) * np.minimum(best_profile.estimate_log_odds_error(centre), 1) / 2
    probabilities = special.expit(-np.sinh(np.arcsinh(log_odds) + shift))
    below, above = best_profile.family.quantile(probabilities, best_profile.theta)
    if any(family.discrete for family in families):
        is_all_discrete = all(family.discrete for family in families)
        discontinuity = Discontinuity.STEP if is_all_discrete else Discontinuity.MIXED
        return _SearchScale(
            lambda points, _: points, centre, _sanitise_step(above - below), 2.0**52, discontinuity
        )
    if all(family.support[0] >= 0 for family in families):
        origin = np.clip(np.log(centre), -_MAX_LOG, _MAX_LOG)
        step = _sanitise_step(np.log(above / below))
        support_max = max(family.support[1] for family in families)
        return _SearchScale(
            lambda points, _: np.minimum(np.exp(points), support_max), origin, step, _MAX_LOG
        )
    standard_error = _sanitise_step(above - below)
    return _SearchScale(
        lambda points, problems: centre[problems] + 4 * standard_error[problems] * np.sinh(points),
        np.zeros_like(centre),
        np.full_like(centre, 0.25),
        60.0,
    )


def _sanitise_step(step: Floats) -> Floats:
    return np.where((step > 0) & np.isfinite(step), step, 1.0)


@np.errstate(all="ignore")
def compute_survival_intervals(
    fits: Sequence[FittedDistribution], weights: Floats, t: Floats, level: float
) -> Intervals:
    """Compute P(X > t) for each `t`, with confidence limits at `level`."""
    if not all(fit.is_usable for fit in fits):
        return t * np.nan, t * np.nan, t * np.nan
    averaged = _AveragedProfile(fits, weights, level, len(t))
    probabilities = special.expit(
        [profile.compute_log_odds(t, profile.theta) for profile in averaged.profiles]
    )
    estimate = np.minimum(averaged.weights @ probabilities, 1)
    if averaged.is_fixed or not len(t):
        return estimate, estimate, estimate
    x = np.tile(t, 2)
    best_profile = averaged.best_profile
    max_abs = float(np.arcsinh(_MAX_LOG))
    log_odds = best_profile.compute_log_odds(x, best_profile.theta)
    origin = np.clip(np.arcsinh(log_odds), -max_abs, max_abs)

    def compute_root(points: Floats, problems: Ints) -> Floats:
        return averaged.compute_signed_root(x[problems], np.sinh(points), problems)

    step = best_profile.estimate_log_odds_error(x)
    crossing_points = find_crossings(compute_root, averaged.targets, origin, step, max_abs)
    return _extend_to_estimate(estimate, *special.expit(np.sinh(crossing_points)).reshape(2, -1))
