"""The estimates of the models of several variants, each from its own search."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.predictive import MixtureComponent
from akaike.core.predictor import PredictionTarget, Predictor
from akaike.data.table import Table
from akaike.formula.reference_grid import ReferenceGrid
from akaike.runtime.arrays import Floats, Ints
from akaike.search.estimates import BatchEstimator, Estimates, FitEstimator
from akaike.selection.variant import SearchVariant, split_by_variant


def _allocate_estimates(model_count: int, column_count: int) -> Estimates:
    return Estimates(
        np.zeros((model_count, column_count)),
        np.zeros((model_count, column_count)),
        np.zeros(model_count),
    )


class UnionEstimator(FitEstimator):
    """An estimator that routes each model to its variant.

    Only the `weighted_variants` have models to average. `get_names` lists a variant's coefficients.
    """

    def __init__(
        self,
        get_model: Callable[[Ints], FittedModel],
        variants: Sequence[SearchVariant],
        weighted_variants: Sequence[SearchVariant],
        get_names: Callable[[SearchVariant], list[str]],
    ) -> None:
        super().__init__(get_model)
        self._variants = variants
        self._weighted_variants = weighted_variants
        self._get_names = get_names

    def _split(self, models: Ints) -> Iterator[tuple[FitEstimator, Ints, Ints]]:
        for variant, rows, local_models in split_by_variant(self._variants, models):
            yield variant.subsets.problem.get_estimator(), rows, local_models

    def compute_coefficients(
        self, models: Ints, names: list[str], aliases: Mapping[str, str] | None = None
    ) -> Estimates:
        result, aliases = _allocate_estimates(len(models), len(names)), aliases or {}
        indices = {name: index for index, name in enumerate(names)}
        for variant, rows, local_models in split_by_variant(self._variants, models):
            local_names = self._get_names(variant)
            estimator = variant.subsets.problem.get_estimator()
            columns = np.array([indices[aliases.get(name, name)] for name in local_names], np.intp)
            cells = np.ix_(rows, columns)
            estimates = estimator.compute_coefficients(local_models, local_names)
            result.estimate[cells], result.se[cells], result.df[rows] = estimates
        return result

    def _combine(
        self, build: Callable[[FitEstimator], BatchEstimator], width: int
    ) -> BatchEstimator:
        """Combine the variants' estimators. `width` is that of the result for no models."""
        estimators = {
            variant: build(variant.subsets.problem.get_estimator())
            for variant in self._weighted_variants
        }

        def estimate(models: Ints) -> Estimates:
            parts = [
                (rows, estimators[variant](local_models))
                for variant, rows, local_models in split_by_variant(self._variants, models)
            ]
            result = _allocate_estimates(len(models), parts[0][1].se.shape[1] if parts else width)
            for rows, part in parts:
                result.estimate[rows], result.se[rows], result.df[rows] = part
            return result

        return estimate

    def build_mean_estimator(self, new_data: Table) -> BatchEstimator:
        return self._combine(
            lambda estimator: estimator.build_mean_estimator(new_data), len(new_data)
        )

    def build_effect_estimator(
        self, grid: ReferenceGrid, target: PredictionTarget | None
    ) -> BatchEstimator:
        return self._combine(
            lambda estimator: estimator.build_effect_estimator(grid, target), grid.output_size
        )

    def iter_predictors(self, models: Ints, row_count: int) -> Iterator[tuple[Ints, Predictor]]:
        for estimator, rows, local_models in self._split(models):
            for indices, predictor in estimator.iter_predictors(local_models, row_count):
                yield rows[indices], predictor

    def iter_components(
        self, models: Ints, weights: Floats, new_data: Table
    ) -> Iterator[MixtureComponent]:
        for estimator, rows, local_models in self._split(models):
            yield from estimator.iter_components(local_models, weights[rows], new_data)
