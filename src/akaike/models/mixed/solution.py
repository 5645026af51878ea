"""The estimates of a mixed model: its variances, its REML refit and its predicted effects."""

from functools import cached_property

import numpy as np
import pandas as pd

from akaike.core.result import IntervalCorrection, RandomEffectEstimates
from akaike.models.engine.solution import NewtonSolution
from akaike.models.mixed.between_within import BetweenWithin
from akaike.models.mixed.objective import MixedObjective
from akaike.models.mixed.reml import RestrictedFit, fit_restricted
from akaike.models.mixed.structure import EffectStructure
from akaike.numerics import codes
from akaike.numerics.minimiser import MinimisationResult
from akaike.prediction.satterthwaite import get_satterthwaite_df
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.errors import format_list


class MixedSolution(NewtonSolution[MixedObjective]):
    """The maximum of a marginal likelihood. `corrected` selects errors from the REML refit."""

    def _record_solution(self, minimum: MinimisationResult) -> None:
        is_deviation = self.layout.roles[self.retained_columns] == codes.DEVIATION
        threshold = 1e-7 * np.minimum(
            np.diag(minimum.inverse),
            self.objective.compute_parameter_scales()[self.retained_columns] ** 2,
        )
        self._zero_sd_indices = self.retained_columns[is_deviation & (minimum.coef**2 < threshold)]
        minimum.coef[np.isin(self.retained_columns, self._zero_sd_indices)] = 0.0
        super()._record_solution(minimum)

    def _record_limits(self, status: int) -> None:
        # If a column of Λ starts with 0, its other entries are redundant with the later columns.
        variances = self.layout.columns[-1]
        columns = self.effect_layout.factor_entries[:, 1]
        redundant = np.isin(columns, columns[np.isin(variances, self._zero_sd_indices)])
        self.free = np.setdiff1d(self.free, variances[redundant])
        super()._record_limits(status)

    def _describe_boundary(self, on_boundary: Bools) -> str:
        table = self.get_variance_components()
        clauses = [f"the variance of {n} by {g} is 0" for g, n in table.index[table["sd"] == 0]]
        if len(self._zero_sd_indices) > len(clauses):
            clauses.append("some random effects are perfectly correlated")
        others = on_boundary & (self.layout.predictor_indices < len(self.layout.is_constant))
        if others.any() or not clauses:
            clauses.append(super()._describe_boundary(others))
        return format_list(clauses)

    @property
    def effect_layout(self) -> EffectStructure:
        return self.objective.structure

    @property
    def covariance_factor(self) -> Floats:
        return self.effect_layout.build_covariance_factor(self.coef[self.layout.columns[-1]])

    def get_variance_components(self) -> pd.DataFrame:
        """Return by group and name the `sd` and correlations with the term's earlier effects."""
        factor, rows = self.covariance_factor, {}
        for t, term in enumerate(self.objective.design.random):
            slots = self.effect_layout.slots[t]
            names = term.design.layout.names
            root = term.to_raw @ factor[np.ix_(slots, slots)]
            rounding = 1e-9 * np.abs(term.to_raw).max(axis=1) * np.abs(factor).max()
            root[np.abs(root).max(axis=1) <= rounding] = 0.0
            sd = np.linalg.norm(root, axis=1)
            directions = root / np.where(sd > 0, sd, np.nan)[:, None]
            correlations = np.clip(directions @ directions.T, -1, 1)
            for r, name in enumerate(names):
                earlier = {
                    f"corr({names[c]})": correlations[r, c] for c in range(r * term.term.correlated)
                }
                rows[term.groups.name, name] = {"sd": sd[r], **earlier}
        table = pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows)))
        return table.rename_axis(["group", "name"])

    @cached_property
    def _modes(self) -> tuple[Floats, Floats]:
        """The standardised effects, and the entries of their covariance in the sparsity pattern."""
        state, u = self.objective.compute_state(self.theta)
        return u, state.matrices[1] * self.sample.count_unit

    @property
    def modes(self) -> Floats:
        return self._modes[0]

    def _compute_mode_entries(self, corrected: bool) -> Floats:
        """Compute the entries of the modes' covariance in the sparsity pattern."""
        if not corrected or self._restricted is None:
            return self._modes[1]
        state, _ = self.objective.compute_state(self._restricted.theta)
        return np.asarray(state.matrices[1] * self.sample.count_unit)

    def build_effect_estimates(self, corrected: bool) -> RandomEffectEstimates:
        root = self.get_conditioned_root(corrected)
        structure = self.effect_layout
        minimiser = self.objective.make_minimiser(len(root), private=True, exact=True)
        shifted_modes = []
        for shift in np.nan_to_num(root.T):
            minimiser.evaluate(np.arange(len(root)), self.theta + 1e-3 * shift, codes.GRADIENT)
            shifted_modes.append(minimiser.memory.copy())
        shifted = np.reshape(shifted_modes, (root.shape[1], structure.effect_count))
        loadings = (shifted - self.modes) / 1e-3
        entries = self._compute_mode_entries(corrected)
        return structure.build_estimates(
            self.objective.counts, self.modes[None], loadings[None], entries[None]
        )

    def _add_variance_errors(self, root: Floats, free: Ints) -> Floats:
        """Append the errors of the variances to `root` if the information omits them.

        In a linear model they are independent of the errors of the coefficients.
        """
        if not self.objective.information_omits_variances:
            return root
        objective = self.objective
        is_mean = self.layout.roles == codes.MEAN
        variance_root = objective.compute_variance_root(
            self.theta, free[~is_mean[free]], objective.make_minimiser(len(root))
        )
        root = root * is_mean[:, None]
        return np.hstack([root[:, root.any(axis=0)], variance_root])

    @cached_property
    def _between_within(self) -> BetweenWithin:
        columns = np.intersect1d(self.retained_columns, self.layout.columns[0])
        return BetweenWithin(self.objective, columns)

    @property
    def _saturated_columns(self) -> list[int]:
        """The variance parameters without df; none if shared variances invalidate the counts."""
        representatives = self.objective.representatives
        has_shared_variances = len({*representatives}) < len(representatives)
        return [] if has_shared_variances else self._between_within.saturated_columns

    @cached_property
    def _restricted(self) -> RestrictedFit | None:
        """The REML refit. A penalised estimate has none, and keeps its own variances."""
        if not self.is_usable or "perfect_fit" in self.flags or self.prediction_root is not None:
            return None
        free = np.union1d(self.free, self.layout.columns[-1])
        return fit_restricted(
            self.objective, self.theta, np.setdiff1d(free, self._saturated_columns)
        )

    @cached_property
    def _ml_root(self) -> Floats:
        if (root := self.prediction_root) is not None:
            return self._add_variance_errors(root, np.flatnonzero(root.any(axis=1)))
        return self._add_variance_errors(
            self.whiten_free_parameters(self.information.hessian), self.free
        )

    def get_conditioned_root(self, corrected: bool) -> Floats:
        """Return the covariance root in the objective's basis, with the errors of the variances."""
        return self._restricted.root if corrected and self._restricted else self._ml_root

    @cached_property
    def correction(self) -> IntervalCorrection:
        theta, _, slopes = self._restricted or (self.theta, None, None)
        coef = np.where(self.coef == self.to_design(self.theta), self.to_design(theta), self.coef)
        return IntervalCorrection(
            coef, self._between_within.mean_df, bool(self._saturated_columns), slopes
        )

    def describe_correction(self) -> str:
        if self.correction.covariance_slopes is not None:
            return "a REML refit with Satterthwaite df"
        return f"t with between-within df and {'REML' if self._restricted else 'ML'} variances"

    def get_corrected_coefficients(self) -> pd.DataFrame:
        """Return `estimate`, `se` and `df` under `correction`."""
        correction = self.correction
        conditioned_root = self.get_conditioned_root(True)
        slopes = correction.covariance_slopes
        root = self.to_design(conditioned_root)
        table = self.get_coefficients(None if slopes is None else correction.coef, root)
        if not np.isfinite(root).all():
            return table.assign(df=np.nan)
        loadings = (self.to_raw[self.reported_columns] @ root).T
        loadings /= np.abs(loadings).max(axis=0, initial=1e-300)
        df = self._between_within.get_df(loadings, conditioned_root)
        unknown = (df == 0) & correction.saturated
        if slopes is not None:
            df = get_satterthwaite_df(slopes, loadings)
        se = table["se"].mask(unknown)
        return table.assign(se=se, df=np.where(se.isna(), np.nan, df))
