"""A linear model, with closed forms for leave-one-out, cross-validation and TIC."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from akaike.core.held_out import PointwiseValues, Quantity, Split
from akaike.core.nesting import FittedPoint
from akaike.formula.design import Design
from akaike.models.regression.fit import InMemoryFit
from akaike.models.regression.least_squares import (
    LeastSquaresSolution,
    compute_centred_target,
    compute_training_roots,
)
from akaike.numerics.qr import compute_squared_norms, get_row_blocks
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import ALL, Floats, RowIndexer
from akaike.runtime.parallel import SERIAL, Workers, map_on_threads, split_into_blocks

#: The leverage formula loses precision if a row leaves less than this of 1 - h or of the RSS.
MIN_LOO_REMAINDER = 1e-4
_MIN_PARALLEL_ROWS = 20_000
_FOLDS_PER_PASS = 10


class LinearFit(InMemoryFit):
    """A least-squares fit."""

    design: Design
    solution: LeastSquaresSolution

    @property
    def has_fast_loo(self) -> bool:
        return len(self.sample) * self.k**2 < 3e9

    def compute_row_etas(self, rows: RowIndexer) -> list[Value]:
        if isinstance(rows, slice) or "etas" in vars(self):
            return super().compute_row_etas(rows)
        return self.compute_fixed_etas(self.design.take(rows))

    @cached_property
    def _leverage(self) -> Floats:
        root = self.solution.model_based_root.T
        squared_norms = compute_squared_norms(root, self.design.matrix, self.workers)
        return self.response.precision * squared_norms

    def compute_leverage(self) -> Floats:
        return self._leverage

    def get_point(self) -> FittedPoint:
        mean, log_variance = np.broadcast_arrays(*self.etas)
        return FittedPoint({"": mean, "dispersion": log_variance}, {})

    def compute_derivatives(self) -> tuple[Floats, Floats]:
        """Return the derivatives in coordinates in which the information is the identity."""
        weighted_residuals = (
            self.response.precision * self.compute_residuals() / np.sqrt(self.dispersion)
        )
        squares = self.compute_squared_residuals() / self.dispersion
        variance_scores = (squares - 1) / np.sqrt(2 * self.sample.n)
        mean_scores = self.solution.model_based_root.T @ self.design.matrix * weighted_residuals
        scores = np.vstack([mean_scores, variance_scores])
        return scores.T, np.eye(len(scores))

    def _compute_log_density(
        self, residuals: Floats, variance: Floats | float, rows: RowIndexer
    ) -> Floats:
        squares = self.response.precision[rows] * residuals**2
        kernel = squares / variance + np.log(2 * np.pi * variance)
        return self.response.log_constant[rows] - kernel / 2

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        return self._compute_log_density(
            self.response.values[rows] - self.compute_row_etas(rows)[0], self.dispersion, rows
        )

    def get_rss(self) -> float:
        return self.solution.rss if self.response.transform is None else super().get_rss()

    def compute_squared_residuals(self) -> Floats:
        return self.response.precision * self.compute_residuals() ** 2

    def compute_influence(self) -> Floats:
        n = self.sample.n
        if "perfect_fit" in self.flags:
            return np.full(len(self.sample), self.k / n)
        if self.sample.is_grouped:
            return super().compute_influence()
        squares = self.compute_squared_residuals() / self.dispersion
        return self.compute_leverage() * squares + (squares - 1) ** 2 / (2 * n)

    def compute_leave_one_out(
        self, quantities: Collection[Quantity], workers: Workers
    ) -> PointwiseValues:
        response = self.response
        if (
            self.sample.is_grouped
            or self.sample.n < 3
            or ("mean" in quantities and response.needs_smearing)
        ):
            return super().compute_leave_one_out(quantities, workers)
        loo_counts = self.sample.loo_counts
        leverage_complement = 1 - loo_counts * self.compute_leverage()
        is_unreliable = leverage_complement < MIN_LOO_REMAINDER
        is_perfect = "perfect_fit" in self.flags
        residuals = self.compute_residuals()
        divisors = np.where(is_unreliable, np.nan, leverage_complement)
        loo_residuals = residuals * (not is_perfect) / divisors
        variance = None
        if "log_density" in quantities or response.transform is not None:
            rss = self.solution.rss - loo_counts * response.precision * loo_residuals * residuals
            is_unreliable |= rss < MIN_LOO_REMAINDER * self.solution.rss
            training_sizes = np.maximum(self.sample.n - loo_counts, 1)
            variance = np.maximum(rss, response.deviance_floor) / training_sizes
        values: PointwiseValues = {}
        if variance is not None and "log_density" in quantities:
            values["log_density"] = self._compute_log_density(loo_residuals, variance, ALL)
        if "mean" in quantities:
            log_variance = 0.0 if variance is None else np.log(variance)
            values["mean"] = self.distribution.compute_mean(
                response.precision, response.values - loo_residuals, log_variance
            )
        self.refit_unreliable_rows(
            np.flatnonzero(is_unreliable & (self.sample.counts > 0)), values, workers
        )
        return values

    def compute_held_out(
        self, splits: Sequence[Split], quantities: Collection[Quantity], workers: Workers
    ) -> list[PointwiseValues]:
        self._require_all_rows()
        roots = compute_training_roots(self.response, self.design, splits, workers)
        _, shift = compute_centred_target(self.response, self.design)
        workers = workers if len(self.sample) > _MIN_PARALLEL_ROWS else SERIAL

        def refit_fold(fold: tuple[Split, Floats]) -> LinearFit:
            split, root = fold
            response = self.response.with_frequencies(split.get_training_counts(self.sample.counts))
            response.__dict__["deviance_floor"] = self.response.deviance_floor
            solution = LeastSquaresSolution(response, self.design.layout, root, shift)
            return LinearFit(self.name, response, self.design, workers, solution)

        values: list[PointwiseValues] = []
        for fold_slice in split_into_blocks(len(splits), _FOLDS_PER_PASS):
            fits = map_on_threads(
                refit_fold, list(zip(splits[fold_slice], roots[fold_slice], strict=True)), workers
            )
            if 4 * sum(len(split.test) for split in splits[fold_slice]) > len(self.sample):
                _cache_etas([fit for fit in fits if "aliased" not in fit.flags], workers)
            values += [
                fit.compute_pointwise(quantities, split.test)
                for fit, split in zip(fits, splits[fold_slice], strict=True)
            ]
        return values


def _cache_etas(fits: Sequence[LinearFit], workers: Workers) -> None:
    """Cache the predictors of `fits` in one pass over the design, faster than gathering rows."""
    if not fits:
        return
    design = fits[0].design
    coefs = np.array([fit.solution.coef for fit in fits])
    etas = np.empty((len(fits), design.matrix.shape[1]))

    def fill_block(rows: slice) -> None:
        etas[:, rows] = coefs @ design.matrix[:, rows]

    map_on_threads(fill_block, get_row_blocks(design.matrix), workers)
    for fit, eta in zip(fits, etas, strict=True):
        fit.etas = [eta if design.offset is None else eta + design.offset, np.log(fit.dispersion)]
