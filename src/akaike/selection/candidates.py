"""Fit the candidates of `compare` to one model frame, and check their comparability."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from akaike.adapters.statsmodels import adapt_result, is_statsmodels
from akaike.core.fit import FittedModel
from akaike.core.frame import ModelFrame, build_model_frame, get_imputable_columns
from akaike.core.sample import Sample, SampleSummary
from akaike.criteria.folds import Folds, get_fold_columns
from akaike.criteria.options import ScoringOptions
from akaike.data.frames import is_record_list
from akaike.data.table import Table, to_table
from akaike.formula.formula import Formula
from akaike.formula.syntax import find_column_names
from akaike.formula.terms import parse_formula
from akaike.models.model import Candidate, Model
from akaike.runtime.errors import InputError, format_list
from akaike.selection.constraints import to_list
from akaike.selection.incidental_parameters import iter_incidental_parameter_notes
from akaike.selection.restarts import restart_candidates
lazy from akaike.imputation.candidates import fit_imputed_candidate
lazy from akaike.imputation.external_datasets import concatenate_datasets
lazy from akaike.imputation.frame_factory import build_imputed_model_frame

#: The fits, their labels, and the notes.
CandidateFits = tuple[list[FittedModel], list[str], list[str]]


def build_table(data: Any, models: Sequence[Model], scoring: ScoringOptions) -> Table:
    names = [name for model in models for name in find_column_names(model.formula)]
    names += [name for model in models for _, name in model.option_columns]
    names = list(dict.fromkeys([*names, *get_fold_columns(scoring.cv)]))
    if isinstance(data, list | tuple) and not is_record_list(data):
        return concatenate_datasets(data, names)
    return to_table(data, names)


def parse_model_formula(
    model: Model, table: Table, roles: Sequence[tuple[str, str]], scoring: ScoringOptions
) -> Formula:
    """Parse `model.formula`, where `.` excludes the columns of `roles` and of the folds."""
    reserved = [name for _, name in roles] + get_fold_columns(scoring.cv)
    formula = parse_formula(model.formula, table, reserved)
    if isinstance(scoring.cv, Folds) and scoring.cv.groups is not None:
        return replace(formula, fold_groups=scoring.cv.groups)
    return formula


def prepare_model_frame(
    table: Table,
    specs: Sequence[tuple[Model, Formula]],
    roles: Sequence[tuple[str, str]],
    scoring: ScoringOptions,
    external_indices: Collection[int] = (),
) -> ModelFrame:
    """Build the frame that all models share, dropping or imputing missing values.

    The `specs` at `external_indices` are placeholders for estimators.
    """
    if table.dataset_indices is None and not scoring.imputations:
        frame = build_model_frame(
            table, [formula for _, formula in specs], roles, (), scoring.workers
        )
    else:
        frame = build_imputed_model_frame(table, specs, roles, scoring)
    regression_specs = [spec for i, spec in enumerate(specs) if i not in external_indices]
    frame.notes.extend(iter_incidental_parameter_notes(regression_specs, frame))
    return frame


def _resolve_candidate(candidate: object, defaults: Model) -> Candidate | None:
    """Apply `defaults` to `candidate`.

    Return None for an externally fitted model, whose result holds all of the user's columns.
    """
    if isinstance(candidate, str):
        return replace(defaults, formula=candidate)
    if isinstance(candidate, Candidate):
        return candidate.with_options(defaults)
    if is_statsmodels(candidate):
        return None
    raise InputError(
        f"A {type(candidate).__name__} cannot be compared, as its parameters and rows cannot be "
        "counted. Give a formula, ak.Model, ak.Estimator, ak.Likelihood, a ranking from "
        "select or a fitted statsmodels model."
    )


def _build_labels(candidates: Sequence[Candidate | None], fits: Sequence[FittedModel]) -> list[str]:
    """Label each candidate by its formula, adding its family and a number if ambiguous."""
    labels = [fit.name for fit in fits]
    labels = [
        candidate.get_label(fit) if candidate and labels.count(fit.name) > 1 else fit.name
        for candidate, fit in zip(candidates, fits, strict=True)
    ]
    return [
        f"{name} ({labels[: i + 1].count(name)})" if labels.count(name) > 1 else name
        for i, name in enumerate(labels)
    ]


def _get_censoring_key(sample: SampleSummary, stratified: bool = True) -> object:
    """Return a key that is equal for samples whose likelihoods are of the same events."""
    if not isinstance(sample, Sample) or sample.endpoints is None:
        return None
    lower, upper, entry = sample.endpoints
    is_uncensored = (lower == upper).all() and (entry == -np.inf).all()
    codes = sample.strata if stratified else None
    strata = None if codes is None else pd.factorize(codes)[0].tobytes()
    endpoints = np.where(sample.endpoints == 0, -np.inf, sample.endpoints)
    return None if is_uncensored and strata is None else (endpoints.tobytes(), strata)


def has_comparable_likelihoods(fits: Sequence[FittedModel]) -> bool:
    """Return whether the likelihoods of `fits` share their events and their measure."""
    censoring_keys = {_get_censoring_key(fit.sample) for fit in fits if fit.has_likelihood}
    return (
        len(censoring_keys) < 2 and len({fit.measure for fit in fits if fit.is_usable} - {None}) < 2
    )


def check_comparable(
    fits: Sequence[FittedModel], labels: Sequence[str], scoring: ScoringOptions
) -> None:
    labelled_fits = list(zip(labels, fits, strict=True))
    first_name, first_fit = next(
        ((name, fit) for name, fit in labelled_fits if fit.sample.y is not None), labelled_fits[0]
    )
    names_by_levels = {
        fit.sample.levels: name for name, fit in labelled_fits if "mean" in fit.supported_quantities
    }
    if len(names_by_levels) > 1:
        pair_text = format_list(list(names_by_levels.values())[:2])
        if len(set(map(frozenset, names_by_levels))) == 1:
            raise InputError(
                f"{pair_text} put the levels of the response in different orders. Write the "
                "response the same way in each."
            )
        raise InputError(
            f"{pair_text} do not predict the same levels, so they cannot be ranked together. The "
            "ordinal and multinomial families rank only with each other."
        )
    for name, fit in labelled_fits:
        a, b = first_fit.sample, fit.sample
        if len(a) != len(b) or a.n != b.n:
            raise InputError(
                f"{first_name} was fitted to {a.n} rows of {a.response} and {name} to {b.n} rows "
                f"of {b.response}. Models of different data cannot be ranked: fit all to the same "
                "rows."
            )
        if (
            a.y is not None
            and b.y is not None
            and not np.allclose(a.y, b.y, rtol=1e-9, atol=1e-12 * np.abs(a.y).max())
        ):
            difference = (
                f"{a.response} and {b.response}"
                if a.response != b.response
                else f"other rows of {a.response}"
            )
            raise InputError(
                f"{first_name} and {name} model different data ({difference}), so they cannot be "
                "ranked together."
            )
    # A loss is independent of the strata, but depends on which rows are censored.
    names_by_censoring = {
        _get_censoring_key(fit.sample, stratified=False): name for name, fit in labelled_fits
    }
    if len(names_by_censoring) > 1 and any(criterion.is_loss for criterion in scoring.criteria):
        pair_text = format_list(list(names_by_censoring.values())[:2])
        raise InputError(
            f"{pair_text} differ in their censoring, so no loss can rank them together. Give them "
            "the same response."
        )
    names_by_likelihood = {
        _get_censoring_key(fit.sample): name for name, fit in labelled_fits if fit.has_likelihood
    }
    if len(names_by_likelihood) > 1 and not scoring.criterion.is_loss:
        pair_text = format_list(list(names_by_likelihood.values())[:2])
        raise InputError(
            f"{pair_text} differ in their censoring or their strata, or "
            "one has only a partial likelihood, so they cannot be ranked together by likelihood. "
            "Give them the same response and strata(), or rank by cv_mse with a horizon."
        )
    measures = {
        fit.measure: name
        for name, fit in labelled_fits
        if fit.measure is not None and fit.is_usable
    }
    if len(measures) > 1 and not scoring.criterion.is_loss:
        descriptions = {"mixed": "mixture of a probability at 0 and a density"}
        first_text, second_text = (
            f"{name} is a {descriptions.get(key, key)}" for key, name in [*measures.items()][:2]
        )
        raise InputError(
            f"The likelihood of {first_text} and that of {second_text}, so "
            "they cannot be ranked together by likelihood. Rank them by a loss such as cv_mse."
        )


def get_shared_roles(models: Sequence[Model]) -> list[tuple[str, str]]:
    if len({model.frequencies for model in models}) > 1:
        raise InputError(
            "All candidates must have the same frequencies, or they model different data."
        )
    return list(dict.fromkeys(role for model in models for role in model.option_columns))


def _fit_internal_candidates(
    candidates: Sequence[Candidate], data: Any, defaults: Model, scoring: ScoringOptions
) -> tuple[list[FittedModel], list[str]]:
    if data is None:
        raise InputError("These candidates need data: pass it as the data argument.")
    specs = [
        (candidate.formula, candidate.regression_spec)
        for candidate in candidates
        if candidate.formula is not None
    ]
    models = [regression or Model(text) for text, regression in specs]
    external_indices = [i for i, (_, regression) in enumerate(specs) if regression is None]
    table = build_table(data, models, scoring)
    roles = get_shared_roles([regression for _, regression in specs if regression] or [defaults])
    formulas = {
        model.formula: parse_model_formula(model, table, roles, scoring) for model in models
    }
    model_frame = None
    if table.dataset_indices is None and all(candidate.accepts_missing for candidate in candidates):
        formula_list = list(formulas.values())
        nullable_columns = get_imputable_columns(table, formula_list, roles)
        model_frame = build_model_frame(table, formula_list, roles, nullable_columns)
        unsupported_columns = {
            name
            for candidate in candidates
            for name in candidate.find_unsupported_columns(formulas, model_frame)
        }
        if unsupported_columns and scoring.imputations:
            model_frame = None
        elif unsupported_columns:
            model_frame = build_model_frame(
                table, formula_list, roles, set(nullable_columns) - unsupported_columns
            )
    if model_frame is None:
        pairs = [(model, formulas[model.formula]) for model in models]
        model_frame = prepare_model_frame(table, pairs, roles, scoring, external_indices)
    fits = [
        candidate.fit(formulas, model_frame, scoring.seed, scoring.workers)
        if model_frame.imputed_datasets is None
        else fit_imputed_candidate(candidate, formulas, model_frame, scoring.seed, scoring.workers)
        for candidate in candidates
    ]
    if defaults.weights is not None and external_indices:
        model_frame.notes.append(
            "Precision weights apply to the regressions, and not to an Estimator."
        )
    return restart_candidates(fits), model_frame.notes


def list_candidates(candidates: Any) -> list[Any]:
    return to_list(candidates.values() if isinstance(candidates, Mapping) else candidates)


def resolve_candidates(candidates: Any, defaults: Model) -> list[Candidate | None]:
    return [_resolve_candidate(candidate, defaults) for candidate in list_candidates(candidates)]


def fit_candidates(
    candidates: Any,
    data: Any,
    defaults: Model,
    scoring: ScoringOptions,
    fit_internal: Callable[..., tuple[list[FittedModel], list[str]]] = _fit_internal_candidates,
) -> CandidateFits:
    if not (inputs := list_candidates(candidates)):
        raise InputError("There are no candidates to compare.")
    specs = resolve_candidates(inputs, defaults)
    internal = [candidate for candidate in specs if candidate]
    internal_fits, notes = fit_internal(internal, data, defaults, scoring) if internal else ([], [])
    fits = [
        internal_fits.pop(0) if spec else adapt_result(item)
        for spec, item in zip(specs, inputs, strict=True)
    ]
    is_named = isinstance(candidates, Mapping)
    labels = list(map(str, candidates)) if is_named else _build_labels(specs, fits)
    check_comparable(fits, labels, scoring)
    if grouped_sample := next((fit.sample for fit in fits if fit.sample.is_grouped), None):
        # Externally fitted models.
        for fit in (fit for fit in fits if not fit.sample.is_grouped):
            fit.sample = fit.sample.get_rows().with_units_of(grouped_sample.get_rows())
    return fits, labels, [*notes, *(note for fit in fits for note in fit.notes)]
