"""A selection procedure as a single model, whose refit repeats the selection."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.frame import ModelFrame
from akaike.core.held_out import PointwiseValues, Quantity
from akaike.core.predictor import PredictionTarget, Predictor
from akaike.core.sample import Sample, SampleSummary
from akaike.formula.reference_grid import ReferenceGrid
from akaike.models.model import Candidate, Formulas, Model
from akaike.runtime.arrays import ALL, Floats, Ints, RowIndexer
from akaike.runtime.errors import InputError, UnavailableError
from akaike.runtime.parallel import Workers
from akaike.search.top_k import SearchOutcome
from akaike.selection.candidate_set import CandidateSet
lazy from akaike.imputation.datasets import get_imputed_datasets
lazy from akaike.selection.ranking_result import RankingResult


def get_quantity_index(quantity: Quantity, sample: SampleSummary) -> Ints | int:
    """Return the index or indices of `quantity` in the result of `compute_row_values`."""
    by_level = quantity == "mean" and sample.levels
    return 2 + np.arange(len(sample.levels)) if by_level else int(quantity == "log_density")


def compute_row_values(
    fit: FittedModel, rows: Ints, mean_quantity: Quantity
) -> tuple[Floats, list[int]]:
    """Return the mean and log-density of `rows`, and the indices that `fit` supports.

    A categorical response has no single mean, so the probability of each level follows.
    `mean_quantity` is the mean, or its substitute for a censored response.
    """
    values, available_indices = np.full((2 + len(fit.sample.levels), len(rows)), np.nan), []
    quantities: list[Quantity] = [mean_quantity, "log_density"]
    for quantity in quantities:
        try:
            quantity_values = fit.compute_pointwise([quantity], rows)[quantity]
            indices = get_quantity_index(quantity, fit.sample)
            values[indices] = quantity_values.T
            available_indices += np.atleast_1d(indices).tolist()
        except UnavailableError:
            pass
    return values, available_indices


def _iter_runners_up(candidate_set: CandidateSet) -> Iterator[Ints]:
    seen_count = 1
    for top in (16, 512, 16_384):
        scored = candidate_set.rank_models(top).raise_if_interrupted().scored
        yield from scored.models[seen_count:][~np.isnan(scored.value[seen_count:])]
        if (seen_count := len(scored.value)) < top:
            return


def predict_with_fallback(
    candidate_set: CandidateSet,
    best_fit: FittedModel,
    rows: Ints,
    mean_quantity: Quantity,
    new_groups: bool = False,
) -> tuple[Floats, int, Ints]:
    """Compute the row values of `rows`, each from the best model that can predict it.

    Return the values, the number of rows that `best_fit` cannot predict, and the rows that no model
    can predict.
    """
    values, available_indices = compute_row_values(
        best_fit.with_unseen_groups() if new_groups else best_fit, rows, mean_quantity
    )
    missing_rows = np.flatnonzero(np.isnan(values[available_indices]).any(axis=0))
    fallback_count = len(missing_rows)
    for model in _iter_runners_up(candidate_set) if fallback_count else ():
        fit = candidate_set.get_fit(model)
        if new_groups:
            fit = fit.with_unseen_groups()
        values[:, missing_rows] = compute_row_values(fit, rows[missing_rows], mean_quantity)[0]
        is_missing = np.isnan(values[available_indices][:, missing_rows]).any(axis=0)
        missing_rows = missing_rows[is_missing]
        if not len(missing_rows):
            break
    return values, fallback_count, rows[missing_rows]


def rerun_selection(
    candidate_set: CandidateSet, counts: Floats, copies_grouped: bool, top: int = 1
) -> tuple[CandidateSet, SearchOutcome] | str:
    """Rerun `candidate_set` with row frequencies `counts`.

    Return the new set and its best `top` models, or a message if the selection fails.
    """
    try:
        reweighted = candidate_set.with_frequencies(counts, copies_grouped)
        outcome = reweighted.rank_models(top).raise_if_interrupted()
    except (InputError, UnavailableError) as error:
        return str(error).rstrip(".")
    if np.isnan(outcome.scored.value[0]):
        return f"no model had a defined {candidate_set.scoring.criterion}"
    return reweighted, outcome


class SelectionFit(FittedModel):
    """The fit of a selection procedure.

    The best model's k does not account for the search, so only held-out criteria can score it.
    """

    sample: Sample
    k = loglik = np.nan
    has_likelihood = False

    def __init__(
        self, name: str, candidate_set: CandidateSet, best_fit: FittedModel, sample: Sample
    ) -> None:
        self.name, self.sample, self.flags = name, sample, {}
        self._candidate_set, self.best_fit = candidate_set, best_fit
        self.has_corrected_errors = best_fit.has_corrected_errors
        self.measure, self.mean_range = best_fit.measure, best_fit.mean_range
        self.supported_quantities = best_fit.supported_quantities

    def compute_pointwise(
        self, quantities: Collection[Quantity], rows: RowIndexer = ALL
    ) -> PointwiseValues:
        if not self.is_usable:
            return super().compute_pointwise(quantities, rows)
        best_values = self.best_fit.compute_pointwise(quantities, rows)
        if not any(np.isnan(values).any() for values in best_values.values()):
            return best_values
        mean_quantity: Quantity = next(
            (quantity for quantity in quantities if quantity != "log_density"), "mean"
        )
        values = predict_with_fallback(
            self._candidate_set, self.best_fit, np.arange(len(self.sample))[rows], mean_quantity
        )[0]
        return {
            quantity: values[get_quantity_index(quantity, self.sample)].T for quantity in quantities
        }

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        return self.compute_pointwise(["log_density"], rows)["log_density"]

    def mean(self, rows: RowIndexer = ALL) -> Floats:
        return self.compute_pointwise(["mean"], rows)["mean"]

    def _reselect(self, counts: Floats, copies_grouped: bool) -> FittedModel:
        result = rerun_selection(self._candidate_set, counts, copies_grouped)
        if isinstance(result, str):
            sample = self.sample.with_frequencies(counts)
            failed_fit = SelectionFit(self.name, self._candidate_set, self.best_fit, sample)
            failed_fit.flags["not_converged"] = result
            return failed_fit
        candidate_set, best_model = result[0], result[1].scored.models[0]
        return SelectionFit(
            self.name,
            candidate_set,
            candidate_set.get_fit(best_model),
            candidate_set.sample.get_rows().with_units_of(self.sample),
        )

    def refit(self, counts: Floats) -> FittedModel:
        return self._reselect(counts, self.sample.copies_grouped)

    def refit_bootstrap(self, counts: Floats) -> FittedModel:
        return self._reselect(counts, True)

    @property
    def selected_fit(self) -> FittedModel:
        return self.best_fit

    @property
    def predictors(self) -> Sequence[str]:
        return self.best_fit.predictors

    @property
    def error_df(self) -> float:  # type: ignore[override]
        return self.best_fit.error_df

    def get_predictor(self) -> Predictor:
        return self.best_fit.get_predictor()

    def compute_effect(
        self, grid: ReferenceGrid, target: PredictionTarget | None = None
    ) -> tuple[Floats, Floats]:
        return self.best_fit.compute_effect(grid, target)

    def get_effect_df(self, grid: ReferenceGrid) -> Floats | float:
        return self.best_fit.get_effect_df(grid)

    def get_uncorrected(self) -> Self:
        clone = copy(self)
        clone.best_fit, clone.has_corrected_errors = self.best_fit.get_uncorrected(), False
        return clone

    def with_unseen_groups(self) -> FittedModel:
        clone = copy(self)
        clone.best_fit = self.best_fit.with_unseen_groups()
        return clone


@dataclass(frozen=True, eq=False)
class Selection(Candidate):
    """The arguments of a call to `select`, excluding the data."""

    formula: str
    options: Mapping[str, Any]
    run: Callable[..., RankingResult]

    def build_model(self, formula: str, family: str | None = None) -> Model:
        """Build one candidate model. `family` is used unless the call named a single family."""
        model_options = {field.name: self.options.get(field.name) for field in fields(Model)}
        family_name = (
            model_options["family"] if isinstance(model_options["family"], str) else family
        )
        options: dict[str, Any] = model_options | {"formula": formula, "family": family_name}
        return Model(**options)

    @property
    def regression_spec(self) -> Model:
        return self.build_model(self.formula)

    def to_refit_candidate(self, fit: FittedModel) -> Model | None:
        if self.options.get("fitter") is not None:
            return None
        return self.build_model(fit.name, fit.family_name).to_refit_candidate(fit)

    def fit(
        self, formulas: Formulas, frame: ModelFrame, seed: int, workers: Workers
    ) -> FittedModel:
        options = {**self.options, "top": 1, "also": (), "progress": False}
        if frame.imputed_datasets is not None and (imputed := get_imputed_datasets(frame)):
            if self.options.get("frequencies"):
                raise InputError(
                    "A selection with frequencies cannot be compared on imputed tables. Remove the "
                    "selection, or drop the rows with missing values."
                )
            frame = replace(imputed.template, table=imputed.input_table, positions=ALL)
            imputation_options = {"missing": "impute", "imputations": len(imputed)}
            options |= (
                imputation_options if imputed.imputer else {"missing": "drop", "imputations": None}
            )
        options |= {"integration": "laplace"} if frame.use_laplace else {}
        ranking = self.run(
            formulas[self.formula].text, frame.table.take(frame.positions), **options
        )
        candidate_set, best_fit = ranking.candidate_set, ranking.get_fit(0)
        sample = candidate_set.sample.get_rows().with_units_of(frame.build_sample())
        fit = SelectionFit(f"select: {self.formula}", candidate_set, best_fit, sample)
        caveat = "" if ranking.exact else ", but that is not proven best"
        fit.notes = (
            f"The selection from {self.formula} is repeated in each fold. On all rows it chooses "
            f"{best_fit.name}{caveat}.",
        )
        return fit
