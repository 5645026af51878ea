"""External validation of the selected model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.frame import ModelFrame
from akaike.core.held_out import Split
from akaike.core.sample import Sample
from akaike.criteria.options import ScoringOptions
from akaike.criteria.units import compute_mean_se, has_split_units
from akaike.data.rows import read_weight_column
from akaike.data.stacked import StackedTable
from akaike.data.table import Table, to_prediction_table
from akaike.formula.formula import Formula
from akaike.formula.terms import parse_formula
from akaike.imputation.datasets import get_imputed_datasets
from akaike.models.model import Model
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, add_notes, format_count, format_list
from akaike.selection import candidate_specs
from akaike.selection.candidate_set import CandidateList, CandidateSet
from akaike.selection.candidates import fit_candidates
from akaike.selection.ranking_result import RankingResult
from akaike.selection.selection_fit import Selection, compute_row_values
from akaike.selection.validation_result import ValidationResult
from akaike.validation.averaged import Averager, WeightedModels, predict_average
from akaike.validation.evaluation import compute_metrics
from akaike.validation.internal import (
    MetricEstimate,
    SelectionTrial,
    build_held_out_predictions,
    build_validation_result,
    compute_apparent_metrics,
)
from akaike.validation.metrics import Metric
from akaike.validation.strata import NO_BASELINE_NOTE, has_held_out_strata, should_score_new_strata

# Far below any numeric group label.
_UNUSED_LABEL = -1e14


def _stack_rows(ranking: RankingResult, external: Table) -> tuple[Table, str | None]:
    """Return the fitted rows followed by `external`, and the name of the frequency column."""
    sample = ranking.sample.get_rows()
    if (datasets := get_imputed_datasets(sample)) is None:
        return StackedTable(sample.table.take(sample.positions), external), ranking.frequencies
    # Frequencies are already expanded to rows in an imputed dataset.
    frequencies = None if datasets.imputer else ranking.frequencies
    return datasets.append_held_out_rows(external), frequencies


def _get_external_counts(ranking: RankingResult, external: Table, stacked: Sample) -> Floats:
    """Return the frequency in `external` of each row of `stacked`: 0 for a fitted row."""
    counts = np.ones(len(external))
    if ranking.frequencies is not None:
        counts = read_weight_column(external, ranking.frequencies, "frequencies", integer_only=True)
    datasets = get_imputed_datasets(stacked)
    rows = datasets.rows[0] if datasets else stacked.positions
    return np.append(np.zeros(len(ranking.sample)), counts)[rows]


def _refit_winner(ranking: RankingResult, external: Table) -> tuple[FittedModel, Floats]:
    """Refit the winner with `external` appended at count 0, and return it with their counts."""
    best = ranking.get_fit(0).selected_fit
    if (candidate := candidate_specs.get_candidate(ranking)) is None:
        raise InputError(
            "validate(data=...) requires a regression, an ak.Estimator or an ak.Likelihood fitted "
            f"to a table in memory, but {best.name} is none of those. Validate by folds."
        )
    table, frequencies = _stack_rows(ranking, external)
    scoring = replace(ranking.scoring, cv=None, imputations=0)
    (fit,), _, _ = fit_candidates([candidate], table, Model("", frequencies=frequencies), scoring)
    if not fit.is_usable:
        raise InputError(
            f"{best.name} cannot score the other data: {'; '.join(fit.flags.values())}."
        )
    if abs(fit.loglik - best.loglik) > 1e-3 + 1e-8 * abs(best.loglik):
        raise InputError(
            f"The fit of {best.name} changes when the other data are appended. Check that their "
            "response has the same coding, and their values the same units, as the fitted data."
        )
    return fit, _get_external_counts(ranking, external, fit.sample.get_rows())


def _refit_models(
    ranking: RankingResult, weighted: WeightedModels, external: Table
) -> tuple[CandidateSet, WeightedModels]:
    """Refit the ranking's models with `external` appended at count 0.

    Return the new candidate set, and `weighted` reindexed for it.
    """
    table, frequencies = _stack_rows(ranking, external)
    if ranking.entry_point == "select":
        selection = cast(Selection, ranking.candidate_specs[0])
        # Only the search's model space is needed, so it runs with the cheapest options.
        options = {**selection.options, "criterion": "aic", "cv": None, "top": 1, "within": None}
        options |= {"missing": "drop", "imputations": None, "frequencies": frequencies}
        search = selection.run(candidate_specs.get_formulas(ranking)[0].text, table, **options)
        return search.candidate_set, weighted
    rows = np.argmax(weighted.models == ranking.scored.models[:, 0], axis=1).tolist()
    if None in (candidates := [candidate_specs.get_candidate(ranking, row) for row in rows]):
        raise InputError("A candidate was fitted elsewhere, and cannot score other rows.")
    scoring = replace(ranking.scoring, cv=None, imputations=0)
    fits, names, _ = fit_candidates(candidates, table, Model("", frequencies=frequencies), scoring)
    indices = np.arange(len(fits))[:, None]
    return CandidateList(fits, names, ScoringOptions()), weighted._replace(models=indices)


def _compute_average_metrics(
    ranking: RankingResult,
    weighted: WeightedModels,
    external: Table,
    winner_row_count: int,
    notes: list[str],
) -> dict[str, Metric]:
    """Compute the model average's metrics on the rows of `external` that it can predict."""
    try:
        external = _with_new_groups(external, candidate_specs.get_formulas(ranking), notes)
        candidate_set, weighted = _refit_models(ranking, weighted, external)
    except InputError as error:
        notes.append(f"There is no honest_averaged, which needs every averaged model. {error}")
        return {}
    sample, scoring = candidate_set.sample.get_rows(), ranking.scoring
    counts = _get_external_counts(ranking, external, sample)
    if not len(rows := np.flatnonzero(counts)):
        notes.append("There is no honest_averaged: no other row is complete for every model.")
        return {}
    group_modes = (should_score_new_strata(ranking.candidate_set),)
    (values,) = predict_average(
        candidate_set, weighted, counts, rows, scoring.predicted_quantity, group_modes
    )
    is_known = np.isnan(values).sum(axis=0) == np.isnan(values).all(axis=1).sum()
    rows, values = rows[is_known], values[:, is_known]
    if not len(rows):
        return {}
    if len(rows) != winner_row_count:
        count_text = format_count(len(rows), "row")
        notes.append(f"honest_averaged is over the {count_text} that the average can predict.")
    best = candidate_set.get_fit(weighted.models[0])
    return compute_metrics(best, sample, rows, values, counts[rows], scoring)


def _with_new_groups(external: Table, formulas: Sequence[Formula], notes: list[str]) -> Table:
    """Add any absent grouping columns to `external`, with each row in a new group."""
    random = [term for formula in formulas for term in formula.random]
    groups = {name for term in random for node in term.group for name in node.iter_columns()}
    terms = [term for formula in formulas for term in formula.terms]
    fixed = {name for term in terms for node in term for name in node.iter_columns()}
    absent_columns = sorted(name for name in groups - fixed if not external.has_column(name))
    if not absent_columns:
        return external
    add_notes(
        notes,
        f"The other data lack {format_list(absent_columns)}, so each row is taken as a new group.",
    )
    labels = np.arange(len(external), dtype=np.float64) + _UNUSED_LABEL
    return external.with_frame(external.frame.assign(**dict.fromkeys(absent_columns, labels)))


def _with_grouping_units(ranking: RankingResult, combined: Sample, external: Table) -> Sample:
    """Group `combined` by the ranking's random terms whose columns are in `external`.

    These groups are the independent units even if the winner has no such term.
    """
    if not ranking.sample.is_grouped:
        return combined
    terms = (term for formula in candidate_specs.get_formulas(ranking) for term in formula.random)
    available_terms = tuple(
        t for t in terms if all(external.has_column(c) for n in t.group for c in n.iter_columns())
    )
    frame = ModelFrame(
        combined.table, combined.positions, combined.counts, [], random_terms=available_terms
    )
    return combined.with_units_of(frame.build_sample())


def run_external_validation(ranking: RankingResult, data: Any) -> ValidationResult:
    sample = ranking.sample
    predictors = (ranking.ensemble if sample.is_grouped else ranking.get_fit(0)).predictors
    external = to_prediction_table(data, [sample.response, *predictors], sample.table, [])
    notes = [f"In the other data: {note}" for note in external.notes]
    winner = candidate_specs.get_candidate(ranking)
    formulas = (
        [parse_formula(winner.formula, sample.table, [])] if winner and winner.formula else []
    )
    fit, counts = _refit_winner(ranking, _with_new_groups(external, formulas, notes))
    if should_score_new_strata(ranking.candidate_set):
        fit = fit.with_unseen_groups()
    rows = np.flatnonzero(counts)
    if dropped_count := len(external) - len(rows):
        notes.append(
            f"Left out {format_count(dropped_count, 'row')} of the other data's {len(external):,}, "
            "for missing values or a weight of 0."
        )
    values, available = compute_row_values(fit, rows, ranking.scoring.predicted_quantity)
    if (is_unknown := np.isnan(values[available]).any(axis=0)).any():
        notes.append(
            f"Left out {format_count(int(is_unknown.sum()), 'row')} that aliasing leaves "
            "undefined, such as "
            f"{fit.sample.get_rows().get_row_name(int(rows[is_unknown.argmax()]))}."
        )
    rows, values = rows[~is_unknown], values[:, ~is_unknown]
    if fit.measure == "partial":
        values[1] = np.nan
        notes.append("There is no deviance: a partial likelihood depends on the size of the data.")
    if not len(rows):
        raise InputError(f"No row of the other data can be scored. {' '.join(notes)}")
    combined = fit.sample.get_rows().with_frequencies(fit.sample.get_rows().counts + counts)
    counts = counts[rows]
    if has_split_units(combined, [Split(rows, counts)]):
        values[1] = np.nan
        notes.append("There is no deviance, as only whole groups that are new and nest have one.")
    metrics = compute_metrics(fit, fit.sample.get_rows(), rows, values, counts, ranking.scoring)
    averaged, is_truncated = metrics, False
    if (averager := Averager.create(ranking, 1, len(rows))) is None:
        averaged = {}
    else:
        weighted = averager.get_fitted_weights(ranking)
        if not np.array_equal(weighted.models, ranking.scored.models[:1]):
            averaged = _compute_average_metrics(ranking, weighted, external, len(rows), notes)
        is_truncated = weighted.is_truncated and bool(averaged)
    combined = _with_grouping_units(ranking, combined, external)
    honest = {
        name: MetricEstimate(
            metric.value,
            np.nan
            if combined.crossed
            else compute_mean_se(combined, rows, metric.influence, counts),
            averaged[name].value if name in averaged else np.nan,
        )
        for name, metric in metrics.items()
    }
    if np.isnan(values[1]).all():
        honest["deviance"] = MetricEstimate()
    trial = SelectionTrial(ranking.scored.models[0], values, 0, True, is_truncated=is_truncated)
    method = f"{format_count(round(counts.sum()), 'row')} of other data"
    fold_indices = np.zeros(len(rows), np.intp)
    predictions = build_held_out_predictions(
        fit.sample.get_rows(), rows, values, counts, fold_indices, "other data", ranking.scoring
    )
    split = Split(rows, counts, fit.sample.get_rows().counts)
    scores_new_strata = should_score_new_strata(ranking.candidate_set)
    if scores_new_strata and has_held_out_strata(fit.sample.get_rows(), [split]):
        notes.append(NO_BASELINE_NOTE)
        honest["mse"], predictions = MetricEstimate(), None
    apparent = compute_apparent_metrics(ranking)
    result = build_validation_result(
        ranking, [trial], apparent, honest, averager, method, notes, predictions
    )
    return replace(result, is_repeated=False)
