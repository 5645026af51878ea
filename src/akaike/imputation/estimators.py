"""Fit a scikit-learn estimator that is compared with models of imputed datasets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from akaike.adapters.estimator import Estimator, RegressorFit
from akaike.core.fit import FittedModel
from akaike.core.predictor import FunctionPredictor, Prediction, Predictor
from akaike.core.sample import Sample
from akaike.data.table import Table
from akaike.formula.formula import Formula
from akaike.imputation.datasets import ImputedDatasets
from akaike.runtime.arrays import ALL, Floats, RowIndexer
from akaike.runtime.errors import InputError


class ImputedEstimatorFit(FittedModel):
    """An estimator fitted to each imputed dataset, whose predictions are averaged."""

    sample: Sample
    k = loglik = np.nan
    has_likelihood = False

    def __init__(self, first_fit: RegressorFit, data: ImputedDatasets, counts: Floats) -> None:
        self._first_fit, self._data = first_fit, data
        self._fits = [first_fit.refit_on_table(frame.table, counts) for frame in data.frames]
        self.name = first_fit.name
        self.sample = replace(self._fits[0].sample, imputed_datasets=data)
        self.flags = {flag: cause for fit in self._fits for flag, cause in fit.flags.items()}
        self.measure = first_fit.measure
        self.mean_range = first_fit.mean_range
        self.supported_quantities = first_fit.supported_quantities

    def mean(self, rows: RowIndexer = ALL) -> Floats:
        return np.asarray(np.mean([fit.mean(rows) for fit in self._fits], axis=0))

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        log_densities = np.array([fit.log_density(rows) for fit in self._fits])
        return self._data.pool_log_densities(log_densities)

    def refit(self, counts: Floats) -> FittedModel:
        return ImputedEstimatorFit(self._first_fit, self._data.reimpute(counts), counts)

    def get_predictor(self) -> Predictor:
        return FunctionPredictor(self._predict_table)

    def _predict_table(self, new_table: Table, level: float) -> Prediction:
        predictions = [fit.get_predictor().predict(new_table, level) for fit in self._fits]
        return Prediction(*np.mean(predictions, axis=0))

    @property
    def predictors(self) -> Sequence[str]:
        return self._first_fit.predictors


def fit_estimator(
    estimator: Estimator, formula: Formula, data: ImputedDatasets, seed: int
) -> FittedModel:
    """Fit `estimator` to each dataset, or to the incomplete data if it supports NaN."""
    if (
        data.imputer is not None
        and estimator.accepts_missing
        and not estimator.find_unsupported_columns({estimator.formula: formula}, data.template)
    ):
        return estimator.fit_rows(formula, data.template, seed)
    responses = (
        frame.table.get_labels(n) for n in formula.response.iter_columns() for frame in data.frames
    )
    if (
        data.imputer is None
        and len({tuple(map(labels.levels.__getitem__, labels.codes)) for labels in responses}) > 1
    ):
        raise InputError(
            f"{formula.response.text} differs between the completed tables, so no prediction can "
            "be scored. Drop the rows whose response was missing."
        )
    first_fit = estimator.fit_rows(formula, data.frames[0], seed)
    return ImputedEstimatorFit(first_fit, data, data.template.counts)
