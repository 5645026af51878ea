"""A fit to imputed datasets: the stacked likelihood, with estimates by Rubin's rules."""

from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from akaike.core.designs import ModelDesign
from akaike.core.fit import FittedModel
from akaike.core.held_out import MAX_LOG_HAZARD, PointwiseValues, Quantity, Split
from akaike.core.nesting import FittedPoint
from akaike.core.pit_values import PitValues
from akaike.core.predictor import PredictionTarget
from akaike.core.response import Response
from akaike.core.sample import Sample
from akaike.formula.formula import Formula
from akaike.formula.groups import Groups
from akaike.formula.layouts import PartLayouts
from akaike.formula.reference_grid import ReferenceGrid
from akaike.imputation.stack import ResponseStack
from akaike.models.factory import fit_regression
from akaike.models.regression.base import RegressionFit
from akaike.models.regression.fit import InMemoryFit
from akaike.prediction.pooled import PooledPredictor
from akaike.prediction.rubin import RubinEstimates, compute_missing_penalty, pool_estimates
from akaike.runtime.arrays import ALL, Floats, Ints, RowIndexer
from akaike.runtime.copying import copy_without_caches
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import Workers

_RESPONSE_DIFFERS_MESSAGE = "its response differs between the completed tables"


class PooledFit(RegressionFit):
    """A fit to all imputed datasets. Its `sample` and `response` are the first dataset's."""

    response: Response
    sample: Sample
    _has_new_groups = False
    #: The factor that the caller applies to the pooled variances.
    _inflation = 1.0

    def __init__(
        self,
        name: str,
        stack: ResponseStack,
        layouts: PartLayouts,
        workers: Workers,
        stacked: InMemoryFit | None = None,
    ) -> None:
        self.stack, self._layouts = stack, layouts
        #: The fit to all datasets stacked, which defines the likelihood.
        self.stacked = stacked = stacked or fit_regression(
            name, stack.stacked_response, stack.build_design(layouts, workers), workers
        )
        super().__init__(name, stacked.formula, stack.representative_response, workers)
        self.k, self.loglik, self.flags = stacked.k, stacked.loglik, stacked.flags
        self.dispersion, self.integration = stacked.dispersion, stacked.integration
        self.fixed_variance = stacked.fixed_variance
        self.may_miss_maximum = stacked.may_miss_maximum
        self.supported_quantities = stacked.supported_quantities
        self.has_corrected_errors = stacked.has_corrected_errors

    @property
    def is_usable(self) -> bool:
        return self.stacked.is_usable

    @property
    def description(self) -> str:
        return self.stacked.description

    @property
    def design_names(self) -> Sequence[str]:
        return self.stacked.design_names

    @property
    def coefficient_parts(self) -> list[str]:
        return self.stacked.coefficient_parts

    @cached_property
    def offset_values(self) -> Floats | None:
        offsets = self.stacked.offset_values
        return None if offsets is None else offsets[self.stack.data.get_dataset_rows(0)]

    @property
    def random_groups(self) -> Collection[Groups]:
        return self.imputation_fits[0].random_groups if self.formula.random else ()

    @property
    def random_covariance_labels(self) -> dict[object, str]:
        return self.stacked.random_covariance_labels

    def get_params(self) -> dict[str, float]:
        return self.stacked.get_params()

    def get_variance_components(self) -> pd.DataFrame:
        return self.stacked.get_variance_components()

    def estimate_overdispersion(self) -> float:
        return self.stacked.estimate_overdispersion()

    def get_design(self) -> ModelDesign:
        return self.stack.get_dataset_design(self.stacked.design, 0)

    def get_rss(self) -> float:
        return self.stacked.get_rss()

    def get_regression_data(self) -> tuple[Formula, Response]:
        return self.stacked.get_regression_data()

    def get_point(self) -> FittedPoint | None:
        return self.stacked.get_point()

    def with_inflation(self, inflation: float) -> Self:
        if inflation == self._inflation:
            return self
        fit = self._with_dataset_fits(self.imputation_fits)
        fit._inflation = inflation
        return fit

    def with_clusters(self, clusters: Ints) -> Self:
        fit = super().with_clusters(clusters)
        fit.imputation_fits = [member.with_clusters(clusters) for member in self.imputation_fits]
        return fit

    def _with_dataset_fits(self, fits: list[InMemoryFit]) -> Self:
        fit = copy_without_caches(self)
        fit.imputation_fits = fits
        return fit

    def _pool_fits(self, estimate: Callable[[InMemoryFit], Sequence[Floats]]) -> RubinEstimates:
        estimates, errors = np.array([estimate(fit) for fit in self.imputation_fits]).swapaxes(0, 1)
        return pool_estimates(estimates, errors, self.imputation_fits[0].error_df, self._inflation)

    def get_predictor(self) -> PooledPredictor:
        self.require_usable()
        predictors = [fit.get_predictor() for fit in self.imputation_fits]
        return PooledPredictor(predictors, self.error_df, self._inflation)

    def restart_from(self, point: FittedPoint) -> Self:
        stacked = self.stacked.restart_from(point)
        return type(self)(self.name, self.stack, self._layouts, self.workers, stacked)

    @cached_property
    def imputation_fits(self) -> list[InMemoryFit]:  # type: ignore[override]
        """The fit to each dataset."""
        stack, design = self.stack, self.stacked.design
        return [
            fit_regression(
                self.name, stack.get_response(m), stack.get_dataset_design(design, m), self.workers
            )
            for m in range(len(stack.data))
        ]

    @property
    def has_fast_loo(self) -> bool:
        return False

    def with_unseen_groups(self) -> Self:
        clone = copy(self)
        clone._has_new_groups = True
        return clone

    def _split_by_dataset(self, values: Floats) -> Floats:
        dataset_count = len(self.stack.data)
        return values.reshape(dataset_count, len(values) // dataset_count, *values.shape[1:])

    def _average_datasets(self, values: Floats) -> Floats:
        return np.asarray(self._split_by_dataset(values).mean(axis=0))

    @cached_property
    def missing_data_penalty(self) -> float:  # type: ignore[override]
        if not self.is_usable or self.flags.keys() & {"perfect_fit", "undefined"}:
            return 0.0
        try:
            scores, counts = self.stacked.compute_derivatives()[0], self.sample.counts
        except UnavailableError:
            return np.nan
        dataset_scores = counts[counts > 0] @ self._split_by_dataset(scores)[:, counts > 0]
        return float(compute_missing_penalty(dataset_scores))

    def compute_influence(self) -> Floats:
        influence = self._average_datasets(self.stacked.compute_influence())
        return influence + self.missing_data_penalty / self.sample.n

    def compute_squared_residuals(self) -> Floats:
        return self._average_datasets(self.stacked.compute_squared_residuals())

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        stacked_rows = self.stack.data.to_stacked_rows(rows)
        return self._average_datasets(self.stacked.log_density(stacked_rows))

    def mean(self, rows: RowIndexer = ALL) -> Floats:
        if not self.stack.has_shared_response:
            raise UnavailableError(_RESPONSE_DIFFERS_MESSAGE)
        return self._average_datasets(self.stacked.mean(self.stack.data.to_stacked_rows(rows)))

    def _pool_log_densities(self, values: Floats, rows: RowIndexer) -> Floats:
        """Return the log density of `rows` under the mixture over their imputed values."""
        if self.measure == "partial":
            return self._average_datasets(values)
        units = np.unique(self.sample.get_unit_codes()[rows], return_inverse=True)[1]
        by_dataset = self._split_by_dataset(values)
        sums = np.array([np.bincount(units, densities) for densities in by_dataset], float)
        return np.asarray(self.stack.data.pool_log_densities(sums) / np.bincount(units))[units]

    def _pool_pointwise(self, values: PointwiseValues, rows: RowIndexer) -> PointwiseValues:
        if "mean" in values and not self.stack.has_shared_response:
            raise UnavailableError(_RESPONSE_DIFFERS_MESSAGE)
        poolers: dict[Quantity, Callable[[Floats], Floats]] = {
            "mean": self._average_datasets,
            "log_density": lambda stacked_values: self._pool_log_densities(stacked_values, rows),
        }
        return {
            quantity: poolers.get(quantity, self._pool_log_hazards)(stacked_values)
            for quantity, stacked_values in values.items()
        }

    def _pool_log_hazards(self, values: Floats) -> Floats:
        """Return the log cumulative hazard of the datasets' mean survival probability."""
        hazards = np.exp(self._split_by_dataset(np.maximum(values, -MAX_LOG_HAZARD)))
        min_hazard = hazards.min(axis=0)
        mixed = np.log(min_hazard - np.log1p(np.expm1(min_hazard - hazards).mean(axis=0)))
        mean_values = self._average_datasets(values)
        return np.where(mean_values <= -MAX_LOG_HAZARD, mean_values, mixed)

    def log_hazard(self, time: float, rows: RowIndexer = ALL) -> Floats:
        stacked_rows = self.stack.data.to_stacked_rows(rows)
        return self._pool_log_hazards(self.stacked.log_hazard(time, stacked_rows))

    @cached_property
    def _response_free_fit(self) -> InMemoryFit:
        """The stacked fit, evaluated on rows that are imputed without their response."""
        data = self.stack.data.reimpute(self.sample.counts, ignore_response=True)
        design = replace(self.stack, data=data).build_design(self._layouts, self.workers)
        return self.stacked.with_design(design)

    def compute_pointwise(
        self, quantities: Collection[Quantity], rows: RowIndexer = ALL
    ) -> PointwiseValues:
        """Evaluate `rows` as new data, so no response leaks through its row's imputed values."""
        needs_reimputation = (
            self.is_usable and self.stack.data.imputer and self.sample.counts[rows].any()
        )
        fit: FittedModel = self._response_free_fit if needs_reimputation else self.stacked
        fit = fit.with_unseen_groups() if self._has_new_groups else fit
        values = fit.compute_pointwise(quantities, self.stack.data.to_stacked_rows(rows))
        return self._pool_pointwise(values, rows)

    def compute_held_out_by_refit(
        self, splits: Sequence[Split], quantities: Collection[Quantity], workers: Workers
    ) -> list[PointwiseValues]:
        def score_split(split: Split) -> PointwiseValues:
            train_counts = split.get_training_counts(self.sample.counts)
            to_stacked = self.stack.data.to_stacked_counts
            stacked_split = Split(
                self.stack.data.to_stacked_rows(split.test),
                to_stacked(split.test_counts),
                to_stacked(train_counts),
            )
            fold_fit = self.refit(train_counts).stacked
            (values,) = fold_fit.compute_held_out([stacked_split], quantities, workers)
            return self._pool_pointwise(values, split.test)

        return workers.map(score_split, splits, "Refitting")

    def _with_stack(self, stack: ResponseStack) -> Self:
        return type(self)(self.name, stack, self._layouts, self.workers)

    def refit(self, counts: Floats) -> Self:
        return self._with_stack(self.stack.with_frequencies(counts))

    def refit_bootstrap(self, counts: Floats) -> Self:
        return self._with_stack(self.stack.with_frequencies(counts, copies_grouped=True))

    def with_response(self, y: Floats) -> Self:
        return self._with_stack(self.stack.with_response(y))

    def draw_response(self, rng: np.random.Generator) -> Floats:
        return self.imputation_fits[rng.integers(len(self.imputation_fits))].draw_response(rng)

    @cached_property
    def pooled_coefficients(self) -> RubinEstimates:
        """The coefficients, pooled by Rubin's rules."""
        return self._pool_fits(lambda fit: fit.solution.compute_estimates())

    def get_identified_estimates(self) -> tuple[list[str], Floats, Floats]:
        estimate, se = self._pool_fits(lambda fit: fit.solution.compute_estimates(True))[:2]
        if self.sample.subjects is not None:
            se = np.where(np.isnan(se), np.nan, self.get_interval_estimates()["se"])
        return list(self.design_names), estimate, se

    def get_coefficients(self) -> pd.DataFrame:
        return pd.DataFrame(self.pooled_coefficients._asdict(), list(self.design_names))

    def compute_covariance(self, robust: bool = False) -> pd.DataFrame:
        self.require_usable()
        matrices = [fit.compute_covariance(robust) for fit in self.imputation_fits]
        dataset_count = len(self.imputation_fits)
        with np.errstate(invalid="ignore"):
            estimates = [fit.solution.compute_estimates()[0] for fit in self.imputation_fits]
            between = np.cov(estimates, rowvar=False)
        total = np.mean(matrices, axis=0) + (1 + 1 / dataset_count) * between
        return pd.DataFrame(total, matrices[0].index, matrices[0].columns)

    def get_interval_estimates(self, robust: bool = False, inflation: float = 1.0) -> pd.DataFrame:
        """Apply Rubin's rules to the per-dataset interval estimates."""
        tables = [fit.get_interval_estimates(robust, inflation) for fit in self.imputation_fits]
        columns = [table[["estimate", "se", "df"]] for table in tables]
        estimates, errors, dfs = np.transpose(columns, (2, 0, 1))
        pooled = pool_estimates(estimates, errors, dfs.mean(axis=0), self._inflation)
        return pd.DataFrame(pooled._asdict(), list(self.design_names))

    @property
    def interval_method(self) -> str:
        return self.imputation_fits[0].interval_method

    @cached_property
    def _uncorrected(self) -> Self:
        fit = self._with_dataset_fits([member.get_uncorrected() for member in self.imputation_fits])
        fit.has_corrected_errors = False
        return fit

    def get_uncorrected(self) -> Self:
        return self._uncorrected if self.has_corrected_errors else self

    def compute_pit_values(self, rng: np.random.Generator) -> PitValues:
        """Return the first dataset's values, which represent all datasets in the checks."""
        return self.imputation_fits[0].compute_pit_values(rng)

    def compute_variance_explained(self) -> dict[str, float]:
        by_dataset = pd.DataFrame(
            [fit.compute_variance_explained() for fit in self.imputation_fits]
        )
        return {str(name): float(column.mean()) for name, column in by_dataset.items()}

    @cached_property
    def error_df(self) -> float:  # type: ignore[override]
        """The minimum degrees of freedom over the coefficients."""
        df = (
            self.get_interval_estimates()["df"]
            if self.has_corrected_errors
            else self.pooled_coefficients.df
        )
        return float(np.fmin.reduce(np.asarray(df), initial=self.imputation_fits[0].error_df))

    def compute_effect(
        self, grid: ReferenceGrid, target: PredictionTarget | None = None
    ) -> tuple[Floats, Floats]:
        return self._pool_fits(
            lambda fit: fit.compute_effect(grid.with_table(fit.sample.table), target)
        )[:2]

    def compute_residuals(self) -> Floats:
        residuals = [fit.compute_residuals() for fit in self.imputation_fits]
        return np.asarray(np.mean(residuals, axis=0))

    def compute_leverage(self) -> Floats:
        return np.asarray(np.mean([fit.compute_leverage() for fit in self.imputation_fits], axis=0))

    def compute_held_out_residuals(self) -> Floats:
        """Return the mean of the per-dataset held-out residuals, for plotting.

        Imputing again without each row would take minutes.
        """
        residuals = [fit.compute_held_out_residuals() for fit in self.imputation_fits]
        return np.asarray(np.mean(residuals, axis=0))

    def get_random_effects(self) -> pd.DataFrame:
        tables = pd.concat(fit.get_random_effects() for fit in self.imputation_fits)
        return tables.groupby(level=list(tables.index.names), sort=False).mean()
