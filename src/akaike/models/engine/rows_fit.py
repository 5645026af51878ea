"""Fits to independent rows, with exact leave-one-out in nearly linear time."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from akaike.core.designs import PredictorDesigns
from akaike.core.held_out import Horizon, PointwiseValues, Quantity
from akaike.models.engine.expansion import LeaveOneOutExpansion
from akaike.models.engine.jeffreys import get_leave_one_out_etas
from akaike.models.engine.penalised import has_firth_estimate
from akaike.models.engine.rows import RowsObjective
from akaike.models.engine.solution import NewtonSolution
from akaike.models.regression.fit import InMemoryFit
from akaike.numerics import codes
from akaike.numerics.minimiser import MinimisationResult
from akaike.numerics.qr import compute_squared_norms
from akaike.runtime.arrays import Bools, Floats
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import Workers


class RowsSolution(NewtonSolution[RowsObjective]):
    """A solution whose means may lie on the boundary of their range."""

    has_means_on_boundary = False

    def _solve(self, start: Floats | None) -> MinimisationResult:
        solution = super()._solve(start)
        if solution.status == codes.FAILED and self.response.can_reach_boundary:
            self.objective, solution = self.objective.solve_on_boundary(self.retained_columns)
            self.has_means_on_boundary = True
            self.flags["boundary"] = "some fitted means are at the edge of their range"
        return solution


class RowsFit(InMemoryFit):
    """A maximum-likelihood fit to independent rows."""

    design: PredictorDesigns
    solution: RowsSolution

    def compute_leverage(self) -> Floats:
        if not self.is_classical:
            return super().compute_leverage()
        family = self.response.family
        eta, *other_etas = self.etas
        assert family.variance is not None
        with np.errstate(all="ignore"):
            variance = family.variance(family.link.mean(eta), *other_etas)
            weights = family.link.mean_derivative(eta) ** 2 / variance
        weights = np.where(np.isfinite(weights) & (self.sample.counts > 0), weights, 0)
        root = self.solution.model_based_root[self.design.layout.columns[0]].T
        norms = compute_squared_norms(root, self.design.matrix, self.workers)
        return np.asarray(weights * self.response.precision * norms)

    @property
    def has_fast_loo(self) -> bool:
        # Few rows per parameter imply many refits.
        row_count, k = len(self.sample), self.k
        if self.solution.needs_penalty:
            return row_count**2 * k < 1e7 if self._has_batched_firth else super().has_fast_loo
        return row_count * k**2 < 3e9 and (row_count**2 * k < 2e9 or row_count > 20 * k**2)

    @property
    def _has_batched_firth(self) -> bool:
        has_one_predictor = len(self.response.family.predictors) == 1
        return has_one_predictor and has_firth_estimate(self.solution.objective)

    def compute_leave_one_out(
        self, quantities: Collection[Quantity], workers: Workers
    ) -> PointwiseValues:
        response, sample = self.response, self.sample
        irregular = (
            "perfect_fit" in self.flags or self.solution.has_means_on_boundary or sample.is_grouped
        )
        irregular |= self.solution.needs_penalty and not self._has_batched_firth
        irregular |= not response.family.link.is_traceable
        if irregular or sample.n < 3 or ("mean" in quantities and response.needs_smearing):
            return super().compute_leave_one_out(quantities, workers)
        try:
            etas = self._compute_held_out_etas(workers)
        except UnavailableError:
            etas = np.full((len(response.family.predictors), len(sample)), np.nan)
        values: PointwiseValues = {}
        if "log_density" in quantities:
            values["log_density"] = response.log_density(list(etas))
        if "mean" in quantities:
            values["mean"] = self.distribution.compute_mean(response.precision, *etas)
        for quantity in quantities:
            if isinstance(quantity, Horizon):
                values[quantity] = self.distribution.compute_log_hazard(
                    quantity.time, response.precision, *etas
                )
        unresolved = np.isnan(etas).any(axis=0)
        for column in values.values():
            column[unresolved] = np.nan
        self.refit_unreliable_rows(
            np.flatnonzero(unresolved & (sample.counts > 0)), values, workers
        )
        return values

    def _compute_held_out_etas(self, workers: Workers) -> Floats:
        """Return leave-one-out predictors by expansion or fast refit; NaN if neither applies."""
        objective = self.solution.objective
        counted = self.sample.counts > 0
        if self.solution.needs_penalty:
            if (estimate := self.solution.penalised_estimate) is None:
                raise UnavailableError("it has no penalised estimate")
            columns = estimate.columns
            return get_leave_one_out_etas(objective, columns, estimate.theta[columns])[None]
        maximum = self.solution.get_maximum()
        shifts = LeaveOneOutExpansion(
            objective, self.solution.theta[None], maximum.root[None], workers
        ).compute_shifts()
        etas = shifts.etas[:, 0]
        (leverage,), (needs_refit,), (approximate_thetas,) = shifts[1:]
        rows = np.flatnonzero(needs_refit & ~self._multistart_rows)
        starts = approximate_thetas[~self._multistart_rows[needs_refit]]
        etas[:, rows] = maximum.compute_held_out_etas(rows, starts, leverage, workers)
        if len(rows := np.flatnonzero(self._multistart_rows)):
            starts = np.tile(self.solution.theta, (len(counted), 1))
            starts[needs_refit] = approximate_thetas
            etas[:, rows] = maximum.compute_held_out_etas(
                rows, starts[rows], leverage, workers, np.inf
            )
        etas[:, ~counted | self._find_singleton_level_rows()] = np.nan
        return etas

    @cached_property
    def _multistart_rows(self) -> Bools:
        """The mask of rows whose omission may change the global maximum, needing a multistart."""
        objective = self.solution.objective
        counted = self.sample.counts > 0
        if objective.needs_multistart(self.k):
            return counted
        at_limit = np.setdiff1d(self.solution.retained_columns, self.solution.free)
        at_limit = at_limit[self.design.layout.roles[at_limit] != codes.MEAN]
        if not len(at_limit):
            return np.zeros(len(counted), dtype=bool)
        # A limit persists unless the row contributes much of the score towards it.
        direction = np.zeros(len(self.solution.theta))
        direction[at_limit] = 1.0
        if (separation := self.solution.separation) is not None:
            is_mean = self.design.layout.roles == codes.MEAN
            rays = separation.vectors[:, ~separation.vectors[is_mean].any(axis=0)]
            if rays.size:
                direction = separation.directions @ (separation.directions.T @ rays.sum(axis=1))
        directional_scores = direction @ objective.compute_scores(self.solution.theta)
        magnitudes = np.abs(directional_scores)
        total_score = self.sample.compute_total(directional_scores)
        limit_persists = abs(total_score) > 5 * (magnitudes + magnitudes.mean())
        return np.asarray(counted & ~limit_persists)

    def _find_singleton_level_rows(self) -> Bools:
        level_codes = self.response.values.astype(np.intp) * bool(self.sample.levels)
        return np.asarray(
            np.bincount(level_codes, self.sample.counts)[level_codes] <= self.sample.loo_counts
        )
