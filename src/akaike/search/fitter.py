"""A subset problem whose models are fitted by a user-supplied function."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from akaike.adapters.patsy import format_formula
from akaike.adapters.statsmodels import adapt_result
from akaike.core.fit import FittedModel
from akaike.core.frame import ModelFrame
from akaike.core.sample import Sample
from akaike.criteria.options import ScoringOptions
from akaike.data.columns import NumericColumn
from akaike.formula.design import DesignLayout, find_factor_columns
from akaike.formula.formula import Formula
from akaike.models.regression.response_parser import read_binary_response
from akaike.runtime.arrays import ALL, Floats, RowIndexer
from akaike.runtime.errors import InputError
from akaike.search.problem import SubsetProblem

Fitter = Callable[[str, pd.DataFrame], Any]


class _FitterFailure(FittedModel):
    sample: Sample

    def __init__(self, name: str, sample: Sample, cause: str) -> None:
        self.name, self.sample, self.k, self.loglik = name, sample, np.nan, np.nan
        self.flags = {"not_converged": cause}

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        return self.sample.build_nan_array("log_density", rows)

    def refit(self, counts: Floats) -> FittedModel:
        return self


def _build_data_frame(formula: Formula, model_frame: ModelFrame) -> pd.DataFrame:
    """Return the shared rows, with the formula's columns as validated (such as dates as days)."""
    table, evaluator = model_frame.table, model_frame.build_evaluator()
    frame = table.get_user_frame().iloc[model_frame.positions].copy()
    frame.columns = pd.Index(table.names)
    frame.index = frame.index if frame.index.is_unique else pd.RangeIndex(len(frame))
    for name in set(formula.columns) - find_factor_columns(formula):
        column = table.get_column(name).take(model_frame.positions)
        if isinstance(column, NumericColumn):
            frame[name] = frame[name] if frame[name].dtype == np.int64 else column.values
        else:
            used_labels = column.drop_unused_levels()
            frame[name] = pd.Categorical.from_codes(
                used_labels.codes, pd.Index(used_labels.levels), ordered=True
            )
    node = formula.response
    is_categorical = node.kind == "name" and evaluator.is_categorical(node)
    if is_categorical and len(evaluator.evaluate_factor(node).levels) == 2:
        frame[str(node.value)] = read_binary_response(node, evaluator)[0]
    return frame


class FitterProblem(SubsetProblem):
    sample: Sample

    def __init__(
        self, layout: DesignLayout, model_frame: ModelFrame, fitter: Fitter, scoring: ScoringOptions
    ) -> None:
        if not callable(fitter):
            raise InputError(
                "fitter must be a function of (formula, data) that returns a fitted model."
            )
        format_formula(formula := layout.formula)
        super().__init__()
        self.formula, self.fitter, self.scoring = formula, fitter, scoring
        self._layout = layout
        self.prerequisites = layout.required_terms
        self._frame = _build_data_frame(formula, model_frame)
        self._training: tuple[Floats, bool] | None = None
        self._y: Floats | None = None
        self.sample = model_frame.build_sample()
        all_terms = range(len(formula.terms))
        fits = (self.fit(terms) for terms in ([], all_terms, list(all_terms[:1])))
        reference_fit = next(fits)
        if not reference_fit.is_usable:
            reference_fit = next((fit for fit in fits if fit.is_usable), reference_fit)
        self.sample = reference_fit.sample.get_rows()

    def fit(self, terms: Sequence[int]) -> FittedModel:
        formula = self.formula.build_submodel(terms)
        try:
            result = self.fitter(format_formula(formula), self._frame.copy())
        except Exception as error:
            cause = f"the fitter raised {type(error).__name__}: {error}"
            return _FitterFailure(formula.text, self.sample, cause)
        fit = adapt_result(result, formula.text)
        if self._y is not None:
            fit = fit.with_response(self._y)
        if self._training is not None:
            counts, copies_grouped = self._training
            return fit.refit_bootstrap(counts) if copies_grouped else fit.refit(counts)
        if self.sample.y is not None and len(fit.sample) != len(self.sample):
            raise InputError(
                f"The fitter used {len(fit.sample):,} rows for {formula.text} and "
                f"{len(self.sample):,} for another model. All must use the same rows."
            )
        return fit

    def get_term_width(self, term: int) -> float:
        return float(self._layout.starts[term + 1] - self._layout.starts[term])

    def with_frequencies(self, counts: Floats, copies_grouped: bool = False) -> Self:
        other = copy(self)
        other._training = (counts, copies_grouped)
        other.sample = replace(self.sample, counts=counts, copies_grouped=copies_grouped)
        return other.with_options(replace(self.scoring, nested=True).unbind_sample())

    def with_response(self, y: Floats) -> Self:
        other = copy(self)
        other._y, other.sample = y, replace(self.sample, y=y)
        return other.with_options(self.scoring.unbind_sample())
