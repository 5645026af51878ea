"""The estimates of a search's sub-models, pooled over the imputed datasets."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from akaike.core.predictive import MixtureComponent
from akaike.core.predictor import PredictionTarget
from akaike.data.table import Table
from akaike.formula.reference_grid import ReferenceGrid
from akaike.prediction.rubin import pool_estimates
from akaike.runtime.arrays import Floats, Ints
from akaike.search.estimates import BatchEstimator, Estimates, FitEstimator
from akaike.search.problem import SubsetProblem
from akaike.search.regression import RegressionProblem
from akaike.search.space import unpack_models


def _pool_model_estimates(dataset_estimates: Sequence[Estimates]) -> Estimates:
    """Pool by Rubin's rules, with each model's minimum degrees of freedom over quantities."""
    estimates, errors, df = (np.array(column) for column in zip(*dataset_estimates, strict=True))
    pooled = pool_estimates(estimates, errors, df.min(axis=0)[:, None])
    min_df = np.fmin.reduce(np.c_[pooled.df, df[0]], axis=1)
    return Estimates(pooled.estimate, pooled.se, min_df)


class PooledEstimator(FitEstimator):
    """Rubin's rules on the estimates of `dataset_problems`, the searches of each dataset."""

    def __init__(
        self, problem: SubsetProblem, dataset_problems: Sequence[RegressionProblem]
    ) -> None:
        super().__init__(lambda model: problem.fit(unpack_models(model[None])[0]))
        self._problem, self._dataset_problems = problem, dataset_problems
        self._estimators = [dataset.get_estimator() for dataset in dataset_problems]

    def compute_coefficients(
        self, models: Ints, names: list[str], aliases: Mapping[str, str] | None = None
    ) -> Estimates:
        if not self._dataset_problems[0].layout.is_regular:
            return super().compute_coefficients(models, names)
        return _pool_model_estimates(
            [estimator.compute_coefficients(models, names) for estimator in self._estimators]
        )

    def _pool_estimators(self, estimators: Sequence[BatchEstimator]) -> BatchEstimator:
        """Pool `estimators` with each model's own df, which then depend on no other quantity."""
        names = self._problem.get_coefficient_names()

        def estimate_models(models: Ints) -> Estimates:
            pooled = _pool_model_estimates([estimator(models) for estimator in estimators])
            return pooled._replace(df=self.compute_coefficients(models, names).df)

        return estimate_models

    def build_mean_estimator(self, new_data: Table) -> BatchEstimator:
        return self._pool_estimators(
            [estimator.build_mean_estimator(new_data) for estimator in self._estimators]
        )

    def build_effect_estimator(
        self, grid: ReferenceGrid, target: PredictionTarget | None
    ) -> BatchEstimator:
        pairs = zip(self._estimators, self._dataset_problems, strict=True)
        return self._pool_estimators(
            [
                estimator.build_effect_estimator(grid.with_table(dataset.sample.table), target)
                for estimator, dataset in pairs
            ]
        )

    def iter_components(
        self, models: Ints, weights: Floats, new_data: Table
    ) -> Iterator[MixtureComponent]:
        for estimator in self._estimators:
            yield from estimator.iter_components(models, weights / len(self._estimators), new_data)
