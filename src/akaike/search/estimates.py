"""The coefficients, predictions and effects of many models, from one fit at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.predictive import MixtureComponent
from akaike.core.predictor import AveragedModel, PredictionTarget, Predictor
from akaike.data.table import Table
from akaike.formula.coefficient_aliases import build_alias_map
from akaike.formula.reference_grid import ReferenceGrid
from akaike.runtime.arrays import Bools, Floats, Ints


class Estimates(NamedTuple):
    """Estimates by model (row) and quantity (column), NaN where no finite estimate exists."""

    estimate: Floats
    se: Floats
    #: The degrees of freedom: by model, or by model and quantity if the errors are `corrected`.
    df: Floats


def patch_estimates(estimates: Estimates, rows: Bools, replacement: Estimates) -> Estimates:
    for destination, source in zip(estimates, replacement, strict=True):
        destination[rows] = source
    return estimates


def collect_coefficients(
    fits: Sequence[FittedModel],
    names: list[str],
    aliases: Mapping[str, str] | None = None,
    corrected: bool = False,
) -> Estimates:
    """Collect the coefficients of `fits`. `aliases` maps alternative names to those in `names`.

    Here and in the functions below, standard errors are ML errors unless `corrected` is true, which
    may require a REML refit of each model.
    """
    estimate, se, df = np.zeros((3, len(fits), len(names)))
    name_indices = {name: j for j, name in enumerate(names)}
    for row, fit in enumerate(fits):
        fit_names, values, errors = fit.get_identified_estimates()
        fit_names = [(aliases or {}).get(name, name) for name in fit_names]
        # Each model names a `poly` by its own degree.
        if not name_indices.keys() >= set(fit_names):
            canonical_names = build_alias_map([names, fit_names], fit.predictors)
            fit_names = [canonical_names[name] for name in fit_names]
        columns = [name_indices[name] for name in fit_names]
        finite, df[row] = np.isfinite(values), fit.get_uncorrected().error_df
        if corrected and fit.has_corrected_errors:
            table = fit.get_interval_estimates()[["estimate", "se", "df"]]
            values, errors, df[row, columns] = np.where(finite, table.to_numpy().T, np.nan)
        estimate[row, columns], se[row, columns] = np.where(finite, values, np.nan), errors
    if not corrected:
        df = np.array([fit.get_uncorrected().error_df for fit in fits], dtype=np.float64)
    return Estimates(estimate, se, df)


def _stack_estimates(per_model: Sequence[Sequence[Floats | float]], width: int) -> Estimates:
    if not per_model:
        return Estimates(np.empty((0, width)), np.empty((0, width)), np.empty(0))
    return Estimates(*(np.array(field, dtype=np.float64) for field in zip(*per_model, strict=True)))


def collect_effects(
    fits: Iterable[FittedModel],
    grid: ReferenceGrid,
    target: PredictionTarget | None,
    corrected: bool = False,
) -> Estimates:
    def compute_estimate(fit: FittedModel) -> Sequence[Floats | float]:
        if corrected:
            return np.broadcast_arrays(*fit.compute_effect(grid, target), fit.get_effect_df(grid))
        fit = fit.get_uncorrected()
        return *fit.compute_effect(grid, target), fit.error_df

    return _stack_estimates(list(map(compute_estimate, fits)), grid.output_size)


#: A function from a batch of models to their estimates.
BatchEstimator = Callable[[Ints], Estimates]


def compute_corrected_means(model: AveragedModel, new_data: Table) -> Estimates:
    """Return the means of one model, with the errors and df of its own intervals."""
    predictor = model.get_predictor()
    columns = *predictor.predict(new_data, 0.95)[:2], predictor.get_prediction_df(new_data)
    return _stack_estimates([np.broadcast_arrays(*columns)], len(new_data))


class PredictionEstimator[M: AveragedModel]:
    """The predictions of the models that `get_model` returns, with ML standard errors."""

    def __init__(self, get_model: Callable[[Ints], M]) -> None:
        self.get_model = get_model

    def iter_predictors(self, models: Ints, row_count: int) -> Iterator[tuple[Ints, Predictor]]:
        """Yield (indices, predictor) until all `models` are covered, for `row_count` new rows."""
        return self._iter_single_predictors(models, np.arange(len(models)))

    def _iter_single_predictors(
        self, models: Ints, indices: Ints
    ) -> Iterator[tuple[Ints, Predictor]]:
        for index in indices[:, None]:
            yield index, self.get_model(models[index[0]]).get_uncorrected().get_predictor()

    def build_mean_estimator(self, new_data: Table) -> BatchEstimator:
        def estimate(models: Ints) -> Estimates:
            predictors = self._iter_single_predictors(models, np.arange(len(models)))
            return collect_predictions(
                predictors, lambda p: p.predict(new_data, 0.95)[:2], len(new_data)
            )

        return estimate

    def iter_components(
        self, models: Ints, weights: Floats, new_data: Table
    ) -> Iterator[MixtureComponent]:
        """Yield the predictive distributions of `models` for `new_data`, in any order."""
        for indices, predictor in self.iter_predictors(models, len(new_data)):
            distribution = predictor.get_predictive_distribution(new_data)
            yield MixtureComponent(distribution, weights[indices])


def collect_predictions(
    predictors: Iterable[tuple[Ints, Predictor]],
    predict: Callable[[Predictor], Sequence[Floats]],
    width: int,
) -> Estimates:
    """Arrange by model the two arrays from `predict`. `width` is that of an empty result."""
    indices, parts = [np.empty(0, np.intp)], []
    for rows, predictor in predictors:
        estimate, se = (values.reshape(len(rows), -1) for values in predict(predictor))
        indices.append(rows)
        parts.append((estimate, se, np.broadcast_to(predictor.error_df, len(rows))))
    if not parts:
        return _stack_estimates([], width)
    order = np.argsort(np.concatenate(indices))
    return Estimates(*(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)))


class FitEstimator(PredictionEstimator[FittedModel]):
    """An estimator that adds the quantities that need a fit, and not only its predictor."""

    def compute_coefficients(
        self, models: Ints, names: list[str], aliases: Mapping[str, str] | None = None
    ) -> Estimates:
        """Return the coefficients `names` of `models`. An absent one has estimate and error 0."""
        return collect_coefficients(list(map(self.get_model, models)), names, aliases)

    def build_effect_estimator(
        self, grid: ReferenceGrid, target: PredictionTarget | None
    ) -> BatchEstimator:
        return lambda models: collect_effects(map(self.get_model, models), grid, target)
