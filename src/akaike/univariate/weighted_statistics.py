"""Weighted statistics of samples that are sorted along their last axis."""

import numpy as np

from akaike.runtime.arrays import Floats


def weighted_sum(x: Floats, w: Floats) -> Floats:
    # Avoid vecdot: BLAS would start threads for sums that take microseconds.
    total: Floats = np.einsum("...j,...j->...", x, w)
    return total


def weighted_mean(x: Floats, w: Floats) -> Floats:
    means: Floats = (weighted_sum(x, w) / w.sum(-1))[..., None]
    return means


def compute_mean_and_sd(x: Floats, w: Floats) -> tuple[Floats, Floats]:
    mean = weighted_mean(x, w)
    # Scale by the range: squared raw deviations could overflow or underflow.
    span = x[..., -1:] - x[..., :1]
    return mean, np.where(span > 0, span * np.sqrt(weighted_mean(((x - mean) / span) ** 2, w)), 0.0)


def weighted_quantile(x: Floats, w: Floats, fraction: float) -> Floats:
    """Return the first value whose cumulative weight reaches `fraction` of the total."""
    cumulative_weight = np.cumsum(w, -1)
    target_weight = fraction * cumulative_weight[..., -1:]
    index = np.argmax(cumulative_weight >= target_weight, axis=-1, keepdims=True)
    return np.take_along_axis(x, index, -1)


def compute_median_and_spread(x: Floats, w: Floats) -> tuple[Floats, Floats]:
    """Compute the median and half the interquartile range.

    If ties make the interquartile range 0, the mean absolute deviation is used instead.
    """
    lower, median, upper = (weighted_quantile(x, w, fraction) for fraction in (0.25, 0.5, 0.75))
    mean_deviation = weighted_mean(np.abs(x - median), w)
    return median, np.where(upper > lower, (upper - lower) / 2, mean_deviation)


def compute_leave_one_out_sums(x: Floats, w: Floats) -> Floats:
    """Compute Σ w x without one copy of each value of `x`.

    Uses prefix and suffix sums instead of subtraction, so an outlier causes no cancellation.
    """
    terms = x * w
    totals = x * (w - 1)
    totals[..., 1:] += np.cumsum(terms[..., :-1], -1)
    totals[..., :-1] += np.cumsum(terms[..., :0:-1], -1)[..., ::-1]
    return totals
