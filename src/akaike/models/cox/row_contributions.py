"""Each row's increment to the partial likelihood of the others, in O(n log n) in total."""

import numpy as np
lazy from scipy.special import betaln, gammaln

from akaike.models.cox.objective import CoxObjective
from akaike.runtime.arrays import Floats, Ints

# Below this ratio, this many terms of the series of log(1 - x) are accurate to rounding error.
_MAX_SERIES_RATIO, _SERIES_TERM_COUNT = 1 / 8, 16
_POWERS = np.arange(1, _SERIES_TERM_COUNT + 1)[:, None]


def _build_block_levels(denominators: Floats) -> list[tuple[Floats, Floats]]:
    """Return the minimum denominator and the series relative to it, for blocks of 1, 2, 4, ..."""
    levels = [(denominators, np.ones(len(denominators)) / _POWERS)]
    while len(levels[-1][0]) > 1:
        minima, series = levels[-1]
        if len(minima) % 2:
            minima = np.append(minima, np.inf)
            series = np.pad(series, ((0, 0), (0, 1)))
        pair_minima = np.minimum(minima[::2], minima[1::2])
        series = series * (np.repeat(pair_minima, 2) / minima) ** _POWERS
        levels.append((pair_minima, series[:, ::2] + series[:, 1::2]))
    return levels


def _sum_log_reductions(risk: Floats, first: Ints, last: Ints, denominators: Floats) -> Floats:
    """Return Σ log(1 - risk / denominator) over each row's terms from `first` to `last`.

    A block is split where the series would converge slowly. That is rare, because few rows can have
    a large fraction of one risk set.
    """
    total = np.zeros(len(risk))
    rows = np.flatnonzero(first < last)
    block: Ints = np.zeros(len(rows), np.intp)
    levels = _build_block_levels(denominators)
    for level in range(len(levels) - 1, 0, -1):
        minima, series = levels[level]
        start = block << level
        ratio = risk[rows] / minima[block]
        resolved = (
            (first[rows] <= start)
            & (start + (1 << level) <= last[rows])
            & (ratio < _MAX_SERIES_RATIO)
        )
        sums = np.zeros(resolved.sum())
        for coefficients in series[::-1]:
            sums = (sums + coefficients[block[resolved]]) * ratio[resolved]
        total -= np.bincount(rows[resolved], sums, len(risk))
        rows = np.repeat(rows[~resolved], 2)
        block = (2 * block[~resolved, None] + np.arange(2)).ravel()
        overlaps = (block << level - 1 < last[rows]) & (block + 1 << level - 1 > first[rows])
        rows, block = rows[overlaps], block[overlaps]
    return total + np.bincount(rows, np.log1p(-risk[rows] / denominators[block]), len(risk))


def _sum_efron_log_denominators(
    other_risk: Floats, tied_risk: Floats, event_count: Floats
) -> Floats:
    """Return the summed log denominators of `event_count` tied events, by Efron's method."""
    step = tied_risk / event_count
    log_rising_factorial = (
        event_count * np.log(step)
        + gammaln(event_count)
        - betaln(other_risk / step + 1, event_count)
    )
    return np.where(
        event_count > 0,
        np.where(step > 0, log_rising_factorial, event_count * np.log(other_risk)),
        0.0,
    )


def compute_row_contributions(objective: CoxObjective, theta: Floats) -> Floats:
    """Return, for each counted row, ℓ(θ) minus ℓ(θ) without one copy of that row."""
    terms = objective.compute_terms(theta)
    eta = objective.compute_sorted_eta(theta)
    since, until = objective.risk_intervals
    counts = (objective.counts / objective.response.sample.count_unit)[objective.row_order]
    risk = np.exp(eta) * (counts > 0)
    event = objective.event[objective.row_order] & (counts > 0)
    strata = np.asarray(objective.response.sample.strata)[objective.row_order]
    event_strata = objective.event_keys // len(objective.distinct_times)
    until = np.minimum(until, np.searchsorted(event_strata, strata, "right"))
    term_starts = np.searchsorted(terms.time_index, np.arange(len(event_strata) + 2))
    time = since[event]
    tied_risk, event_counts = (
        np.bincount(time, values[event])[time] for values in (counts * risk, counts)
    )
    other_risk = np.maximum(terms.denominator[term_starts[time]] - tied_risk, 0)
    with np.errstate(all="ignore"):
        contributions = _sum_log_reductions(
            risk, term_starts[since + event], term_starts[until], terms.denominator
        )
        contributions[event] += eta[event] + _sum_efron_log_denominators(
            other_risk, tied_risk - risk[event], event_counts - 1
        )
        contributions[event] -= objective.sum_by_time(terms, np.log(terms.denominator))[time]
    return np.asarray(contributions[objective.inverse_order])
