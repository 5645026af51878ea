"""A batch of mixed models, each with its own predicted effects."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from akaike.core.designs import PredictorDesigns
from akaike.core.predictor import PredictionTarget
from akaike.core.result import FitResult
from akaike.formula.reference_grid import GridBlock, ReferenceGrid
from akaike.models.mixed.objective import MixedObjective
from akaike.models.regression.batch import BatchEffects, RegressionBatch
from akaike.numerics import codes
from akaike.numerics.minimiser import Minimiser
from akaike.prediction.population import sum_population_means
from akaike.runtime.arrays import Floats


@dataclass(eq=False)
class MixedBatch(RegressionBatch):
    design: PredictorDesigns
    objective: MixedObjective

    def _make_mode_minimiser(self, private: bool) -> Minimiser:
        """Return a minimiser that finds the modes, which needs no quadrature."""
        objective = copy(self.objective)
        objective.node_count = 1
        return objective.make_minimiser(self.coefs.shape[1], private, exact=True)

    def _compute_modes(self, minimiser: Minimiser, theta: Floats) -> Floats:
        minimiser.evaluate(np.arange(len(theta)), theta, codes.GRADIENT)
        return minimiser.memory.copy()

    def _build_covariance_factors(self, coefs: Floats) -> Floats:
        values = coefs[..., self.objective.layout.columns[-1]]
        return self.objective.structure.build_covariance_factor(values)

    @cached_property
    def _with_variance_errors(self) -> MixedBatch:
        """The batch with the errors of the variances added, if the information omits them."""
        objective = self.objective
        if not objective.information_omits_variances:
            return self
        variance_indices = np.flatnonzero(objective.layout.roles != codes.MEAN)
        minimiser = objective.make_minimiser(self.coefs.shape[1])
        is_mean = ~np.isin(self.parameter_indices, variance_indices)
        covariances = self.covariances * (is_mean[:, None] & is_mean[:, :, None])
        for theta, indices, covariance in zip(
            self.coefs, self.parameter_indices, covariances, strict=True
        ):
            root = objective.compute_variance_root(theta, variance_indices, minimiser)[indices]
            covariance += root @ root.T
        return replace(self, covariances=covariances)

    def compute_effects(self, grid: ReferenceGrid, target: PredictionTarget | None) -> BatchEffects:
        """Return the population means, with every random effect integrated out."""
        response = self.response
        if response.family.is_least_squares and response.transform is None and target is None:
            return super().compute_effects(grid, target)  # The effects have a mean of 0.
        # A batch cannot check the range of a row's integral, nor apply smearing to its nodes.
        bounded = not response.link.is_unbounded or response.can_reach_boundary
        if response.needs_smearing or (bounded and not response.family.has_normal_errors):
            return None
        return self._with_variance_errors._integrate_effects(grid, target)

    @np.errstate(all="ignore")
    def _integrate_effects(
        self, grid: ReferenceGrid, target: PredictionTarget | None
    ) -> BatchEffects:
        objective = self.objective
        function = partial(self.trace_values, target)
        structure = objective.structure
        factors = self._build_covariance_factors(self.coefs)

        def sum_block(block: GridBlock, design: PredictorDesigns) -> Floats:
            predictors = self.build_predictors(design)
            z = structure.build_row_design(design.random)[1]
            totals, slopes = sum_population_means(
                function,
                self.coefs,
                block,
                predictors,
                factors,
                structure.factor_entries,
                z,
                objective.unit,
            )
            totals[..., objective.layout.columns[-1]] = slopes
            return totals

        return self.add_errors(
            grid.sum_blocks(sum_block, self.design.transform_table, self.design.layout)
        )

    def build_result(self) -> FitResult:
        roots = self._expand_roots(self._with_variance_errors.covariance_roots)
        compressed_minimiser = self._make_mode_minimiser(False)
        full_minimiser = self._make_mode_minimiser(True)
        modes, loadings, entries = [], [], []
        for theta, shifts in zip(self.coefs, roots.mT, strict=True):
            modes.append(u := self._compute_modes(full_minimiser, theta))
            entries.append(full_minimiser.context.matrices[1] * self.response.sample.count_unit)
            shifted_modes = [
                self._compute_modes(compressed_minimiser, theta + 1e-3 * shift)
                if shift.any()
                else u
                for shift in shifts
            ]
            loadings.append((np.array(shifted_modes) - u) / 1e-3)
        effects = self.objective.structure.build_estimates(
            self.objective.counts, np.array(modes), np.array(loadings), np.array(entries)
        )
        return replace(
            super().build_result(),
            covariance_roots=roots,
            eta_scale=self.objective.unit,
            random_effects=effects,
        )
