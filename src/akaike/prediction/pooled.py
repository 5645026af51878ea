"""Prediction by Rubin's rules from the fits to imputed datasets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from akaike.core.designs import ModelDesign
from akaike.core.predictive import PredictiveDistribution
from akaike.core.predictor import (
    Prediction,
    PredictionTarget,
    Predictor,
    cap_inflated_df,
    get_target_range,
)
from akaike.data.table import Table
from akaike.prediction.new_values import require_prediction_interval_support
from akaike.prediction.regression import RegressionPredictor
from akaike.prediction.rubin import pool_estimates
from akaike.prediction.wald import build_wald_prediction, compute_critical_value
from akaike.runtime.arrays import Floats, Ints


def _build_uniform_mixture(components: list[PredictiveDistribution]) -> PredictiveDistribution:
    def cdf(y: Floats, rows: Ints) -> Floats:
        return np.asarray(np.mean([component.cdf(y, rows) for component in components], axis=0))

    def inflate(inflation: float) -> PredictiveDistribution:
        return _build_uniform_mixture(
            [component.inflate(inflation) for component in components if component.inflate]
        )

    typical = np.mean([component.typical_values for component in components], axis=0)
    return components[0]._replace(
        cdf=cdf, typical_values=typical, quantile=None, inflate=components[0].inflate and inflate
    )


@dataclass(eq=False)
class PooledPredictor(Predictor):
    """A predictor that pools the `predictors` of the datasets, which share one design."""

    predictors: Sequence[RegressionPredictor]
    error_df: float = np.inf
    #: The factor that the caller applies to the pooled variances.
    inflation: float = 1.0

    def __post_init__(self) -> None:
        first = self.predictors[0]
        self.spec, self.level_count = first.spec, first.level_count
        self.overdispersion_df = first.overdispersion_df
        self.survival_cutoff_time = first.survival_cutoff_time

    def with_inflation(self, inflation: float) -> Self:
        return replace(self, inflation=inflation)

    def _pool(
        self,
        predict: Callable[[RegressionPredictor, ModelDesign], Prediction],
        new_table: Table,
        level: float,
        target: PredictionTarget | None = None,
        inflation: float = 1.0,
    ) -> Prediction:
        design = self.spec.design.transform_table(new_table)
        df = np.mean([predictor.get_design_df(design) for predictor in self.predictors], axis=0)
        predictions = np.array([predict(predictor, design)[:2] for predictor in self.predictors])
        capped_df = cap_inflated_df(df, self.overdispersion_df, inflation)
        pooled = pool_estimates(predictions[:, 0], predictions[:, 1], capped_df, self.inflation)
        bounds = get_target_range(self.spec.response.mean_range, target)
        multiplier = compute_critical_value(level, pooled.df)
        return build_wald_prediction(pooled.estimate, pooled.se, multiplier, bounds, target)

    def predict(self, new_table: Table, level: float, inflation: float = 1.0) -> Prediction:
        def predict_dataset(predictor: RegressionPredictor, design: ModelDesign) -> Prediction:
            return predictor.predict_design(design, level, inflation)

        return self._pool(predict_dataset, new_table, level, inflation=inflation)

    def predict_target(
        self, new_table: Table, target: PredictionTarget, level: float
    ) -> Prediction:
        def predict_dataset(predictor: RegressionPredictor, design: ModelDesign) -> Prediction:
            return predictor.predict_design_target(design, target, level)

        return self._pool(predict_dataset, new_table, level, target)

    def get_predictive_distribution(self, new_table: Table) -> PredictiveDistribution:
        """Return the equally weighted mixture of the datasets' predictive distributions."""
        require_prediction_interval_support(self.spec)
        design = self.spec.design.transform_table(new_table)
        return _build_uniform_mixture(
            [predictor.get_design_distribution(design) for predictor in self.predictors]
        )
