"""Model-averaged coefficients and predictions."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from akaike.core.fit import FittedModel
from akaike.core.predictor import AveragedModel, PredictionTarget, get_target_range
from akaike.families.links import Link
from akaike.formula.coefficient_aliases import build_alias_map
from akaike.formula.evaluate import Evaluator
from akaike.inference.alignment import check_codings, check_scales
from akaike.inference.intervals import (
    compute_valid_limits,
    find_plausible_models,
    list_coefficient_views,
)
from akaike.prediction.wald import compute_critical_value, get_interval_link
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.errors import UnavailableError, add_notes, format_list
from akaike.search.estimates import Estimates, collect_coefficients
from akaike.selection.candidate_specs import get_formulas
from akaike.selection.collinearity import get_vif_notes
from akaike.selection.ensemble import Ensemble
from akaike.selection.model_average import NEGLIGIBLE_WEIGHT, ModelAverage
from akaike.selection.ranking_result import RankingResult

INTERVAL_METHODS = ("valid", "unconditional")
_MISSING_SE_NOTE = (
    "Some estimates have no standard error or interval: models that hold over 0.1% of the weight "
    "give none there, as when a fit has no residual degrees of freedom."
)


class _AveragingMoments(NamedTuple):
    """Weighted sums for each quantity, taken about a centre to avoid cancellation."""

    present_weight: Floats
    absent_weight: Floats
    undefined_weight: Floats
    missing_se_weight: Floats
    first_moment: Floats
    second_moment: Floats
    variance_sum: Floats
    t_variance_sum: Floats


def _compute_moments(estimates: Estimates, weights: Floats, centre: Floats, level: float) -> Floats:
    estimate, se = estimates.estimate, estimates.se
    absent = (estimate == 0) & ~(se > 0)
    undefined = ~np.isfinite(estimate)
    present = ~(absent | undefined)
    missing_se = present & ~np.isfinite(se)
    shift = np.where(present, estimate - centre, 0.0)
    variances = np.where(present & ~missing_se, se * se, 0.0)
    dfs, df_indices = np.unique(estimates.df, return_inverse=True)
    t_ratios = compute_critical_value(level, dfs) / compute_critical_value(level, np.inf)
    t_factors = np.nan_to_num(t_ratios)[df_indices] ** 2
    mask_weights = [
        weights @ mask if mask.any() else np.zeros(len(centre))
        for mask in (present, absent, undefined, missing_se)
    ]
    variance_sums = weights @ variances, (weights * t_factors) @ variances
    return np.array([*mask_weights, weights @ shift, weights @ shift**2, *variance_sums])


def _compute_average(sums: Floats, centre: Floats, full: bool, inflation: float) -> Floats:
    """Return the average, its standard error, and that error scaled for a t interval."""
    moments = _AveragingMoments(*sums)
    absent_weight = moments.absent_weight if full else np.zeros(len(centre))
    with np.errstate(all="ignore"):
        weight = moments.present_weight + absent_weight
        shift = (moments.first_moment - absent_weight * centre) / weight
        mean = np.where(moments.present_weight > 0, centre + shift, 0 / weight)
        present_sum = (
            moments.second_moment
            - 2 * shift * moments.first_moment
            + shift**2 * moments.present_weight
        )
        between_model_sum = np.maximum(present_sum, 0) + absent_weight * mean**2
        within_model_sums = inflation * np.array([moments.variance_sum, moments.t_variance_sum])
        standard_errors = np.sqrt((between_model_sum + within_model_sums) / weight)
    max_ignored_weight = NEGLIGIBLE_WEIGHT * (
        moments.present_weight + moments.absent_weight + moments.undefined_weight
    )
    standard_errors[:, moments.missing_se_weight > max_ignored_weight] = np.nan
    return np.where(moments.undefined_weight > max_ignored_weight, np.nan, [mean, *standard_errors])


def _average_over_models[M: AveragedModel](
    ensemble: ModelAverage[M],
    estimate_models: Callable[[Ints], Estimates],
    level: float,
    full: bool,
) -> tuple[dict[str, Floats], Bools]:
    """Return the columns with unconditional limits, and which quantities any model has."""
    centre = np.nan_to_num(
        estimate_models(ensemble.scored.models[:1]).estimate[0], posinf=0, neginf=0
    )
    replicate_sums = ensemble.compute_sums(
        lambda models, weights: _compute_moments(estimate_models(models), weights, centre, level),
        len(centre),
        not full,
    )
    sums = np.sum(replicate_sums, axis=0)
    mean, se, t_scaled_se = _compute_average(sums, centre, full, ensemble.error_inflation)
    half_width = compute_critical_value(level, np.inf) * t_scaled_se
    columns = {"estimate": mean, "se": se, "lower": mean - half_width, "upper": mean + half_width}
    if len(replicate_sums) > 1:
        means = [_compute_average(replicate, centre, full, 1.0)[0] for replicate in replicate_sums]
        columns["mc_se"] = np.std(means, axis=0, ddof=1) / np.sqrt(len(replicate_sums))
    if ensemble.has_unknown_weights:
        columns = {name: np.full(len(centre), np.nan) for name in columns}
    moments = _AveragingMoments(*sums)
    return columns, moments.present_weight + moments.undefined_weight > 0


def _replace_limits(columns: dict[str, Floats], limits: Floats) -> dict[str, Floats]:
    """Return `columns` with `limits`, widened if necessary to contain the estimate."""
    mean = columns["estimate"]
    return columns | {"lower": np.minimum(limits[0], mean), "upper": np.maximum(limits[1], mean)}


def _find_never_estimated(
    ensemble: Ensemble, estimate_models: Callable[[Ints], Estimates]
) -> Bools:
    """Return a mask of the coefficients that are undefined in every model that has them.

    The models examined together cover every term.
    """
    plausible_models = find_plausible_models(ensemble)
    batch_estimates = [
        estimate_models(models).estimate
        for models in (plausible_models, ensemble.find_covering_models(plausible_models))
        if len(models)
    ]
    finite = np.isfinite(values := np.vstack(batch_estimates))
    return np.asarray(~finite.all(axis=0) & ~(finite & (values != 0)).any(axis=0))


def average_coefficients(
    ranking: RankingResult, full: bool, level: float, interval: str = "valid"
) -> pd.DataFrame:
    ensemble = ranking.ensemble
    ensemble.require_weights()
    check_scales(ensemble.get_representative_fits())
    name_lists, full_fit = ensemble.get_coefficient_name_lists(), ensemble.get_full_fit()
    aliases = build_alias_map(name_lists, ensemble.predictors)
    names = list(dict.fromkeys(aliases.values()))

    def estimate_models(models: Ints) -> Estimates:
        return ensemble.get_estimator().compute_coefficients(models, names, aliases)

    def estimate_fit(fit: FittedModel) -> Estimates:
        return collect_coefficients([fit], names, aliases, True)

    columns, is_present = _average_over_models(ensemble, estimate_models, level, full)
    reported_names = set(names)
    if full_fit is not None and full_fit.is_usable:
        # Constraints can exclude every model that uses an alternative coding of a term.
        reported_names = {
            *np.array(names)[is_present],
            *(aliases[name] for name in full_fit.get_identified_estimates()[0]),
        }
    check_codings(
        ([n for n in name_list if aliases[n] in reported_names] for name_list in name_lists),
        ensemble.predictors,
    )
    lacks_se = (
        (columns["estimate"] == 0) & (columns["se"] == 0) & np.isin(names, list(reported_names))
    )
    if lacks_se.any():
        lacks_se &= _find_never_estimated(ensemble, estimate_models)
    if interval == "valid":
        requested, views = ~np.isnan(columns["se"]), list_coefficient_views(ensemble, names)
        limits = compute_valid_limits(
            ensemble, estimate_models, estimate_fit, level, requested, views
        )
        columns = _replace_limits(columns, limits)
    if lacks_se.any():
        for name in ("se",) if interval == "valid" else ("se", "lower", "upper"):
            columns[name][lacks_se] = np.nan
        add_notes(
            ranking.notes,
            f"The average of {format_list(np.array(names)[lacks_se])} has no standard error: each "
            "diverges, or is not identified, in the low-weight models that have it.",
        )
    table = pd.DataFrame(columns, index=names).loc[[name in reported_names for name in names]]
    sample = ranking.sample
    with suppress(UnavailableError):
        evaluator = Evaluator(
            sample.table, sample.get_rows().positions, sample.get_rows().counts, {}
        )
        add_notes(ranking.notes, *get_vif_notes(get_formulas(ranking), evaluator))
    missing = table.index[table["estimate"].isna()]
    if incomparable := ensemble.find_incomparable_coefficients(list(table.index), full):
        table.loc[incomparable] = np.nan
        missing = missing.difference(incomparable, sort=False)
        add_notes(
            ranking.notes,
            f"There is no {'full' if full else 'conditional'} average of "
            f"{format_list(incomparable)}: an intercept is not 0 where its part is left out, and "
            "each family has its own dispersion.",
        )
    if len(missing) and not ensemble.has_unknown_weights:
        add_notes(
            ranking.notes,
            f"There is no {'full' if full else 'conditional'} average of {format_list(missing)}: "
            "each diverges, or is not identified, in models that hold over 0.1% of the weight, or "
            "is in no model with any weight.",
        )
    return table


def _append_link_scale(estimates: Estimates, link: Link | None, lower_bound: float) -> Estimates:
    if link is None:
        return estimates
    with np.errstate(all="ignore"):
        # An average of probabilities that are all 1 equals 1 only up to rounding error.
        mean = np.where(estimates.se > 0, estimates.estimate, estimates.estimate.round(12))
        eta = link.apply(mean - lower_bound)
        eta_se = estimates.se / link.mean_derivative(eta)
    # A separated model's mean of 0 has no standard error, and must be distinguished from an absent
    # coefficient.
    se = np.where(np.isnan(estimates.se), np.inf, estimates.se)
    df = np.tile(estimates.df, 2) if estimates.df.ndim > 1 else estimates.df
    return Estimates(np.c_[estimates.estimate, eta], np.c_[se, eta_se], df)


def average_means[M: AveragedModel](
    ensemble: ModelAverage[M],
    estimate_means: Callable[[Ints], Estimates],
    estimate_fit: Callable[[M], Estimates] | None,
    level: float,
    target: PredictionTarget | None = None,
) -> dict[str, Floats]:
    """Return the columns of the averaged mean, or of `target` if it is given.

    `estimate_means` returns the estimates by model. `estimate_fit` returns one model's estimates
    with corrected errors, for `valid` limits; if it is None, the limits are unconditional.
    """
    is_valid_interval = estimate_fit is not None
    fits = (
        ensemble.get_interval_representatives()
        if is_valid_interval
        else ensemble.get_representative_fits()
    )
    lows, highs = zip(*(get_target_range(fit.mean_range, target) for fit in fits), strict=True)
    low, high = min(lows), max(highs)
    link = None if low == -np.inf else get_interval_link((low, high), target)
    append_link_scale = partial(_append_link_scale, link=link, lower_bound=low)

    def estimate_models(models: Ints) -> Estimates:
        return append_link_scale(estimate_means(models))

    columns = _average_over_models(ensemble, estimate_models, level, True)[0]
    limits = np.array([columns["lower"], columns["upper"]])
    row_count = limits.shape[1] // (1 if link is None else 2)
    has_missing_se = (np.isnan(columns["se"]) & ~np.isnan(columns["estimate"]))[:row_count].any()
    if has_missing_se and (target is None or target.kind == "time"):
        add_notes(ensemble.notes, _MISSING_SE_NOTE)
    if estimate_fit is not None:
        requested = np.resize(~np.isnan(columns["se"][:row_count]), len(columns["se"]))
        limits = compute_valid_limits(
            ensemble,
            estimate_models,
            lambda model_fit: append_link_scale(estimate_fit(model_fit)),
            level,
            requested,
        )
    if link is not None:
        with np.errstate(over="ignore"):
            back_transformed = low + link.mean(limits[:, row_count:].ravel()).reshape(2, row_count)
        limits = np.where(
            np.isnan(back_transformed).all(axis=0), limits[:, :row_count], back_transformed
        )
    return _replace_limits(
        {name: values[:row_count] for name, values in columns.items()}, np.clip(limits, low, high)
    )
