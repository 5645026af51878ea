"""Nonparametric estimates of the survival function from censored rows."""

import numpy as np

from akaike.runtime.arrays import Floats

_GRID_SIZE, _EM_ITERATIONS = 400, 500


def estimate_kaplan_meier(endpoints: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Return the distinct event times and the survival probability at each.

    `endpoints` contains each row's lower endpoint, upper endpoint and entry time. Rows must be
    exact or right-censored.
    """
    lower, upper, entry = endpoints
    exact = (lower == upper) & (counts > 0)
    times, time_indices = np.unique(lower[exact], return_inverse=True)

    def count_at_or_after(endpoint: Floats) -> Floats:
        """Count the rows whose `endpoint` is at or after each event time."""
        last = np.searchsorted(times, endpoint, side="right")
        return np.cumsum(np.bincount(last, counts, len(times) + 1)[:0:-1], dtype=float)[::-1]

    events = np.bincount(time_indices, counts[exact])
    at_risk = np.maximum(count_at_or_after(lower) - count_at_or_after(entry), events)
    return times, np.cumprod(1 - events / at_risk, dtype=float)


def estimate_turnbull(endpoints: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Return times and survival probabilities for arbitrary censoring intervals.

    Intended for plots: `endpoints`, as in `estimate_kaplan_meier`, are rounded to a grid.
    """
    lower, upper, entry = endpoints
    times = np.unique(endpoints[:2][np.isfinite(endpoints[:2])])
    times = times[np.unique(np.linspace(0, len(times) - 1, _GRID_SIZE).round().astype(np.intp))]
    # Cell j ends at times[j], and the last cell is unbounded.
    last, cell_count = np.searchsorted(times, upper), len(times) + 1
    first = np.minimum(np.searchsorted(times, lower, side="right"), last)
    entry_cell = np.minimum(np.searchsorted(times, entry, side="right"), first)
    keys, pattern_indices = np.unique(
        (first * cell_count + last) * cell_count + entry_cell, return_inverse=True
    )
    first, last, entry_cell = np.unravel_index(keys, (cell_count, cell_count, cell_count))
    counts = np.bincount(pattern_indices, counts).astype(np.float64)
    mass = np.full(cell_count, 1 / cell_count)
    for _ in range(_EM_ITERATIONS):
        cumulative_mass = np.r_[0, np.cumsum(mass)]
        interval_mass = cumulative_mass[last + 1] - cumulative_mass[first]
        interval_weights = counts / np.maximum(interval_mass, 1e-12)
        truncation_weights = counts / np.maximum(1 - cumulative_mass[entry_cell], 1e-12)
        increments = (
            np.bincount(first, interval_weights, cell_count + 1)
            - np.bincount(last + 1, interval_weights, cell_count + 1)
            - np.bincount(entry_cell, truncation_weights, cell_count + 1)
        )
        mass *= np.cumsum(increments)[:-1] + truncation_weights.sum()
        mass = np.maximum(mass, 0) / mass.sum()
    retained = mass[:-1] > 1e-2 / counts.sum()
    return times[retained], np.maximum(1 - np.cumsum(mass)[:-1], 0)[retained]


def estimate_survival_curve(endpoints: Floats, counts: Floats) -> tuple[str, Floats, Floats]:
    """Return the name of the applicable estimator, its times and survival probabilities."""
    if ((endpoints[0] == endpoints[1]) | (endpoints[1] == np.inf)).all():
        return "Kaplan–Meier", *estimate_kaplan_meier(endpoints, counts)
    return "Turnbull", *estimate_turnbull(endpoints, counts)
