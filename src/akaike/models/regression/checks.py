"""Probability integral transform (PIT) values for the rows of a regression."""

from collections.abc import Callable

import numpy as np

from akaike.core.designs import get_mean_design
from akaike.core.pit_values import (
    CheckResult,
    PitValues,
    ZeroCounts,
    compute_censored_cdf_bounds,
)
from akaike.core.response import Response
from akaike.data.columns import Column
from akaike.formula.design import find_factor_columns
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import UnavailableError
lazy from akaike.models.checks.thresholds import check_proportional_odds
lazy from akaike.models.regression.fit import InMemoryFit


def compute_cdf_bounds(response: Response, etas: list[Value]) -> tuple[Floats, Floats]:
    """Compute P(Y < y) and P(Y ≤ y) on the modelled scale."""
    family, y, w = response.family, response.values, response.precision
    if response.endpoints is not None:
        return compute_censored_cdf_bounds(
            lambda endpoint: np.asarray(family.cdf(endpoint, w, *etas)), response.endpoints
        )
    upper = np.asarray(family.cdf(y, w, *etas))
    if family.measure == "density":
        return upper, upper
    point_mass = np.where(family.discrete | (y == 0), np.exp(family.log_density(y, w, *etas)), 0.0)
    return np.maximum(upper - point_mass, 0.0), upper


def _get_applicable_checks(fit: InMemoryFit) -> set[str]:
    """Return the names of the checks that apply to `fit`.

    Binary and categorical responses and nonparametric baseline hazards fit any distribution.
    """
    family = fit.response.family
    if fit.response.has_single_trials or family.is_categorical or family.measure == "partial":
        return {"curvature"}
    names = {"distribution", "curvature", "variance"}
    if family.discrete or not family.has_dispersion:
        names.add("dispersion")
    if family.measure != "density" and "hurdle" not in fit.formula.parts:
        names.add("zeros")
    return names


def _count_zeros(fit: InMemoryFit, etas: list[Value]) -> ZeroCounts:
    response, counts = fit.response, fit.sample.counts

    def compute_zero_probability(_: Value, *predictors: Value) -> Floats:
        zeros = np.zeros(len(counts))
        return np.asarray(
            np.exp(response.family.log_density(zeros, response.precision, *predictors))
        )

    # Sampled random effects have no estimation error to subtract, so the test is conservative.
    errors = np.zeros((1, 1))
    if not fit.formula.random:
        errors = fit.solution_predictor.linearise(
            compute_zero_probability, fit.etas, fit.solution_predictor.compute_loadings(fit.design)
        )[1]
    estimation_variance = float(np.sum(np.sum(np.nan_to_num(errors) * counts, axis=1) ** 2))
    # A row whose predictor is undefined uses its observed indicator as its probability.
    is_zero = response.values == 0
    probabilities = compute_zero_probability(1.0, *etas)
    return ZeroCounts(
        float(counts @ is_zero),
        np.where(np.isnan(probabilities), is_zero, probabilities),
        estimation_variance,
    )


def _compute_sensitivity(response: Response, etas: list[Value]) -> Floats:
    family, link = response.family, response.link
    if family.variance is None:
        return np.sqrt(response.precision)
    variance = family.variance(link.mean(etas[0]), *etas[1:])
    return np.asarray(
        np.abs(link.mean_derivative(etas[0])) * np.sqrt(response.precision / variance)
    )


def _get_mean_design(fit: InMemoryFit) -> Floats:
    matrix: Floats = fit.design.matrix
    return matrix[: len(get_mean_design(fit.design).matrix)] if fit.formula.parts else matrix


def _get_predictor_columns(fit: InMemoryFit) -> dict[str, Column]:
    table = fit.sample.table
    factor_names = find_factor_columns(fit.formula)
    names = (
        name
        for term in fit.formula.get_part("").terms
        for node in term
        for name in node.iter_columns()
    )
    columns: dict[str, Column] = {}
    for name in dict.fromkeys(names):
        column = table.get_labels(name) if name in factor_names else table.get_column(name)
        columns[name] = column.take(fit.sample.positions)
    return columns


def _get_plot_axis(fit: InMemoryFit, etas: list[Value]) -> tuple[str, Floats]:
    if fit.measure == "partial":
        return "hazard ratio to the median row", np.exp(etas[0] - np.nanmedian(etas[0]))
    if not fit.sample.levels:
        mean = fit.distribution.compute_mean(fit.response.precision, *etas)
        if np.isfinite(mean).any():
            return f"fitted mean of {fit.sample.response}", mean
    return "linear predictor", etas[0]


def _get_specific_checks(
    fit: InMemoryFit, etas: list[Value]
) -> dict[str, Callable[[], CheckResult]]:
    if not (fit.response.family.is_ordered and len(etas) > 2 and fit.formula.terms):
        return fit.get_model_specific_checks()
    return {
        "proportional_odds": lambda: check_proportional_odds(
            fit.response, get_mean_design(fit.design), etas
        )
    }


def compute_pit_values(fit: InMemoryFit, rng: np.random.Generator) -> PitValues:
    fit.require_usable()
    if "perfect_fit" in fit.flags or np.isnan(fit.loglik):
        raise UnavailableError("it fits every row exactly, so it has no residuals")
    applicable_checks = _get_applicable_checks(fit)
    etas = fit.draw_posterior_etas(rng)
    etas = [np.broadcast_to(etas[0], len(fit.sample)), *etas[1:]]
    lower, upper = fit.compute_cdf_bounds(etas)
    return PitValues(
        lower,
        upper,
        frozenset(applicable_checks),
        _count_zeros(fit, etas) if "zeros" in applicable_checks else None,
        etas[0],
        _get_mean_design(fit),
        _compute_sensitivity(fit.response, etas),
        _get_predictor_columns(fit),
        fit.formula.columns,
        lambda: _get_plot_axis(fit, etas),
        _get_specific_checks(fit, etas),
    )
