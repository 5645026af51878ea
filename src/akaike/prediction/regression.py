"""Means, quantiles and effects, with standard errors, from the results of regressions."""

from functools import partial

import numpy as np

from akaike.core.designs import ModelDesign, transform_table
from akaike.core.linear_predictors import compute_fixed_etas, list_linear_predictors
from akaike.core.predictive import PredictiveDistribution
from akaike.core.predictor import (
    Prediction,
    PredictionTarget,
    Predictor,
    cap_inflated_df,
    get_target_range,
)
from akaike.core.result import FitResult, ModelSpec
from akaike.data.table import Table
from akaike.formula.reference_grid import GridBlock, ReferenceGrid
from akaike.numerics.tracing import Value
from akaike.prediction.distribution import RowDistribution, RowFunction
from akaike.prediction.ellipsoid import find_extrema
from akaike.prediction.new_values import (
    build_integrated_predictive,
    require_prediction_interval_support,
)
from akaike.prediction.wald import (
    build_wald_prediction,
    compute_critical_value,
    is_out_of_range,
    split_value_and_se,
)
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import UnavailableError

# The variance of a smaller probability underflows.
_MIN_PROBABILITY = 1e-150


class RegressionPredictor(Predictor):
    """A predictor from a `ModelSpec` and the `FitResult` of one or more models.

    Every quantity is a function of the linear predictors, and its error follows from their
    loadings by the delta method. Effects require a single model; the rest accept a stack.
    """

    distribution_class = RowDistribution

    def __init__(self, spec: ModelSpec, result: FitResult) -> None:
        self.spec, self.result, self.response = spec, result, spec.response
        self.distribution = self.distribution_class(spec.response, result.smearing)
        self.model_count, self.level_count = len(result), len(spec.response.family.levels) or 1
        self.error_df = float(result.error_df[0]) if len(result) == 1 else result.error_df
        self.overdispersion_df = result.overdispersion_df

    def _repeat_by_row(self, values: Floats, design: ModelDesign) -> Floats | float:
        """Expand `values` by model to the stacked rows; a scalar for a single model."""
        return float(values[0]) if len(values) == 1 else values.repeat(design.matrix.shape[1])

    def compute_etas(self, design: ModelDesign) -> list[Value]:
        """Compute the family's predictors in the stacked rows; NaN where not estimable."""
        return self.compute_fixed_etas(design)

    def compute_fixed_etas(self, design: ModelDesign) -> list[Value]:
        return compute_fixed_etas(design, self.result.coefs, self.result.non_estimable)

    @property
    def _roots(self) -> Floats:
        """By model, the root of the covariance of the parameters."""
        return self.result.covariance_roots

    def compute_column_loadings(self, matrix: Floats) -> list[Floats]:
        """Compute the coefficients' part of `compute_loadings`, which is linear in `matrix`."""
        roots, loadings = self._roots, []
        for columns, values, _ in list_linear_predictors(self.spec.design, matrix):
            transposed = roots[:, columns].mT
            if values is not None:
                by_model = transposed @ values
            else:
                by_model = transposed.repeat(1 if len(roots) == 1 else matrix.shape[1], axis=2)
            loadings.append(by_model[0] if len(roots) == 1 else np.hstack([*by_model]))
        return loadings

    def compute_loadings(self, design: ModelDesign) -> list[Floats]:
        """Compute each predictor's loadings on independent standard errors, as errors by rows."""
        return self.compute_column_loadings(design.matrix)

    def get_design_df(self, design: ModelDesign) -> Floats | float:
        """Return the degrees of freedom of each prediction of `design`, or a common scalar."""
        df = self._repeat_by_row(self.result.error_df, design)
        return df if isinstance(df, float) else df.repeat(self.level_count)

    def get_prediction_df(self, new_table: Table) -> Floats | float:
        if self.result.correction is None:
            return self.error_df
        return self.get_design_df(self.spec.design.transform_table(new_table))

    def get_mean_function(self, design: ModelDesign) -> RowFunction:
        """Return the function that computes the mean in the rows of `design`."""
        return self.distribution.get_mean_function()

    def linearise(
        self, function: RowFunction, etas: list[Value], loadings: list[Floats]
    ) -> tuple[Floats, Floats]:
        """Evaluate `function` at `etas`, and propagate `loadings` to it by the delta method."""
        value = function(1.0, *etas)
        errors = np.zeros((len(loadings[0]), *value.shape))
        for p, loading in enumerate(loadings):
            # A step that is small relative to the predictor's standard error is scale-invariant.
            step = np.minimum(1e-3 * np.linalg.norm(loading, axis=0), self._get_max_step(p))
            # True for NaN too, so that an unknown error is not reported as 0.
            if step.any():
                level_loading = loading[..., None] if value.ndim > 1 else loading
                errors += level_loading * _compute_slopes(function, etas, p, step)
        return value, errors

    def _get_max_step(self, predictor: int) -> float:
        return 1e-4 if predictor or self.response.link.is_unbounded else np.inf

    def compute_value_and_se(
        self, function: RowFunction, design: ModelDesign, target: PredictionTarget | None = None
    ) -> tuple[Floats, Floats]:
        """Evaluate `function` in the rows of `design`; NaN outside the range of `target`."""
        value, errors = self.linearise(
            function, self.compute_etas(design), self.compute_loadings(design)
        )
        bounds = get_target_range(self.response.mean_range, target)
        value = np.where(is_out_of_range(value, bounds), np.nan, value).ravel()
        return value, np.where(np.isnan(value), np.nan, np.linalg.norm(errors, axis=0).ravel())

    def _predict_wald(
        self,
        function: RowFunction,
        design: ModelDesign,
        level: float,
        target: PredictionTarget | None = None,
    ) -> Prediction:
        value, se = self.compute_value_and_se(function, design, target)
        multiplier = compute_critical_value(level, self.get_design_df(design))
        bounds = get_target_range(self.response.mean_range, target)
        return build_wald_prediction(value, se, multiplier, bounds, target)

    def predict(self, new_table: Table, level: float, inflation: float = 1.0) -> Prediction:
        return self.predict_design(self.spec.design.transform_table(new_table), level, inflation)

    def predict_design(
        self, design: ModelDesign, level: float, inflation: float = 1.0
    ) -> Prediction:
        """Predict the means of `design`, with variances multiplied by `inflation`."""
        prediction = self._predict_wald(self.get_mean_function(design), design, level)
        if inflation == 1:
            return prediction
        df = cap_inflated_df(self.get_design_df(design), self.overdispersion_df, inflation)
        multiplier = compute_critical_value(level, df)
        return build_wald_prediction(
            prediction.mean, prediction.se * inflation**0.5, multiplier, self.response.mean_range
        )

    def predict_target(
        self, new_table: Table, target: PredictionTarget, level: float
    ) -> Prediction:
        design = self.spec.design.transform_table(new_table)
        return self.predict_design_target(design, target, level)

    def predict_design_target(
        self, design: ModelDesign, target: PredictionTarget, level: float
    ) -> Prediction:
        if self.response.family.levels or self.response.family.weight_option == "trials":
            raise UnavailableError(
                "a categorical or binomial response has no quantile or survival; predict the mean"
            )
        if self.response.family.has_moving_support or self.response.family.measure == "mixed":
            return self._predict_over_ellipsoid(design, target, level)
        if target.kind == "time":
            survival = self.distribution.get_survival_function(target.at)
            prediction = self._predict_wald(survival, design, level, target)
            has_tails = self.response.has_tails_at(target.at)
            underflows = (prediction.mean < _MIN_PROBABILITY) & has_tails
            return Prediction(prediction.mean, *np.where(underflows, np.nan, prediction[1:]))
        quantile = self._predict_wald(
            self.distribution.get_quantile_function(target.at), design, level
        )
        # An integer quantile has no derivative for the delta method.
        if self.response.family.discrete:
            return Prediction(quantile.mean, *np.full((3, len(quantile.mean)), np.nan))
        return quantile

    def _predict_over_ellipsoid(
        self, design: ModelDesign, target: PredictionTarget, level: float
    ) -> Prediction:
        def get_tail_loadings(y: Floats, etas: list[Value], loadings: list[Floats]) -> Floats:
            tail_probability = self.distribution.marginalise_groups(
                lambda *row: 1 - self.distribution.compute_cdf(y, *row)
            )
            return self.linearise(tail_probability, etas, loadings)[1]

        def get_ascent_direction(
            etas: list[Value], loadings: list[Floats], value: Floats
        ) -> Floats:
            if target.kind == "quantile":
                return get_tail_loadings(value, etas, loadings)
            direction = self.linearise(quantity, etas, loadings)[1]
            # Use the direction of the nearer tail.
            if (is_flat := np.linalg.norm(direction, axis=0) == 0).any():
                p = np.where(value > 0.5, 1e-3, 1 - 1e-3)
                tail_quantile = self.distribution.get_quantile_function(p)(1.0, *etas)
                tail_direction = get_tail_loadings(tail_quantile, etas, loadings)
                direction = np.where(is_flat, tail_direction, direction)
            return direction

        get_function = (
            self.distribution.get_survival_function
            if target.kind == "time"
            else self.distribution.get_quantile_function
        )
        wald = self._predict_wald(quantity := get_function(target.at), design, level, target)
        min_df = np.fmin.reduce(np.append(self.get_design_df(design), np.inf))
        multiplier = float(compute_critical_value(level, min_df))
        etas_and_loadings = self.compute_etas(design), self.compute_loadings(design)
        lower, upper = find_extrema(
            self.response.family, quantity, get_ascent_direction, *etas_and_loadings, multiplier
        )
        se = np.where(wald.se == 0, (upper - lower) / (2 * multiplier), wald.se)
        return Prediction(wald.mean, se, *np.where(np.isnan(se), np.nan, [lower, upper]))

    def compute_effect(
        self, grid: ReferenceGrid, target: PredictionTarget | None = None
    ) -> tuple[Floats, Floats]:
        def sum_block(block: GridBlock, design: ModelDesign) -> Floats:
            value, errors = self.compute_block_totals(design, block, target)
            return np.stack([value, *errors], axis=-1)

        template = self.spec.design
        totals = grid.sum_blocks(sum_block, partial(transform_table, template), template.layout)
        return split_value_and_se(totals.reshape(-1, totals.shape[-1]))

    def compute_block_totals(
        self, design: ModelDesign, block: GridBlock, target: PredictionTarget | None
    ) -> tuple[Floats, Floats]:
        """Compute the contribution of `block` to the mean or survival probability by setting.

        Also return its loadings, in the form that `compute_loadings` uses for rows.
        """
        if target is None:
            function = self.get_mean_function(design)
        elif self.response.family.levels or self.response.family.weight_option == "trials":
            raise UnavailableError(
                "a categorical or binomial response has no survival; omit `time`"
            )
        else:
            function = self.distribution.get_survival_function(target.at)
        etas, bounds = self.compute_etas(design), get_target_range(self.response.mean_range, target)
        value, errors = function(1.0, *etas), np.zeros(())
        # A row of ones sets the step sizes, because any actual row may be a baseline with zero
        # error.
        for p, loading in enumerate(self.compute_column_loadings(np.ones((len(design.matrix), 1)))):
            step = min(1e-3 * float(np.linalg.norm(loading)), self._get_max_step(p))
            slope = (
                _compute_slopes(function, etas, p, step) if step > 0 else np.full(value.shape, step)
            )
            if np.ndim(etas[p]):
                shift = self.compute_column_loadings(block.sum_products(design.matrix, slope))[p]
            else:
                shift = loading * block.sum_rows(slope).ravel()
            errors = errors + shift
        total = block.sum_rows(np.where(is_out_of_range(value, bounds), np.nan, value))
        errors = errors.reshape(len(errors), *total.shape)
        return total, errors

    def get_predictive_distribution(self, new_table: Table) -> PredictiveDistribution:
        require_prediction_interval_support(self.spec)
        return self.get_design_distribution(self.spec.design.transform_table(new_table))

    def _count_mean_parameters(self, design: ModelDesign) -> Floats | float:
        """Count the parameters of the mean that have an error, by stacked row."""
        columns = list_linear_predictors(design)[0].columns
        has_error = self.result.covariance_roots[:, columns].any(axis=2)
        return self._repeat_by_row(np.sum(has_error, axis=1, dtype=np.float64), design)

    def get_design_distribution(self, design: ModelDesign) -> PredictiveDistribution:
        etas, loadings = self.compute_etas(design), self.compute_loadings(design)
        return build_integrated_predictive(
            self.spec, etas, loadings, self._count_mean_parameters(design)
        )


def _compute_slopes(function: RowFunction, etas: list[Value], p: int, step: Value) -> Floats:
    """Differentiate `function` by row in predictor `p`; 0 where that predictor has diverged."""
    points = etas[p] - step, etas[p] + step
    low, high = (function(1.0, *etas[:p], point, *etas[p + 1 :]) for point in points)
    with np.errstate(all="ignore"):
        return np.where(high == low, 0.0, ((high - low).T / (points[1] - points[0])).T)
