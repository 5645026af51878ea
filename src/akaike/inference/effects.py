"""Mean predictions over the fitted rows, with one or two columns set to grid values."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from akaike.core.fit import FittedModel
from akaike.core.predictor import Prediction, PredictionTarget, cap_inflated_df, get_target_range
from akaike.core.sample import SampleSummary
from akaike.formula.reference_grid import ReferenceGrid, build_grid_axes
from akaike.inference.averaging import average_means
from akaike.inference.targets import add_flat_curve_note
from akaike.prediction.wald import build_wald_prediction, compute_critical_value
from akaike.runtime.arrays import Ints
from akaike.runtime.errors import InputError, add_notes, format_list
from akaike.runtime.parallel import SERIAL, Workers
from akaike.search.estimates import Estimates, collect_effects, patch_estimates
from akaike.search.space import pack_models, unpack_models
from akaike.selection.ranking_result import RankingResult

# A sum over a model space rarely includes models with a larger delta.
_MAX_CACHED_DELTA, _MAX_CACHED_MODELS = 56.0, 1024
_UNDEFINED_MEAN_NOTE = (
    "effects gave no mean at some values: aliasing, the link or too heavy a tail leaves "
    "some row's prediction undefined there."
)


def _build_grid(
    fits: Sequence[FittedModel],
    predictors: Sequence[str],
    column: Any,
    at: Any,
    workers: Workers = SERIAL,
) -> ReferenceGrid:
    sample = fits[0].sample.get_rows()
    requested = [column] if isinstance(column, str) else column
    if not isinstance(requested, list | tuple) or len(requested) not in (1, 2):
        raise InputError(f"column must be the name of a column, or a list of two, not {column!r}.")
    if not predictors:
        raise InputError("effects needs a model with predictors. For a distribution, use quantile.")
    table, group_columns = sample.table, {name for fit in fits for name in fit.group_columns}
    # A column stays numeric if any model treats it as numeric.
    numeric_columns = {
        name for fit in fits for name in fit.predictors if name not in fit.factor_columns
    }
    factors = {
        table.resolve_name(name) for fit in fits for name in {*fit.factor_columns} - numeric_columns
    }
    predictor_columns = list(dict.fromkeys(map(table.resolve_name, predictors)))
    names = [table.resolve_name(name) for name in requested]
    if len(set(names)) < len(names):
        raise InputError(f"effects was given {names[0]!r} twice. Name two different columns.")
    for name in names:
        if name in group_columns:
            raise InputError(
                f"column {name!r} is only a grouping factor. For its effects, use a fit's "
                "random_effects."
            )
        if name not in predictor_columns:
            available = format_list(
                [predictor for predictor in predictor_columns if predictor not in group_columns], 12
            )
            raise InputError(f"{name!r} is not a predictor here. The predictors are {available}.")
    is_used = sample.counts > 0
    rows = np.arange(len(table))[sample.positions][is_used]
    fitted_columns = {
        name: table.get_column(name).take(rows) for name in predictor_columns if name not in factors
    }
    fitted_columns |= {
        name: table.get_labels(name).take(rows) for name in predictor_columns if name in factors
    }
    values = build_grid_axes(table, fitted_columns, names, at)
    weights = sample.counts * reduce(np.maximum, (fit.selected_fit.get_trials() for fit in fits))
    return ReferenceGrid(fitted_columns, weights[is_used], values, len(sample.levels), workers)


def _build_index(grid: ReferenceGrid, sample: SampleSummary) -> pd.Index:
    axes, names = [*grid.axes], [*grid.names]
    if sample.levels:
        axes, names = [*axes, pd.Index(sample.levels)], [*names, sample.response]
    if len(axes) == 1:
        return axes[0].rename(names[0])
    return pd.MultiIndex.from_product(axes, names=names)


def _build_ranking_grid(ranking: RankingResult, column: Any, at: Any) -> ReferenceGrid:
    ensemble = ranking.ensemble
    fits = ensemble.get_covering_fits()
    return _build_grid(fits, ensemble.predictors, column, at, ranking.scoring.workers)


def _build_cached_estimator(
    ranking: RankingResult, grid: ReferenceGrid, target: PredictionTarget | None
) -> Callable[[Ints], Estimates]:
    """Build an effect estimator that precomputes the highest-weight models in one call.

    The cache is used only if each call would have to encode all rows again.
    """
    ensemble, scored = ranking.ensemble, ranking.scored
    estimate_models = ensemble.get_estimator().build_effect_estimator(grid, target)
    is_near_best = scored.value < ensemble.best_value + _MAX_CACHED_DELTA
    if grid.is_cached or ranking.candidate_set.scope is None or ensemble.weighting is not None:
        return estimate_models
    cached_models = scored.models[is_near_best][:_MAX_CACHED_MODELS]
    if (full_model := ensemble.full_model) is not None:
        cached_models = pack_models(
            [*unpack_models(cached_models), *unpack_models(full_model)], full_model.shape[1]
        )
    cached_estimates = estimate_models(cached_models)
    cache_rows = {frozenset(terms): row for row, terms in enumerate(unpack_models(cached_models))}

    def estimate_with_cache(models: Ints) -> Estimates:
        rows = np.array(
            [cache_rows.get(frozenset(terms), -1) for terms in unpack_models(models)], np.intp
        )
        result = Estimates(*(field[rows] for field in cached_estimates))
        if (is_uncached := rows < 0).any():
            return patch_estimates(result, is_uncached, estimate_models(models[is_uncached]))
        return result

    return estimate_with_cache


def compute_fit_effects(
    fit: FittedModel,
    column: Any,
    at: Any,
    level: float,
    target: PredictionTarget | None,
    inflation: float,
    notes: list[str],
) -> pd.DataFrame:
    grid = _build_grid([fit], fit.predictors, column, at)
    mean, se = fit.with_inflation(inflation).compute_effect(grid, target)
    add_flat_curve_note(fit, target, notes)
    critical = compute_critical_value(
        level, cap_inflated_df(fit.get_effect_df(grid), fit.overdispersion_df, inflation)
    )
    prediction = build_wald_prediction(
        mean, se * inflation**0.5, critical, get_target_range(fit.mean_range, target), target
    )
    if np.isnan(mean).any():
        add_notes(notes, _UNDEFINED_MEAN_NOTE)
    return pd.DataFrame(
        np.transpose(prediction), _build_index(grid, fit.sample), Prediction._fields
    )


def compute_ranking_effects(
    ranking: RankingResult,
    column: Any,
    at: Any = None,
    level: float = 0.95,
    target: PredictionTarget | None = None,
    interval: str = "valid",
) -> pd.DataFrame:
    ensemble = ranking.ensemble
    ensemble.require_weights()
    grid = _build_ranking_grid(ranking, column, at)
    add_flat_curve_note(ranking.get_fit(0), target, ranking.notes)
    estimate_models = _build_cached_estimator(ranking, grid, target)
    full_model = ensemble.full_model

    def estimate_fit(fit: FittedModel) -> Estimates:
        if full_model is None or fit.has_corrected_errors or fit.sample.imputed_datasets:
            return collect_effects([fit], grid, target, corrected=True)
        return estimate_models(full_model)

    columns = average_means(
        ensemble, estimate_models, estimate_fit if interval == "valid" else None, level, target
    )
    if np.isnan(columns["estimate"]).any() and not ensemble.has_unknown_weights:
        add_notes(ranking.notes, _UNDEFINED_MEAN_NOTE)
    table = pd.DataFrame(columns, _build_index(grid, ranking.sample))
    return table.rename(columns={"estimate": "mean"})


def compute_top_model_effects(
    ranking: RankingResult,
    column: Any,
    at: Any = None,
    target: PredictionTarget | None = None,
    model_count: int = 10,
) -> pd.DataFrame:
    """Compute the mean effects of the best `model_count` models, one column per model."""
    grid, scored = _build_ranking_grid(ranking, column, at), ranking.scored
    top_models = scored.models[:model_count][~np.isnan(scored.value[:model_count])]
    estimate_models = ranking.ensemble.get_estimator().build_effect_estimator(grid, target)
    means = estimate_models(top_models).estimate
    index = _build_index(grid, ranking.sample)
    return pd.DataFrame(means.T, index, ranking.candidate_set.get_model_names(top_models))
