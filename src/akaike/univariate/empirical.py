"""Distribution-free quantile intervals, used to widen the limits of a refuted quantile."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from scipy.special import betainc

from akaike.models.censoring import is_right_censored
from akaike.runtime.arrays import Floats
from akaike.univariate.fitted import FittedDistribution
from akaike.univariate.intervals import Intervals, compute_quantile_intervals

#: A fitted quantile outside the distribution-free interval of this level is refuted.
_REFUTING_LEVEL = 0.99
#: A fitted quantile is also refuted if its interval at this level is disjoint from the
#: distribution-free one.
_DISJOINT_LEVEL = 0.95


def _compute_beta_cdf(x: float, log_mean: float, log_moment_ratio: float) -> float:
    """Compute the beta CDF at `x`, given log E[W] and log(E[W²] / E[W]²)."""
    if log_mean == 0 or log_mean == -np.inf:
        return float(log_mean < 0)
    mean, complement = np.exp(log_mean), -np.expm1(log_mean)
    size = complement / (mean * np.expm1(log_moment_ratio)) - 1
    return float(betainc(mean * size, complement * size, x))


def _compute_log_moments(a: Floats, b: Floats | float) -> Floats:
    """Compute log E[W] and log(E[W²] / E[W]²) for W ~ Beta(a, b).

    Both are additive over independent factors.
    """
    with np.errstate(divide="ignore"):
        return np.array([-np.log1p(b / a), np.log1p(b / (a * (a + b + 1)))])


class _SurvivalCurve:
    """The product-limit estimate with beta product limits (Fay, Brittain and Proschan, 2013).

    Without censoring or truncation, its quantile limits are the binomial order statistics. Index j
    represents the interval from `times[j]` to `times[j + 1]`, and `times[0]` is `start`.
    """

    def __init__(
        self, stop: Floats, event_counts: Floats, counts: Floats, entry: Floats, start: float
    ) -> None:
        late_entries = entry[entry > start]
        times = np.unique(np.concatenate([stop[stop < np.inf], late_entries]))
        self.times = np.concatenate([[start], np.maximum(times, start), [np.inf]])

        def sum_by_time(values: Floats, weights: Floats) -> Floats:
            return np.bincount(np.searchsorted(times, values), weights, len(times) + 1)[:-1]

        changes = sum_by_time(late_entries, counts[entry > start]) - sum_by_time(stop, counts)
        at_risk = np.cumsum(np.append(counts[entry <= start].sum(), changes))
        events = sum_by_time(stop, event_counts)
        self._estimate = np.cumprod(np.append(1, 1 - events / np.maximum(at_risk[:-1], 1)))
        factors = _compute_log_moments(at_risk[:-1] - events + 1, events)
        self._upper = np.cumsum(np.pad(factors, ((0, 0), (1, 0))), axis=1)
        # The lower limit allows for one more event, in the smallest risk set so far.
        self._lower = self._upper + _compute_log_moments(np.minimum.accumulate(at_risk), 1.0)
        #: False if every row is left-truncated, so that the mass below the first entry is unknown.
        self.is_identified = bool(at_risk[0] > 0)

    def _find_time(self, log_moments: Floats, p: float, probability: float) -> float:
        """Return the first time at which survival is below 1 - `p` with `probability`."""
        index = bisect_left(
            range(log_moments.shape[1]),
            probability,
            key=lambda j: _compute_beta_cdf(1 - p, *log_moments[:, j]),
        )
        return float(self.times[index])

    def find_lower_limit(self, p: float, level: float) -> float:
        return self._find_time(self._lower, p, (1 - level) / 2)

    def find_upper_limit(self, p: float, level: float) -> float:
        return self._find_time(self._upper, p, (1 + level) / 2)

    def find_quantile(self, p: float) -> float:
        """Return the first time at which the estimate reaches 1 - `p`, or infinity."""
        return float(self.times[np.searchsorted(-self._estimate, (p - 1) * (1 + 1e-9))])


def _build_curves(fit: FittedDistribution, start: float) -> list[_SurvivalCurve]:
    """Build the survival curve of the observations, or two curves that bound it.

    Returns an empty list if there is no valid curve.
    """
    rows = np.flatnonzero(fit.sample.counts)
    observations, counts = fit.observations.take(rows), fit.sample.counts[rows]
    lower = observations.values
    upper = lower if observations.upper is None else observations.upper
    entry = np.full(len(rows), -np.inf) if observations.entry is None else observations.entry
    if is_right_censored(np.array([lower, upper])):
        is_event = lower == upper
        if fit.family.discrete or observations.rounded_ends:
            # A count censored at 5 is at risk up to 4, and one that enters at 5 is at risk at 5.
            lower, entry = lower - 0.5 * ~is_event, entry - 0.5
        entry = np.where(entry == lower, np.nextafter(entry, -np.inf), entry)
        return [_SurvivalCurve(lower, counts * is_event, counts, entry, start)]
    if (entry > start).any():
        return []
    # Each value lies between its endpoints, regardless of the censoring mechanism.
    return [_SurvivalCurve(end, counts, counts, entry, start) for end in (lower, upper)]


def _describe_quantile(curves: Sequence[_SurvivalCurve], p: float) -> str:
    low, high = curves[0].find_quantile(p), curves[-1].find_quantile(p)
    if low == np.inf:
        return "beyond the last event"
    if not curves[0].is_identified:
        return f"at most {high:.4g}"
    return f"{low:.4g}" if low == high else f"between {low:.4g} and {high:.4g}"


def compute_checked_quantiles(
    fits: Sequence[FittedDistribution], weights: Floats, p: Floats, level: float
) -> tuple[Intervals, list[str]]:
    """Return `compute_quantile_intervals`, widened where the data refute the estimate.

    Also returns a note for each element of `p`, which is empty unless its estimate is refuted.
    """
    estimate, lower, upper = map(np.array, compute_quantile_intervals(fits, weights, p, level))
    notes, best_fit = [""] * len(p), fits[int(weights.argmax())]
    start = min(fit.family.support[0] for fit in fits)
    end = max(fit.family.support[1] for fit in fits)
    if not (curves := _build_curves(best_fit, start)):
        return (estimate, lower, upper), notes
    margin = max(fit.observations.rounded for fit in fits) / 2
    # A weighted mean of integer quantiles represents the nearest integer.
    tolerance = max(margin, 0.5 * any(fit.family.discrete for fit in fits))

    def find_limits(probability: float, confidence: float) -> tuple[float, float]:
        low = curves[0].find_lower_limit(probability, confidence)
        return low, curves[-1].find_upper_limit(probability, confidence)

    def is_disjoint(limits: tuple[float, float], smallest: float, largest: float) -> bool:
        return largest < limits[0] - tolerance or smallest > limits[1] + tolerance

    def is_refuted(probability: float, value: float) -> bool:
        if not is_disjoint(limits := find_limits(probability, _DISJOINT_LEVEL), value, value):
            return False
        if is_disjoint(find_limits(probability, _REFUTING_LEVEL), value, value):
            return True
        _, (low,), (high,) = compute_quantile_intervals(
            fits, weights, np.array([probability]), _DISJOINT_LEVEL
        )
        return is_disjoint(limits, low, high)

    for index, probability in enumerate(p.tolist()):
        if is_refuted(probability, estimate[index]):
            low, high = find_limits(probability, level)
            lower[index] = np.fmin(lower[index], max(low - margin, start))
            upper[index] = np.fmax(upper[index], min(high + margin, end))
            notes[index] = (
                f"The data refute the fitted {probability:g} quantile, {estimate[index]:.4g}: the "
                f"empirical quantile is {_describe_quantile(curves, probability)}. Its limits are "
                "widened to contain the distribution-free interval."
            )
    return (estimate, lower, upper), notes
