"""Diagnostics of a Cox model: its residuals and the proportional hazards test."""

import numpy as np
lazy from scipy.special import chdtrc

from akaike.core.pit_values import CheckResult
from akaike.models.cox.solution import CoxSolution
from akaike.numerics.survival import estimate_kaplan_meier
from akaike.runtime.arrays import Floats


def compute_cdf_bounds(solution: CoxSolution) -> tuple[Floats, Floats]:
    """Return the bounds of each row's CDF value.

    An event lies within the baseline hazard's step at its time, and a censored row lies beyond it.
    """
    objective, terms = solution.objective, solution.get_terms()
    since, until = objective.risk_intervals
    event = objective.event[objective.row_order]
    steps = 1 / terms.denominator
    hazard = objective.accumulate_by_time(terms, steps)
    step = objective.sum_by_time(terms, steps)
    exposure = hazard[since] - hazard[until]
    hazard_bounds = np.array([exposure - event * step[since], np.where(event, exposure, np.inf)])
    risk = np.exp(objective.compute_sorted_eta(solution.theta))
    lower, upper = -np.expm1(-hazard_bounds * risk)[:, objective.inverse_order]
    return lower, upper


def _compute_failure_fractions(solution: CoxSolution) -> Floats:
    """Return the Kaplan-Meier fraction that has failed before each event time."""
    sample = solution.objective.response.sample
    assert sample.endpoints is not None
    times, survival = estimate_kaplan_meier(sample.endpoints, sample.counts)
    _, event_times = solution.objective.event_strata_and_times
    return np.asarray(1 - np.r_[1.0, survival][np.searchsorted(times, event_times)])


def check_proportional_hazards(solution: CoxSolution) -> CheckResult:
    """Run Grambsch and Therneau's score test for a time trend in every coefficient."""
    objective = solution.objective
    free = solution.free
    terms = solution.get_terms()
    transformed_times = _compute_failure_fractions(solution)
    transformed_times -= transformed_times[terms.time_index].mean()
    g = transformed_times[terms.time_index]
    means = terms.means[free]
    x = objective.matrix[1:][free].take(objective.row_order, axis=1)
    counts = (objective.counts / solution.sample.count_unit)[objective.row_order]
    risk = counts * np.exp(objective.compute_sorted_eta(solution.theta))
    information, cross_information, time_information = (
        (x * (risk * objective.aggregate_by_row(terms, w)[1])) @ x.T - (means * w) @ means.T
        for w in (np.ones(len(g)), g, g * g)
    )
    events = counts * objective.event[objective.row_order]
    score = x @ (events * np.append(transformed_times, 0)[objective.risk_intervals[0]]) - means @ g
    inverse_information = np.linalg.pinv(information, hermitian=True)
    variance = time_information - cross_information @ inverse_information @ cross_information
    if not np.isfinite(variance).all() or g.std() < 1e-9:
        return CheckResult(np.nan, np.nan, "The events have too few times")
    statistic = float(
        score @ np.linalg.pinv(variance, hermitian=True) @ score * solution.sample.count_unit
    )
    layout = solution.layout
    column = free[np.nanargmax(score**2 / np.diag(variance))]
    term = solution.formula.terms[np.searchsorted(layout.starts, column, side="right") - 1]
    clause = f"The hazard ratio of {layout.names[column]} changes with time"
    p = float(chdtrc(len(free), statistic))
    return CheckResult(statistic, p, clause, next(iter(term[0].iter_columns())))
