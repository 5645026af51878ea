"""Build the shared model frame from incomplete data or from a list of imputed datasets."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from akaike.core.frame import ModelFrame, build_model_frame, get_imputable_columns
from akaike.criteria.options import ScoringOptions
from akaike.data.rows import find_missing_masks
from akaike.data.table import Table
from akaike.data.views import FilledTable
from akaike.formula.design import find_factor_columns
from akaike.formula.formula import Formula
from akaike.formula.groups import Groups
from akaike.imputation.analysis import build_analysis_models
from akaike.imputation.chains import ImputationProblem
from akaike.imputation.datasets import ImputedDatasets, Imputer
from akaike.imputation.variables import Variable, read_variable
from akaike.models.model import Model
from akaike.runtime.arrays import ALL
from akaike.runtime.errors import InputError, format_count, format_list

Roles = Collection[tuple[str, str]]


def _build_frame_with_note(data: ImputedDatasets, note: str) -> ModelFrame:
    return replace(data.frames[0], notes=[*data.template.notes, note], imputed_datasets=data)


def _build_external_frame(table: Table, formulas: Sequence[Formula], roles: Roles) -> ModelFrame:
    assert table.dataset_indices is not None
    combined_frame = build_model_frame(table, formulas, roles)
    dataset_count = int(table.dataset_indices[-1]) + 1
    counts = np.full((dataset_count, len(table) // dataset_count), np.nan)
    counts.flat[np.arange(len(table))[combined_frame.positions]] = combined_frame.counts
    is_retained = ~np.isnan(counts).any(axis=0)
    notes = [*table.notes, *(note for formula in formulas for note in formula.notes)]
    if not is_retained.any():
        raise InputError(
            "No row is complete in every table of data. Pass tables with no missing values."
        )
    if (counts != counts[0])[:, is_retained].any():
        raise InputError(
            "The tables in data differ in their frequencies. Use the same frequencies in each."
        )
    if not is_retained.all():
        dropped_count = int((~is_retained).sum())
        notes.append(
            f"Dropped {format_count(dropped_count, 'row')} of {len(is_retained):,} for a missing "
            "value or a weight of 0 in some table."
        )
    rows = np.arange(len(table)).reshape(dataset_count, -1)[:, is_retained]
    template = replace(combined_frame, counts=counts[0, is_retained], notes=notes)
    data = ImputedDatasets(table, rows, template)
    return _build_frame_with_note(
        data,
        f"The data are {dataset_count:,} completed tables: criteria are charged for the missing "
        "information, and estimates follow Rubin's rules. That assumes that the imputations are "
        "proper, as for values that are missing at random.",
    )


def _check_observed_count(variable: Variable) -> None:
    row_count = len(variable.values)
    observed_count = row_count - len(variable.missing_rows)
    if observed_count < max(min(10, row_count / 2), min(row_count / 20, 50)):
        raise InputError(
            f"Column {variable.name!r} has only {format_count(observed_count, 'value')} in "
            f"{row_count:,} rows, which is too few to impute from. Remove it from the formula."
        )


def _build_imputed_frame(
    table: Table, candidates: Sequence[tuple[Model, Formula]], roles: Roles, scoring: ScoringOptions
) -> ModelFrame:
    formulas = [formula for _, formula in candidates]
    names = get_imputable_columns(table, formulas, roles)
    frame = build_model_frame(table, formulas, roles, missing_allowed=names)
    # Expand frequencies, because each replicate of a row is imputed independently.
    rows = np.arange(len(table))[frame.positions][frame.build_sample().get_expanded_indices()]
    expanded_frame = replace(
        frame, table=FilledTable(table, rows, {}), positions=ALL, counts=np.ones(len(rows))
    )
    predictors = [read_variable(name, formulas, expanded_frame.table) for name in names]
    missing_counts = {p.name: len(p.missing_rows) for p in predictors if len(p.missing_rows)}
    if not missing_counts:
        return frame
    factor_columns = set[str]().union(*map(find_factor_columns, formulas))
    for name in names:  # Reject infinite values, even in rows with missing values.
        find_missing_masks(expanded_frame.table, [name], {name} & factor_columns)
    for predictor in (p for p in predictors if len(p.missing_rows)):
        _check_observed_count(predictor)
    groups = [term.group for formula in formulas for term in formula.random]
    groups += [formula.cluster for formula in formulas if formula.cluster]
    groupings = [
        Groups.from_nodes(nodes, expanded_frame.build_evaluator()).codes
        for nodes in dict.fromkeys(groups)
    ]
    analysis_models = build_analysis_models(candidates, expanded_frame)
    problem = ImputationProblem(expanded_frame, predictors, analysis_models, groupings)
    imputer = Imputer(problem, scoring.imputations, scoring.seed, scoring.workers)
    dataset_rows = np.tile(rows, (imputer.dataset_count, 1))
    data = ImputedDatasets(table, dataset_rows, expanded_frame, imputer)
    data = data.reimpute(expanded_frame.counts)
    description = format_list((f"{name} ({count:,})" for name, count in missing_counts.items()), 12)
    return _build_frame_with_note(
        data,
        f"Filled the missing values of {description} {len(data):,} times by chained equations that "
        "are compatible with the largest model. That assumes that they are missing at random.",
    )


def build_imputed_model_frame(
    table: Table, candidates: Sequence[tuple[Model, Formula]], roles: Roles, scoring: ScoringOptions
) -> ModelFrame:
    """Return the model frame of the first imputed dataset.

    Its `imputed_datasets` attribute holds all the datasets, unless no value was missing.
    """
    if table.dataset_indices is None:
        return _build_imputed_frame(table, candidates, roles, scoring)
    if scoring.imputations:
        raise InputError(
            "data is a list of tables, which are treated as already imputed. Omit missing='impute'."
        )
    return _build_external_frame(table, [formula for _, formula in candidates], roles)
