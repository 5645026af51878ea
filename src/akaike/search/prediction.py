"""Predict from many regression sub-models in batches, with individual fits as a fallback."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import compress

import numpy as np

from akaike.core.designs import ModelDesign, transform_table
from akaike.core.predictor import PredictionTarget, Predictor
from akaike.data.table import Table
from akaike.formula.reference_grid import GridBlock, ReferenceGrid
from akaike.models.regression.batch import BatchEffects, RegressionBatch
from akaike.prediction.wald import is_out_of_range
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.interrupts import run_interruptibly
from akaike.runtime.parallel import split_into_blocks
from akaike.search.coefficients import compute_coefficients
from akaike.search.estimates import BatchEstimator, Estimates, FitEstimator, patch_estimates
from akaike.search.space import unpack_models
lazy from akaike.search.regression import RegressionProblem

# The maximum number of values in one array of a batch.
_MAX_BATCH_VALUES = 2**21


def iter_batches(
    problem: RegressionProblem, models: Ints, width: int
) -> Iterator[tuple[Ints, RegressionBatch]]:
    """Yield (model indices, batch). `width` is the number of values per parameter."""
    if problem.is_clustered:
        return
    k, column_count = int(problem.compute_nominal_ranks(models).max(initial=1)), len(problem.layout)
    for block in split_into_blocks(len(models), _MAX_BATCH_VALUES // (k**2 + width * column_count)):
        model_count = block.stop - block.start
        cost = 0 if problem.is_least_squares else model_count * len(problem.sample) * k**2
        batch, reliable = run_interruptibly(cost, partial(problem.build_batch, models[block]))
        if reliable.any():
            yield block.start + np.flatnonzero(reliable), batch


def _build_batch_estimator(
    problem: RegressionProblem,
    evaluate_batch: Callable[[RegressionBatch], BatchEffects],
    fallback: BatchEstimator,
    width: int,
) -> BatchEstimator:
    def compute_estimates(models: Ints) -> Estimates:
        shape = len(models), width
        estimates = Estimates(np.empty(shape), np.empty(shape), np.empty(len(models)))
        pending: Bools = np.ones(len(models), dtype=bool)
        for rows, batch in iter_batches(problem, models, width):
            if (result := evaluate_batch(batch)) is not None:
                estimates.estimate[rows], estimates.se[rows] = result
                estimates.df[rows] = batch.df
                pending[rows] = False
        if pending.any():
            return patch_estimates(estimates, pending, fallback(models[pending]))
        return estimates

    return compute_estimates


def _build_classical_predictor(
    problem: RegressionProblem, new_data: Table, fallback: BatchEstimator
) -> BatchEstimator:
    """Build a predictor from linear functions of the coefficients, without storing covariances."""
    response, design = problem.response, problem.design.transform_table(new_data)
    targets, offset = np.zeros((len(problem.layout), len(new_data))), design.offset
    assert offset is not None  # NaN marks a row with a missing value.
    targets[problem.layout.display_order] = np.nan_to_num(design.matrix, copy=False)

    def predict(models: Ints) -> Estimates:
        estimates, dispersion, unreliable = problem.estimate_targets(models, targets)
        eta = estimates.estimate + offset
        mean, slope = response.compute_mean_and_slope(eta, dispersion[:, None])
        estimates = Estimates(mean, np.abs(slope) * estimates.se, estimates.df)
        estimates = patch_estimates(estimates, unreliable, fallback(models[unreliable]))
        undefined = np.isnan(offset) | is_out_of_range(estimates.estimate, response.mean_range)
        estimates.estimate[undefined] = np.nan
        return estimates

    return predict


def _compute_mean_rows(problem: RegressionProblem, grid: ReferenceGrid) -> Floats:
    """Compute the mean of each design column, then of the offset, at each point of `grid`."""
    design, formula, table = problem.design, problem.formula, problem.sample.table

    def compute_means(block: GridBlock, block_design: ModelDesign) -> Floats:
        column_means = block.sum_rows(block_design.matrix, 1)
        offset_means = block.sum_rows(np.asarray(block_design.offset))
        return np.vstack([column_means, offset_means]).T

    terms = [*formula.terms, formula.offsets]
    term_columns = [
        {table.resolve_name(name) for node in term for name in node.iter_columns()}
        for term in terms
    ]
    is_varied = [not term_inputs.isdisjoint(grid.names) for term_inputs in term_columns]
    build_design = partial(transform_table, design)
    if not all(inputs <= {*grid.names} for inputs in compress(term_columns, is_varied)):
        return grid.sum_blocks(compute_means, build_design, design.layout)
    # A term that `grid` fixes is constant across rows; other terms keep their fitted values.
    row_weights = problem.sample.get_rows().counts / problem.sample.get_rows().counts.sum()
    mean_offset = 0 if design.offset is None else design.offset @ row_weights
    fitted_means = np.append(design.matrix @ row_weights, mean_offset)
    widths = np.diff([0, *design.layout.starts, len(fitted_means)])
    varied_columns = np.repeat([False, *is_varied], widths)
    grid_means = grid.with_single_row().sum_blocks(compute_means, build_design, design.layout)
    return np.where(varied_columns, grid_means, fitted_means)


def _build_linear_effect_estimator(
    problem: RegressionProblem, grid: ReferenceGrid
) -> BatchEstimator:
    """Build an estimator for a linear mean, which needs only the mean design row per grid point."""
    means = _compute_mean_rows(problem, grid)
    rows, offsets = means[:, :-1].T, means[:, -1]

    def compute_estimates(models: Ints) -> Estimates:
        estimates = problem.estimate_targets(models, rows)[0]
        return estimates._replace(estimate=estimates.estimate + offsets)

    return compute_estimates


class RegressionEstimator(FitEstimator):
    """The estimates of a regression's sub-models from batches, or else from their own fits."""

    def __init__(self, problem: RegressionProblem) -> None:
        super().__init__(lambda model: problem.fit(unpack_models(model[None])[0]))
        self.problem = problem

    def compute_coefficients(
        self, models: Ints, names: list[str], aliases: Mapping[str, str] | None = None
    ) -> Estimates:
        fallback = partial(super().compute_coefficients, names=names)
        return compute_coefficients(self.problem, models, len(names), fallback)

    def iter_predictors(self, models: Ints, row_count: int) -> Iterator[tuple[Ints, Predictor]]:
        pending = np.ones(len(models), dtype=bool)
        for rows, batch in iter_batches(self.problem, models, row_count):
            pending[rows] = False
            yield rows, batch.get_predictor()
        yield from self._iter_single_predictors(models, np.flatnonzero(pending))

    def build_mean_estimator(self, new_data: Table) -> BatchEstimator:
        problem, fallback = self.problem, super().build_mean_estimator(new_data)
        response = problem.response
        is_supported = problem.batch_type.supports_effects(response, problem.design, None)
        # A series expansion would not cover the range of the effects of new groups.
        if (
            problem.is_clustered
            or not is_supported
            or (response.needs_smearing and problem.formula.random)
        ):
            return fallback
        if problem.is_classical and not response.needs_smearing:
            return _build_classical_predictor(problem, new_data, fallback)
        design = problem.design.transform_table(new_data)
        width = len(new_data) * (len(problem.sample.levels) or 1)
        return _build_batch_estimator(
            problem, lambda batch: batch.compute_means(design), fallback, width
        )

    def build_effect_estimator(
        self, grid: ReferenceGrid, target: PredictionTarget | None
    ) -> BatchEstimator:
        problem, fallback = self.problem, super().build_effect_estimator(grid, target)
        if problem.is_clustered or not problem.batch_type.supports_effects(
            problem.response, problem.design, target
        ):
            return fallback
        if problem.is_least_squares and problem.response.transform is None and target is None:
            return _build_linear_effect_estimator(problem, grid)
        return _build_batch_estimator(
            problem, lambda batch: batch.compute_effects(grid, target), fallback, grid.output_size
        )
