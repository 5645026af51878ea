"""Internal validation of a selection procedure by repeated selection in nested folds."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from akaike.core.held_out import Horizon, Quantity, Split
from akaike.core.sample import NO_INDEPENDENT_UNITS, Sample
from akaike.criteria.folds import Folds, UnitFolds, build_splits
from akaike.criteria.options import ScoringOptions
from akaike.criteria.units import (
    SPLIT_UNITS_REASON,
    compute_fold_mean_se,
    compute_mean_se,
    has_split_units,
)
from akaike.models.censoring import (
    compute_event_probability,
    compute_horizon_status,
    get_unsupported_reason,
)
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError, UnavailableError, format_count, format_list
from akaike.search.space import NO_TERM
from akaike.search.top_k import SearchOutcome
from akaike.selection.candidate_set import CandidateSet
from akaike.selection.ranking_result import RankingResult
from akaike.selection.selection_fit import (
    compute_row_values,
    get_quantity_index,
    predict_with_fallback,
    rerun_selection,
)
from akaike.selection.validation_result import HeldOutPredictions, ValidationResult
from akaike.validation.averaged import Averager, predict_average, predict_in_batches
from akaike.validation.evaluation import PAIRWISE_METRICS, compute_metrics
from akaike.validation.metrics import Metric
from akaike.validation.strata import (
    NO_BASELINE_NOTE,
    has_held_out_strata,
    has_small_strata,
    should_score_new_strata,
    split_strata,
)
from akaike.validation.survival_metrics import apply_survival_caveats

_MAX_PAIRWISE_FOLDS = 10


def build_held_out_predictions(
    sample: Sample,
    rows: Ints,
    values: Floats,
    counts: Floats,
    folds: Ints,
    source: str,
    scoring: ScoringOptions,
) -> HeldOutPredictions | None:
    """Build the predictions from the output of `compute_row_values`.

    For a categorical response, each level of each row is treated as a binary event.
    """
    mean = values[get_quantity_index("mean", sample)].T
    if sample.y is None or not len(rows) or not np.isfinite(mean).all():
        return None
    # A row that is predicted several times still counts as one observation.
    max_counts = np.zeros(len(sample))
    np.maximum.at(max_counts, rows, np.maximum(counts, sample.counts[rows]))
    row_weights = counts * max_counts[rows] / np.bincount(rows, counts)[rows]
    if level_count := len(sample.levels):
        events, name = sample.get_observed(rows).ravel(), f"a level of {sample.response}"
        weights, level_folds = row_weights.repeat(level_count), folds.repeat(level_count)
        return HeldOutPredictions(
            events, mean.ravel(), weights, level_folds, True, name, source, sample.levels
        )
    if isinstance(quantity := scoring.predicted_quantity, Horizon):
        if sample.endpoints is None or get_unsupported_reason(sample.endpoints):
            return None
        failed, censoring_weights = compute_horizon_status(
            sample.endpoints[:, rows], row_weights, quantity.time
        )
        is_observed, name = censoring_weights > 0, f"{sample.response} ≤ {quantity.time:g}"
        if not is_observed.any():
            return None
        observed_weight = row_weights[is_observed].sum()
        censoring_total = row_weights @ censoring_weights
        row_weights = row_weights * censoring_weights * observed_weight / censoring_total
        risks = compute_event_probability(mean[is_observed])
        return HeldOutPredictions(
            failed[is_observed],
            risks,
            row_weights[is_observed],
            folds[is_observed],
            True,
            name,
            source,
        )
    return HeldOutPredictions(
        sample.y[rows], mean, row_weights, folds, sample.is_binary, sample.response, source
    )


class MetricEstimate(NamedTuple):
    """The out-of-sample estimates of one metric: the table's columns after `apparent`."""

    honest: float = np.nan
    se: float = np.nan
    honest_averaged: float = np.nan


class SelectionTrial(NamedTuple):
    """The result of one repetition of the selection."""

    winner: Ints
    #: The mean and the log-density of the requested rows.
    values: Floats
    #: The number of those rows that a lower-ranked fallback model predicted.
    fallback_count: int
    is_exact: bool
    #: In a resample of groups: `values` conditional on the groups that were drawn.
    conditional_values: Floats | None = None
    #: The model average's `values` and then any `conditional_values`. Empty without weights.
    averaged_values: Sequence[Floats] = ()
    #: Whether that average omits models with non-negligible weight.
    is_truncated: bool = False


def _predict_winner(
    candidate_set: CandidateSet,
    outcome: SearchOutcome,
    rows: Ints,
    quantity: Quantity,
    new_groups: bool,
) -> SelectionTrial | str:
    winner, is_exact = outcome.scored.models[0], outcome.exact
    for _, batch_values in predict_in_batches(candidate_set, winner[None], rows):
        return SelectionTrial(winner, batch_values[0], 0, is_exact)
    fit = candidate_set.get_fit(winner)
    values, fallback_count, unpredicted_rows = predict_with_fallback(
        candidate_set, fit, rows, quantity, new_groups
    )
    if len(unpredicted_rows):
        row_name = candidate_set.sample.get_rows().get_row_name(int(unpredicted_rows[0]))
        return f"no model could predict {row_name}"
    conditional_values = (
        compute_row_values(fit, rows, quantity)[0]
        if new_groups and candidate_set.sample.is_grouped
        else None
    )
    return SelectionTrial(winner, values, fallback_count, is_exact, conditional_values)


def run_trial(
    candidate_set: CandidateSet,
    averager: Averager | None,
    counts: Floats,
    rows: Ints,
    copies_grouped: bool,
) -> SelectionTrial | str:
    """Repeat the selection with `counts` and predict `rows`, or return the failure message."""
    top = averager.model_limit if averager else 1
    if isinstance(selection := rerun_selection(candidate_set, counts, copies_grouped, top), str):
        return selection
    (resampled_set, outcome), quantity = selection, candidate_set.scoring.predicted_quantity
    # The data's groups represent new groups, because a resample's groups are only copies of them.
    resamples_groups = copies_grouped and resampled_set.sample.is_grouped
    new_groups = resamples_groups or should_score_new_strata(candidate_set)
    trial = _predict_winner(resampled_set, outcome, rows, quantity, new_groups)
    if isinstance(trial, str) or averager is None:
        return trial
    winner_values = (
        [trial.values]
        if trial.conditional_values is None
        else [trial.values, trial.conditional_values]
    )
    try:
        weighted = averager.compute_weights(resampled_set, outcome.scored)
    except InputError, UnavailableError:
        return trial._replace(averaged_values=[np.full_like(v, np.nan) for v in winner_values])
    averaged = winner_values
    if not np.array_equal(weighted.models, trial.winner[None]):
        group_modes = (new_groups, False)[: len(winner_values)]
        averages = predict_average(
            resampled_set,
            weighted,
            candidate_set.sample.get_rows().get_within_cluster_counts(),
            rows,
            quantity,
            group_modes,
        )
        # A row that no weighted model can predict takes the fallback value, as for the winner.
        pairs = zip(averages, winner_values, strict=True)
        averaged = [np.where(np.isnan(average), values, average) for average, values in pairs]
    return trial._replace(averaged_values=averaged, is_truncated=weighted.is_truncated)


def find_successes(outcomes: Sequence[object], noun: str, notes: list[str]) -> list[int]:
    failures = Counter(outcome for outcome in outcomes if isinstance(outcome, str))
    if failures:
        summary = (
            f"{failures.total():,} of {len(outcomes):,} {noun}s failed: "
            f"{failures.most_common(1)[0][0]}."
        )
        if failures.total() == len(outcomes):
            raise InputError(f"The selection cannot be validated. {summary}")
        notes.append(f"{summary} The figures are over the rest.")
    return [i for i, outcome in enumerate(outcomes) if not isinstance(outcome, str)]


def build_validation_result(
    ranking: RankingResult,
    trials: list[SelectionTrial],
    apparent: dict[str, Metric],
    honest: dict[str, MetricEstimate],
    averager: Averager | None,
    method: str,
    notes: list[str],
    predictions: HeldOutPredictions | None,
) -> ValidationResult:
    choices = ranking.candidate_set.choice_labels
    selected = np.concatenate([trial.winner[trial.winner != NO_TERM] for trial in trials])
    frequency = pd.Series(
        np.bincount(selected, minlength=len(choices)) / len(trials), choices, name="frequency"
    )
    if fallback_count := sum(trial.fallback_count for trial in trials):
        notes.append(
            f"The winner could not predict a held-out row {format_count(fallback_count, 'time')} "
            "(an unseen level, or aliasing), so the next model that could did so."
        )
    if not all(trial.is_exact for trial in trials):
        notes.append(
            "Some of the repeated searches reached the time limit, so their winners are not proven."
        )
    rows = {name: (metric.value, *honest[name]) for name, metric in apparent.items()}
    table = pd.DataFrame.from_dict(
        rows, orient="index", columns=["apparent", *MetricEstimate._fields]
    )
    if isinstance(ranking.scoring.predicted_quantity, Horizon):
        table = apply_survival_caveats(table, ranking, notes)
    if np.isinf(table["honest"]).any():
        notes.append("The deviance is infinite: a winner took an unseen row to be impossible.")
    if averager is not None and any(trial.is_truncated for trial in trials):
        notes.append(averager.describe_truncation())
    return ValidationResult(table.rename_axis("metric"), frequency, method, notes, predictions)


def compute_apparent_metrics(ranking: RankingResult) -> dict[str, Metric]:
    sample, best = ranking.sample.get_rows(), ranking.get_fit(0)
    rows = np.arange(len(sample))
    values = compute_row_values(best, rows, ranking.scoring.predicted_quantity)[0]
    return compute_metrics(best, sample, rows, values, sample.counts, ranking.scoring)


def report_missing_units(ranking: RankingResult, method: str) -> ValidationResult:
    apparent = {name: metric.value for name, metric in compute_apparent_metrics(ranking).items()}
    table = pd.DataFrame({"apparent": apparent, **MetricEstimate()._asdict()})
    frequency = pd.Series(np.nan, ranking.candidate_set.choice_labels, name="frequency")
    notes = [f"The selection cannot be validated so: {NO_INDEPENDENT_UNITS}."]
    return ValidationResult(
        table.rename_axis("metric"), frequency, method, notes, is_repeated=False
    )


def _run_fold_trial(
    candidate_set: CandidateSet, averager: Averager | None, split: Split
) -> SelectionTrial | str:
    counts = split.get_training_counts(candidate_set.sample.get_rows().counts)
    return run_trial(candidate_set, averager, counts, split.test, False)


class _FoldResults(NamedTuple):
    trials: list[SelectionTrial]
    estimates: dict[str, MetricEstimate]
    predictions: HeldOutPredictions | None
    averager: Averager | None
    #: Whether no fold has two rows whose responses can be compared.
    lacks_pairs: bool


def _run_folds(
    ranking: RankingResult, splits: list[Split], is_leave_one_out: bool, notes: list[str]
) -> _FoldResults:
    candidate_set = ranking.candidate_set
    sample = ranking.sample.get_rows()
    scoring = ranking.scoring
    averager = Averager.create(ranking, len(splits), max(len(split.test) for split in splits))
    task = partial(_run_fold_trial, candidate_set, averager)
    outcomes = scoring.workers.map(task, splits, "Validating")
    successes = find_successes(outcomes, "fold", notes)
    splits = [splits[i] for i in successes]
    trials = [o for o in outcomes if isinstance(o, SelectionTrial)]
    rows = np.concatenate([split.test for split in splits])
    is_row_wise = is_leave_one_out and not sample.is_grouped
    counts = sample.counts[rows] if is_row_wise else np.concatenate([s.test_counts for s in splits])
    fold = np.repeat(np.arange(len(splits)), [len(split.test) for split in splits])
    if splits_units := has_split_units(sample, splits):
        notes.append(f"The selection has no honest deviance: {SPLIT_UNITS_REASON}.")

    def compute_pooled_metrics(fold_values: list[Floats]) -> dict[str, Metric]:
        values = np.hstack(fold_values)
        if splits_units:
            values[1] = np.nan
        return compute_metrics(ranking.get_fit(0), sample, rows, values, counts, scoring, fold)

    def compute_standard_error(values: Floats) -> float:
        if is_leave_one_out:
            return compute_mean_se(sample, rows, values, counts)
        return compute_fold_mean_se(
            np.bincount(fold, values * counts) / np.bincount(fold, counts), splits, sample.n
        )

    pooled = compute_pooled_metrics([trial.values for trial in trials])
    estimates = {
        name: MetricEstimate(metric.value, compute_standard_error(metric.influence))
        for name, metric in pooled.items()
    }
    if averager is not None:
        for name, metric in compute_pooled_metrics(
            [trial.averaged_values[0] for trial in trials]
        ).items():
            estimates[name] = estimates[name]._replace(honest_averaged=metric.value)
    values = np.hstack([trial.values for trial in trials])
    predictions = build_held_out_predictions(
        sample, rows, values, counts, fold, "held-out rows", scoring
    )
    if "concordance" in pooled:
        lacks_pairs = bool(np.isnan(pooled["concordance"].value))
    else:
        lacks_pairs = sample.y is not None and not any(np.ptp(sample.y[s.test]) for s in splits)
    if is_row_wise:
        trials = [trials[i] for i in np.repeat(np.arange(len(trials)), counts.astype(np.intp))]
    return _FoldResults(trials, estimates, predictions, averager, lacks_pairs)


def _merge_folds(
    sample: Sample, scheme: object, splits: list[Split], seed: int
) -> list[Split] | None:
    """Return at most ten folds that each merge several `splits`, or None if not possible."""
    fold_count = min(len(splits) // 2, _MAX_PAIRWISE_FOLDS)
    if fold_count < 2 or any(split.train_counts is not None for split in splits):
        return None
    groups = scheme.groups if isinstance(scheme, Folds) else scheme
    if isinstance(groups, str) and any(len(split.test) > 1 for split in splits):
        return build_splits(Folds(fold_count, groups=groups), sample, seed, nested=True)
    return build_splits(UnitFolds(fold_count), sample, seed, nested=True)


def _replace_metrics(
    results: _FoldResults, source: _FoldResults | None, names: Sequence[str]
) -> _FoldResults:
    """Return `results` with the metrics `names` and the predictions of `source`.

    If `source` is None, those metrics become NaN and the predictions None.
    """
    replaced = {
        name: MetricEstimate() if source is None else source.estimates[name]
        for name in names
        if name in results.estimates
    }
    predictions = None if source is None else source.predictions
    return results._replace(estimates=results.estimates | replaced, predictions=predictions)


def run_nested_cross_validation(ranking: RankingResult, scheme: Any, seed: int) -> ValidationResult:
    """Validate by nested cross-validation. If `scheme` is None, use the ranking's folds."""
    sample, notes = ranking.sample.get_rows(), ranking.sample.get_leakage_notes()
    # An integer number of folds, or the default, partitions the independent units.
    by_strata = isinstance(scheme or ranking.scoring.cv, UnitFolds) and has_small_strata(sample)
    if scheme is None:
        scheme, fold_notes = (ranking.scoring.cv, ()) if by_strata else ranking.scoring.fold_choice
        notes += fold_notes
    by_strata = by_strata and scheme.groups is None and scheme.time is None
    fold_splits = (
        split_strata(scheme, sample, seed) if by_strata else build_splits(scheme, sample, seed)
    )
    if fold_splits is None and sample.crossed:
        return report_missing_units(ranking, "nested cross-validation")
    if fold_splits is None and not sample.is_grouped:
        splits = [Split(np.array([row]), np.ones(1)) for row in range(len(sample))]
    else:
        splits = fold_splits or ranking.get_fit(0).build_cluster_splits()
    results = _run_folds(ranking, splits, fold_splits is None, notes)
    # Each fit is biased against its held-out rows, so rows are compared only within a fold.
    is_too_fine = results.lacks_pairs or (fold_splits is None and len(splits) > _MAX_PAIRWISE_FOLDS)
    if is_too_fine and (names := [name for name in PAIRWISE_METRICS if name in results.estimates]):
        if (merged := _merge_folds(sample, scheme, splits, seed)) is None:
            notes.append(f"No fold has two rows to compare, so there is no {format_list(names)}.")
        else:
            notes.append(
                f"Rows are compared only within a fold, so {len(merged)} larger folds give "
                f"{format_list(names)}."
            )
            results = _replace_metrics(results, _run_folds(ranking, merged, False, notes), names)
    method = f"nested cross-validation with {len(splits):,} folds"
    if by_strata:
        method += " of whole strata"
    elif isinstance(scheme, Folds) and scheme.time is not None:
        method += " in time order"
    else:
        method += " of whole groups" * (sample.is_grouped and not has_split_units(sample, splits))
    if should_score_new_strata(ranking.candidate_set) and has_held_out_strata(sample, splits):
        notes.append(NO_BASELINE_NOTE)
        results = _replace_metrics(results, None, ["mse", "deviance"])
    trials, estimates, predictions, averager, _ = results
    apparent = compute_apparent_metrics(ranking)
    return build_validation_result(
        ranking, trials, apparent, estimates, averager, method, notes, predictions
    )
