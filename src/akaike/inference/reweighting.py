"""Reweight a ranking: confidence sets and stacking."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from akaike.core.held_out import Quantity, Split
from akaike.criteria.catalogue import get_cross_validation
from akaike.criteria.criterion import Criterion, RowLoss, Statistic
from akaike.criteria.folds import DefaultFolds, Folds, UnitFolds
from akaike.inference import mixture
from akaike.models.censoring import compute_event_probability
from akaike.models.regression.batch import has_independent_scalar_rows
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError, UnavailableError, format_count
from akaike.selection.model_average import Weighting
from akaike.selection.ranking_result import RankingResult

# The maximum number of held-out values that stacking stores at once (200 MB).
_MAX_HELD_OUT_VALUES = 25_000_000


def _apply_weighting(
    ranking: RankingResult,
    weighting: Weighting,
    call_suffix: str,
    notes: list[str],
    repeat_step: Callable[[RankingResult], RankingResult],
) -> RankingResult:
    """Return a ranking of the first rows, one for each weight in `weighting`.

    `repeat_step` applies the same reweighting to another ranking.
    """
    weights = weighting.weights
    table = ranking.table.head(len(weights)).assign(weight=weights, cumulative=np.cumsum(weights))
    scored, call = ranking.scored.take(slice(len(weights))), f"{ranking.call}.{call_suffix}"
    reweighted = replace(
        ranking, call=call, scored=scored, table=table, notes=[*ranking.notes, *notes]
    )
    reweighted.reweighting_steps = (*ranking.reweighting_steps, (len(ranking.table), repeat_step))
    reweighted.ensemble.weighting = weighting
    reweighted.ensemble.has_unknown_weights = ranking.ensemble.has_unknown_weights
    return reweighted


def build_confidence_set(ranking: RankingResult, level: float) -> RankingResult:
    ensemble, listed_count = ranking.ensemble, len(ranking.table)
    ensemble.require_weights()
    cumulative = ranking.table["cumulative"].to_numpy()
    row_count = int(np.argmax(cumulative >= level - 1e-12 * level)) + 1
    set_weight, previous_weighting = cumulative[row_count - 1], ensemble.weighting
    description = f"the {100 * level:.6g}% confidence set of {format_count(row_count, 'model')}"
    note = f"This is {description}, with {set_weight:.1%} of the weight"
    if previous_weighting is None and listed_count != ranking.n_models:
        note += (
            f" of the {listed_count:,} listed, and less of the whole space's: list more to widen it"
        )
    weighting = Weighting(
        ranking.table["weight"].to_numpy()[:row_count] / set_weight, description, ranking.is_stacked
    )
    notes = [f"{note}. Weights and averages are over the set."]
    repeat_step = partial(build_confidence_set, level=level)
    return _apply_weighting(ranking, weighting, f"confidence_set({level!r})", notes, repeat_step)


def _choose_held_out_criterion(ranking: RankingResult) -> Criterion:
    """Return the criterion to stack by.

    User-specified folds define which rows are dependent, so they take precedence over
    leave-one-out.
    """
    if ranking.criterion.is_held_out:
        return ranking.criterion
    scoring, grouped = ranking.scoring, ranking.sample.is_grouped
    scheme = scoring.fold_choice.scheme
    is_default_scheme = scheme in (DefaultFolds(), UnitFolds()) or (
        scheme == Folds() and not grouped
    )
    if is_default_scheme and ranking.get_fit(0).has_fast_loo:
        statistic, is_loss = Statistic.LEAVE_ONE_OUT, ranking.is_loss
    else:
        statistic, is_loss = Statistic.FOLDS, ranking.is_loss or scoring.has_split_units
    return get_cross_validation(statistic, RowLoss.SQUARED if is_loss else RowLoss.DEVIANCE)


def _compute_held_out(
    ranking: RankingResult, criterion: Criterion, shape: tuple[int, ...], row: int
) -> Floats:
    try:
        return ranking.get_scorer(row).get_held_out_values(criterion)[1]
    except UnavailableError:
        return np.full(shape, np.nan)


def _compute_held_out_in_batches(
    ranking: RankingResult, criterion: Criterion, models: Ints, shape: tuple[int, ...]
) -> Floats:
    """Compute held-out values by model, with NaN where a batch result is unreliable."""
    scorer, sample = ranking.get_scorer(0), ranking.sample.get_rows()
    quantity: Quantity = "mean" if criterion.is_loss else "log_density"
    result = np.full((len(models), *shape), np.nan)
    if not has_independent_scalar_rows(sample):
        return result
    if (splits := scorer.get_splits(criterion)) is None:
        is_scored = scorer.excluded_rows.get_scored_counts(criterion, sample) > 0
        for indices, batch in ranking.candidate_set.iter_batches(models):
            if (values := batch.compute_leave_one_out(quantity)) is None:
                break
            result[indices] = values[:, is_scored]
        return result

    def evaluate_fold(split: Split) -> Floats:
        rows = split.test[scorer.excluded_rows.get_test_counts(criterion, split) > 0]
        fold_values = np.full((len(models), len(rows)), np.nan)
        training_set = ranking.candidate_set.with_frequencies(
            split.get_training_counts(sample.counts)
        )
        for indices, batch in training_set.iter_batches(models) if len(rows) else ():
            if (values := batch.compute_pointwise(quantity, rows)) is None:
                break
            fold_values[indices] = values
        return fold_values

    return np.hstack(ranking.scoring.workers.map(evaluate_fold, splits, "Stacking"))


def _optimise_weights(
    ranking: RankingResult, criterion: Criterion, values: Floats, rows: Ints, row_weights: Floats
) -> Floats:
    sample = ranking.sample.get_rows()
    if not criterion.is_loss:
        if (impossible := np.isinf(values).all(axis=0)).any():
            name = sample.get_row_name(int(rows[impossible.argmax()]))
            raise InputError(
                f"Every model assigns zero density to {name} when it is held out, so no mixture "
                "has a density. Rank by a loss such as cv_mse, and stack that ranking."
            )
        return mixture.maximise_log_density(values, row_weights)
    y, loss = sample.get_observed(rows), ranking.scoring.loss
    if ranking.scoring.horizon is not None:
        y, censoring_weights = (column[rows] for column in ranking.scoring.horizon_outcomes)
        values = compute_event_probability(values)
        row_weights = row_weights * censoring_weights / (row_weights @ censoring_weights)
    if criterion.row_loss is RowLoss.CUSTOM:
        return mixture.minimise_custom_loss(
            values, row_weights, lambda mean: criterion.compute_losses(y, mean, loss)
        )
    solve = (
        mixture.minimise_absolute_error
        if criterion.row_loss is RowLoss.ABSOLUTE
        else mixture.minimise_squared_error
    )
    return solve((values - y).reshape(len(values), -1), row_weights.repeat(y[0].size))


def stack_models(ranking: RankingResult) -> RankingResult:
    criterion = _choose_held_out_criterion(ranking)
    rows, best_values, counts = ranking.get_scorer(0).get_held_out_values(criterion)
    model_count = min(len(ranking.table), max(_MAX_HELD_OUT_VALUES // best_values.size, 2))
    model_rows = np.flatnonzero(~np.isnan(ranking.scored.value[:model_count]))
    task = partial(_compute_held_out, ranking, criterion, best_values.shape)
    values = _compute_held_out_in_batches(
        ranking, criterion, ranking.scored.models[model_rows], best_values.shape
    )
    if (needs_refit := ~np.isfinite(values).reshape(len(values), -1).all(axis=1)).any():
        values[needs_refit] = ranking.scoring.workers.map(
            task, model_rows[needs_refit].tolist(), "Stacking"
        )
    is_defined = np.isfinite(values) if criterion.is_loss else values < np.inf
    is_stackable = is_defined.reshape(len(values), -1).all(axis=1)
    if not is_stackable.any():
        raise InputError(
            f"No model can predict every held-out row under {criterion}, so none can be stacked. "
            "Merge rare levels, or use fewer terms."
        )
    weights = np.zeros(model_count)
    weights[model_rows[is_stackable]] = _optimise_weights(
        ranking, criterion, values[is_stackable], rows, counts / counts.sum()
    )
    description = format_count(model_count, "model")
    notes = [
        f"The weights are stacked: of all mixtures of the {description} in the table, they give "
        f"the best {criterion}. They say what predicts well together, not which model is right.",
        *ranking.get_scorer(0).excluded_rows.get_notes([criterion], ranking.sample),
        *ranking.scoring.get_fold_notes([criterion]),
    ]
    if model_count < len(ranking.table):
        notes.append(f"With so many rows, only the first {description} could be stacked in memory.")
    if unstackable_count := int((~is_stackable).sum()):
        count_text = format_count(unstackable_count, "model")
        notes.append(f"{count_text} cannot predict every held-out row: weight 0.")
    notes = [note for note in notes if note not in ranking.notes]
    return _apply_weighting(
        ranking, Weighting(weights, description, True), "stack()", notes, stack_models
    )
