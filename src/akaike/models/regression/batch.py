"""Vectorised prediction from the estimates of many sub-models of one formula."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Self

import numpy as np

from akaike.core.designs import ModelDesign, transform_table
from akaike.core.held_out import Quantity
from akaike.core.linear_predictors import LinearPredictor, list_linear_predictors
from akaike.core.non_estimable import NonEstimableSpace
from akaike.core.predictor import PredictionTarget
from akaike.core.response import ResponseSummary
from akaike.core.result import FitResult, ModelSpec
from akaike.core.sample import SampleSummary
from akaike.families.family import Family
from akaike.formula.reference_grid import GridBlock, ReferenceGrid
from akaike.numerics.qr import compute_covariance_root
from akaike.numerics.tracing import ONE, Value, as_expr
from akaike.prediction.factory import build_predictor
from akaike.prediction.gradient_sums import iter_eta_chunks, sum_with_gradient
from akaike.prediction.regression import RegressionPredictor
from akaike.prediction.smearing import compute_smearing_series, evaluate_series
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.parallel import SERIAL, split_into_blocks

#: Means and their standard errors, by model.
BatchEffects = tuple[Floats, Floats] | None
# If a row leaves less than this of 1 - h or of the RSS, a covariance matrix is too imprecise.
_MIN_REMAINDER, _CACHE_BLOCK_SIZE = 1e-2, 2**16


def get_padded_indices(mask: Bools) -> Ints:
    """Return the true indices in each row of `mask`, padded with other indices."""
    indices = np.argsort(~mask, axis=1, kind="stable")
    return np.ascontiguousarray(indices[:, : mask.sum(axis=1).max(initial=1)])


def has_independent_scalar_rows(sample: SampleSummary) -> bool:
    """Return whether each response is a scalar determined by the estimates and its row alone."""
    return (
        not (sample.is_grouped or sample.levels or sample.imputed_datasets)
        and not sample.is_censored
    )


@lru_cache(maxsize=32)
def _trace_target(
    family: Family, target: PredictionTarget | None, etas: tuple[Value, ...]
) -> list[Value]:
    if target is None:
        return family.mean_components(ONE, *etas)
    return [np.exp(family.log_tails(as_expr(target.at), ONE, *etas)[1])]


@dataclass(eq=False)
class RegressionBatch:
    """A batch of sub-models. Stacked design rows are repeated for each model in turn."""

    response: ResponseSummary
    #: The design of the full model in the fitted rows.
    design: ModelDesign
    #: The coefficients by model, in the full model's parameters, with 0 for excluded ones.
    coefs: Floats
    #: Each model's parameter indices and covariance. Padding entries have zero covariance.
    parameter_indices: Ints
    covariances: Floats
    df: Floats
    #: The dispersion estimates by which `covariances` are scaled, or 1.
    dispersions: Floats
    loglik: Floats
    ranks: Floats

    @classmethod
    def supports_effects(
        cls, response: ResponseSummary, design: ModelDesign, target: PredictionTarget | None
    ) -> bool:
        """Return whether `compute_effects` supports these arguments."""
        return target is None or response.has_tails_at(target.at)

    def trace_values(self, target: PredictionTarget | None, *etas: Value) -> list[Value]:
        """Return a row's mean, level probabilities or survival probability."""
        family, transform = self.response.family, self.response.transform
        predictor_count = len(family.predictors)
        means = _trace_target(family, target, etas[:predictor_count])
        if transform is None:
            return means
        if self.response.needs_smearing:
            return [evaluate_series(means[0], *etas[predictor_count:])]
        return [
            transform.compute_normal_mean(means[0], 0.0 if transform.is_affine else np.exp(etas[1]))
        ]

    def _compute_smearing_series(self, designs: Iterable[ModelDesign]) -> Floats | None:
        """Compute the Chebyshev series of the smeared means."""
        response = self.response.get_rows()
        predictors = self.build_predictors(self.design)
        family = response.family
        has_count = response.sample.counts > 0
        counts = response.sample.counts

        def iter_residuals() -> Iterator[Floats]:
            for etas in iter_eta_chunks(self.coefs, predictors):
                raw_residuals = response.values - family.mean(response.precision, *etas)
                yield (raw_residuals * np.sqrt(response.precision))[:, has_count]

        eta_chunks = (
            etas
            for design in designs
            for etas in iter_eta_chunks(self.coefs, self.build_predictors(design))
        )
        means = (family.mean(1.0, *etas) for etas in eta_chunks)
        assert response.transform is not None
        return compute_smearing_series(
            response.transform.invert, means, iter_residuals, counts[has_count] / counts.sum()
        )

    @np.errstate(all="ignore")
    def compute_effects(self, grid: ReferenceGrid, target: PredictionTarget | None) -> BatchEffects:
        """Compute `FittedModel.compute_effect` for each model; None if it cannot be batched."""
        model_count, parameter_count = self.coefs.shape
        series: Floats | None = np.empty((model_count, 0))
        replay_arguments = partial(transform_table, self.design), self.design.layout
        if self.response.needs_smearing:
            series = self._compute_smearing_series(
                design for _, design in grid.map_blocks(*replay_arguments)
            )
        if series is None:
            return None
        series_predictors = [
            LinearPredictor(np.array([parameter_count + j]), None) for j in range(series.shape[1])
        ]
        bounds = self.response.mean_range if target is None else (0, 1)
        function = partial(self.trace_values, target)
        coefs = np.c_[self.coefs, series]

        def sum_block(block: GridBlock, design: ModelDesign) -> Floats:
            return sum_with_gradient(
                function, bounds, coefs, block, self.build_predictors(design) + series_predictors
            )

        return self.add_errors(grid.sum_blocks(sum_block, *replay_arguments))

    def add_errors(self, totals: Floats) -> tuple[Floats, Floats]:
        """Return means and standard errors by model, from the `totals` of `sum_with_gradient`."""
        totals = totals.swapaxes(0, 1).reshape(len(self.coefs), -1, totals.shape[-1])
        mean, gradient = totals[..., -1], totals[..., :-1]
        model_gradient = np.take_along_axis(gradient, self.parameter_indices[:, None], axis=2)
        se = np.sqrt(np.abs(np.sum(model_gradient @ self.covariances * model_gradient, axis=2)))
        return mean, np.where(np.isfinite(mean), se, np.nan)

    @cached_property
    def covariance_roots(self) -> Floats:
        """W for each model, such that W Wᵀ is its covariance."""
        return compute_covariance_root(self.covariances)

    @np.errstate(all="ignore")
    def compute_pointwise(self, quantity: Quantity, rows: Ints) -> Floats | None:
        """Compute the mean or log-density by model, or return None if unsupported.

        The sample must satisfy `has_independent_scalar_rows`.
        """
        response = self.response.get_rows()
        if quantity == "mean" and response.needs_smearing:
            return None
        eta_chunks = iter_eta_chunks(self.coefs, self.build_predictors(self.design.take(rows)))
        if quantity == "log_density":
            return np.vstack([response.log_density(etas, rows) for etas in eta_chunks])
        transform = response.transform
        precision = response.precision[rows]
        means = []
        for etas in eta_chunks:
            mean = response.family.mean(precision, *etas)
            if transform is not None:
                variance = 0.0 if transform.is_affine else np.exp(etas[1]) / precision
                mean = transform.compute_normal_mean(mean, variance)
            means.append(mean)
        return np.vstack(means)

    def compute_leave_one_out(self, quantity: Quantity) -> Floats | None:
        """Compute leave-one-out `quantity` by model (NaN where a refit is needed), or None."""
        return None

    def take(self, mask: Bools) -> Self:
        """Return the batch of the models in `mask`."""
        return replace(
            self,
            coefs=self.coefs[mask],
            parameter_indices=self.parameter_indices[mask],
            covariances=self.covariances[mask],
            df=self.df[mask],
            dispersions=self.dispersions[mask],
            loglik=self.loglik[mask],
            ranks=self.ranks[mask],
        )

    def build_predictors(self, design: ModelDesign) -> list[LinearPredictor]:
        return list_linear_predictors(design)

    def _expand_roots(self, compact_roots: Floats) -> Floats:
        """Scatter each model's root to the parameters of the full model."""
        roots = np.zeros((*self.coefs.shape, compact_roots.shape[2]))
        np.put_along_axis(roots, self.parameter_indices[..., None], compact_roots, axis=1)
        return roots

    def build_result(self) -> FitResult:
        roots = self._expand_roots(self.covariance_roots) / np.sqrt(self.dispersions)[:, None, None]
        return FitResult(
            coefs=self.coefs,
            covariance_roots=roots,
            loglik=self.loglik,
            rank=self.ranks,
            edf=self.ranks,
            error_df=self.df,
            error_variance=self.dispersions,
            non_estimable=NonEstimableSpace.empty(self.coefs.shape[1]),
        )

    def get_predictor(self) -> RegressionPredictor:
        """Return the predictor of all the models. A smeared mean needs `compute_means`."""
        spec = ModelSpec.from_data(self.response, self.design, SERIAL)
        return build_predictor(spec, self.build_result())

    @np.errstate(all="ignore")
    def compute_means(self, design: ModelDesign) -> BatchEffects:
        """Compute the means and standard errors by model and row."""
        predictor = self.get_predictor()
        function = predictor.get_mean_function(design)
        if self.response.needs_smearing:
            if (series := self._compute_smearing_series([design])) is None:
                return None
            parameters = series.T.repeat(design.matrix.shape[1], 1)

            def function(*row: Value) -> Floats:
                return np.asarray(evaluate_series(self.response.family.mean(*row), *parameters))

        value, se = predictor.compute_value_and_se(function, design)
        return value.reshape(len(self.coefs), -1), se.reshape(len(self.coefs), -1)


class LinearBatch(RegressionBatch):
    """A batch of least-squares models, whose last parameter is the log variance."""

    @np.errstate(all="ignore")
    def compute_leave_one_out(self, quantity: Quantity) -> Floats | None:
        response = self.response.get_rows()
        matrix = self.design.matrix
        sample = response.sample
        if sample.n < 3 or (quantity == "mean" and response.transform is not None):
            return None
        chunks, weights = [], sample.loo_counts * response.precision
        columns = np.vstack([matrix, np.zeros(len(sample))])
        for model_slice in split_into_blocks(len(self.df), _CACHE_BLOCK_SIZE // columns.size):
            model_columns = columns[self.parameter_indices[model_slice]]
            coefs = self.coefs[model_slice]
            variances = np.einsum(
                "mij,mij->mj", self.covariances[model_slice] @ model_columns, model_columns
            )
            leverage_complement = 1 - weights * variances / self.dispersions[model_slice, None]
            offset = 0.0 if self.design.offset is None else self.design.offset
            residuals = response.values - offset - coefs @ columns
            mean_square = np.exp(coefs[:, -1:])
            loo_rss = sample.n * mean_square - weights * residuals**2 / leverage_complement
            is_reliable = leverage_complement > _MIN_REMAINDER
            is_reliable &= loo_rss > _MIN_REMAINDER * sample.n * mean_square
            mean = np.where(is_reliable, response.values - residuals / leverage_complement, np.nan)
            etas = [mean, np.log(loo_rss / np.maximum(sample.n - sample.loo_counts, 1))]
            chunks.append(mean if quantity == "mean" else response.log_density(etas))
        return np.vstack(chunks)
