"""A fitted mixed model: its predicted effects and its group-level scores."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from akaike.core.designs import PredictorDesigns
from akaike.core.fit import INTEGRATION_DESCRIPTIONS
from akaike.core.held_out import PointwiseValues, Quantity
from akaike.core.result import FitResult
from akaike.formula.groups import Groups
from akaike.formula.reference_grid import ReferenceGrid
from akaike.models.kernels.refits import HELD_OUT_LOSS, STATUS
from akaike.models.mixed.posterior import draw_eta
from akaike.models.mixed.r_squared import compute_residual_variance
from akaike.models.mixed.solution import MixedSolution
from akaike.models.regression.fit import InMemoryFit
from akaike.numerics import codes
from akaike.numerics.qr import compute_column_basis
from akaike.numerics.tracing import Value
from akaike.prediction.distribution import MixedRowDistribution
from akaike.runtime.arrays import ALL, Floats, RowIndexer
from akaike.runtime.copying import copy_without_caches
from akaike.runtime.parallel import Workers


def _identifies_coefficient(rows: Floats) -> bool:
    """Return whether `rows` of an orthonormal basis alone identify some coefficient."""
    return bool(np.sum(rows**2) > 0.99 and np.linalg.norm(rows, 2) > 1 - 1e-8)


class MixedFit(InMemoryFit):
    """A fit with random effects. The last of its `etas` is the sd of the unknown effects."""

    design: PredictorDesigns
    solution: MixedSolution
    distribution_class = MixedRowDistribution
    _uses_predicted_effects = has_corrected_errors = True

    @property
    def description(self) -> str:
        method = INTEGRATION_DESCRIPTIONS[self.integration]
        return f"{super().description}, random effects integrated {method}"

    @property
    def integration(self) -> str:  # type: ignore[override]
        if self.solution.objective.quadratic:
            return "exact"
        return "quadrature" if self.solution.objective.node_count > 1 else "laplace"

    @property
    def random_covariance_labels(self) -> dict[object, str]:
        descriptions: dict[object, str] = {}
        for term in self.design.random:
            for entry in term.free_entries:
                a, b = (term.design.layout.names[j] for j in entry)
                description = f"variance of {a}" if a == b else f"correlation of {a} with {b}"
                key = frozenset(term.term.group), frozenset([a, b])
                descriptions[key] = f"the {description} by {term.groups.name}"
        return descriptions

    @property
    def random_groups(self) -> list[Groups]:
        return [term.groups for term in self.design.random]

    @cached_property
    def _population_fit(self) -> Self:
        fit = copy_without_caches(self)
        fit._uses_predicted_effects = False
        return fit

    def with_unseen_groups(self) -> Self:
        return self._population_fit if self._uses_predicted_effects else self

    @cached_property
    def _uncorrected(self) -> Self:
        fit = copy_without_caches(self)
        fit.has_corrected_errors = False
        return fit

    def get_uncorrected(self) -> Self:
        return self._uncorrected if self.has_corrected_errors else self

    @property
    def _is_corrected(self) -> bool:
        return self.has_corrected_errors and self.is_usable

    @property
    def interval_method(self) -> str:
        return self.solution.describe_correction() if self._is_corrected else ""

    def _get_corrected_estimates(self) -> pd.DataFrame:
        if not self._is_corrected:
            return super()._get_corrected_estimates()
        return self.solution.get_corrected_coefficients()

    @cached_property
    def error_root(self) -> Floats:
        return self.solution.to_design(self.solution.get_conditioned_root(self._is_corrected))

    def build_result(self) -> FitResult:
        solution, corrected = self.solution, self._is_corrected
        return replace(
            super().build_result(),
            eta_scale=solution.objective.unit,
            correction=solution.correction if corrected else None,
            random_effects=solution.build_effect_estimates(corrected)
            if self._uses_predicted_effects
            else None,
        )

    def get_effect_df(self, grid: ReferenceGrid) -> Floats | float:
        return self.with_unseen_groups().get_predictor().get_effect_df(grid)

    def get_variance_components(self) -> pd.DataFrame:
        self.require_usable()
        return self.solution.get_variance_components()

    @cached_property
    def etas(self) -> list[Value]:
        solution = self.solution
        eta, *other_etas = self.compute_fixed_etas(self.design)
        structure = solution.effect_layout
        index, z = structure.index, structure.z
        is_observed = structure.find_observed_effects(self.sample.counts)[index]
        known = is_observed & self._uses_predicted_effects
        v = solution.covariance_factor.T @ z
        eta = eta + np.sum(v * known * solution.modes[index], axis=0)
        return [eta, *other_etas, np.linalg.norm(v * ~known, axis=0)]

    @property
    def has_fast_loo(self) -> bool:
        clusters = self.sample.clusters
        return clusters is not None and int(clusters.max()) * len(clusters) * self.k < 1e7

    def estimate_overdispersion(self) -> float:
        """Return the overdispersion given the predicted effects, which bias it downwards."""
        response, df = self.response, self.sample.n - self.k
        if response.has_single_trials or df <= 0 or not (self.fixed_variance and self.is_usable):
            return np.nan
        assert response.family.variance is not None
        residuals = self.compute_residuals()
        variance = response.family.variance(response.values - residuals) / response.precision
        return self.sample.compute_total(residuals**2 / np.maximum(variance, 1e-300)) / df

    def compute_variance_explained(self) -> dict[str, float]:
        self.require_usable()
        response = self.response
        counted = self.sample.counts > 0
        design = self.design
        counts = self.sample.counts[counted]
        etas = self.compute_conditional_etas()
        weights = counts / counts.sum()
        columns = design.layout.columns[0]
        mean_design = design.matrix[design.layout.get_predictor_rows(0)][:, counted]
        eta = self.solution.coef[columns] @ mean_design
        fixed = float(counts @ (eta - weights @ eta) ** 2 / (counts.sum() - 1))
        v = self.solution.covariance_factor.T @ self.solution.effect_layout.z
        random = float(weights @ np.sum(v[:, counted] ** 2, axis=0))
        etas = [values[counted] if np.ndim(values) else values for values in etas]
        residual = compute_residual_variance(
            response.family, response.precision[counted], etas, weights
        )
        total = np.nan if "separation" in self.flags else fixed + random + residual
        return {"r2_marginal": fixed / total, "r2_conditional": (fixed + random) / total}

    def get_random_effects(self) -> pd.DataFrame:
        """Return the predicted `effect` by group, level and name."""
        self.require_usable()
        structure = self.solution.effect_layout
        factor = self.solution.covariance_factor
        tables = []
        effect_indices = structure.get_term_effect_indices(self.design.random)
        for t, term in enumerate(self.design.random):
            slots, groups = structure.slots[t], term.groups
            effects = factor[np.ix_(slots, slots)] @ self.solution.modes[effect_indices[t].T]
            levels = [
                level[0] if len(level) == 1 else ":".join(map(str, level))
                for level in groups.levels
            ]
            index = pd.MultiIndex.from_product([[groups.name], levels, term.design.layout.names])
            tables.append(pd.DataFrame({"effect": (term.to_raw @ effects).T.ravel()}, index))
        return pd.concat(tables).rename_axis(["group", "level", "name"])

    def draw_posterior_etas(self, rng: np.random.Generator) -> list[Value]:
        etas = self.compute_conditional_etas()
        structure = self.solution.effect_layout
        v = self.solution.covariance_factor.T @ structure.z
        eta = draw_eta(self.response, etas, self.solution.modes, structure.index, v, rng)
        return [eta, *etas[1:]]

    def draw_etas(self, rng: np.random.Generator) -> list[Value]:
        """Draw the predictors with new effects for every group."""
        eta, *other_etas = self.compute_fixed_etas(self.design)
        structure = self.solution.effect_layout
        u = rng.standard_normal(structure.effect_count)[structure.index]
        v = self.solution.covariance_factor.T @ structure.z
        return [eta + np.sum(v * u, axis=0), *other_etas]

    def compute_conditional_etas(self) -> list[Value]:
        return self.etas[:-1]

    @cached_property
    def _log_densities(self) -> Floats:
        """Each row's equal share of its cluster's log density; NaN if it cannot be predicted."""
        clusters = self.sample.get_unit_codes()
        frequencies = self.design.frequencies
        values = self.solution.objective.compute_log_likelihoods(self.solution.theta)
        values = values + self.response.jacobian
        ignores_mean = self.response.family.ignores_zeros("") & (self.response.values == 0)
        is_unpredictable = np.isnan(self.compute_fixed_etas(self.design)[0]) & ~ignores_mean
        values = np.where(is_unpredictable, np.nan, values)
        means = np.bincount(clusters, values * frequencies) / np.bincount(clusters, frequencies)
        return np.asarray(means)[clusters]

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        return self._log_densities[rows].copy()

    def _compute_part_bases(self) -> list[Floats]:
        """Return an orthonormal basis of the design of each part."""
        return [
            compute_column_basis(
                design.matrix.T * self.solution.objective.get_part_counts(part)[:, None] ** 0.5,
                1e-7,
            ).q
            for part, design in self.design.parts.items()
        ]

    def compute_leave_one_out(
        self, quantities: Collection[Quantity], workers: Workers
    ) -> PointwiseValues:
        """Use fast refits for the log density, and full refits for a mean or an unreliable one."""
        if set(quantities) != {"log_density"} or self.flags.keys() - {"aliased", "boundary"}:
            return super().compute_leave_one_out(quantities, workers)
        splits = self.build_cluster_splits()
        root = self.solution.get_observed_root()
        counts = self.sample.counts
        scores = self.solution.objective.compute_scores(self.solution.theta) * counts
        units = [split.test for split in splits]
        unit_scores = np.array([scores[:, rows].sum(axis=1) for rows in units])
        starts = self.solution.theta - unit_scores @ root @ root.T
        multistart_threshold = (
            np.inf if len(self.solution.free) < len(self.solution.retained_columns) else 0.0
        )
        results = self.solution.get_maximum().refit_omitting(
            units, starts, workers, multistart_threshold, with_loss=True
        )[1]
        values = self.sample.build_nan_array("log_density")
        unreliable = []
        jacobian = counts * self.response.jacobian
        bases = self._compute_part_bases()
        for split, (status, loss) in zip(splits, results[:, [STATUS, HELD_OUT_LOSS]], strict=True):
            values[split.test] = (jacobian[split.test].sum() - loss) / split.test_counts.sum()
            is_essential = any(_identifies_coefficient(basis[split.test]) for basis in bases)
            if status not in (codes.CONVERGED, codes.BOUNDARY) or is_essential:
                unreliable.append(split)
        refits = self.compute_held_out(unreliable, quantities, workers)
        for split, refit_values in zip(unreliable, refits, strict=True):
            values[split.test] = refit_values["log_density"]
        return {"log_density": values}
