"""Prediction from mixed models, for known and new groups."""

from functools import partial

import numpy as np

from akaike.core.designs import ModelDesign, PredictorDesigns, transform_table
from akaike.core.predictive import PredictiveDistribution
from akaike.core.predictor import PredictionTarget
from akaike.core.random_effects import EffectLayout
from akaike.core.result import FitResult, ModelSpec
from akaike.formula.reference_grid import GridBlock, ReferenceGrid
from akaike.numerics.tracing import Value
from akaike.prediction.distribution import MixedRowDistribution
from akaike.prediction.new_values import build_integrated_predictive, build_student_predictive
from akaike.prediction.regression import RegressionPredictor
from akaike.prediction.satterthwaite import get_satterthwaite_df
from akaike.prediction.wald import compute_critical_value
from akaike.runtime.arrays import Floats, Ints

# The fraction of a standard error by which a parameter is shifted for a finite difference.
_STEP = 1e-4


class MixedPredictor(RegressionPredictor):
    """A predictor with an extra linear predictor: the standard deviation of unknown effects."""

    distribution_class = MixedRowDistribution

    def __init__(self, spec: ModelSpec, result: FitResult) -> None:
        super().__init__(spec, result)
        assert isinstance(spec.design, PredictorDesigns)
        self._layout, self._effect_layout = spec.design.layout, EffectLayout(spec.design.random)

    def _build_rows(self, design: ModelDesign) -> tuple[Ints, Floats]:
        """Return by slot and row the effect index, -1 if the effect is unknown, and the design."""
        assert isinstance(design, PredictorDesigns)
        index, z = self._effect_layout.build_row_design(design.random)
        effects = self.result.random_effects
        return np.where(effects is not None and effects.observed[index], index, -1), z

    def _scale_design(self, z: Floats, coefs: Floats) -> Floats:
        """Return by model, slot and row the multiplier of each standardised effect."""
        factors = self._effect_layout.build_covariance_factor(coefs[:, self._layout.columns[-1]])
        return np.asarray(factors.mT @ z)

    def _compute_unknown_sd(self, design: ModelDesign, coefs: Floats) -> Floats:
        """Return each stacked row's standard deviation of the unknown effects."""
        index, z = self._build_rows(design)
        unknown_multipliers = self._scale_design(z, coefs) * (index < 0)
        return np.asarray(np.linalg.norm(unknown_multipliers, axis=1).ravel())

    def _compute_unknown_sd_loadings(self, design: ModelDesign, coefs: Floats) -> Floats:
        index, z = self._build_rows(design)
        roots = self.result.covariance_roots
        z = z * (index < 0)
        sd = np.linalg.norm(self._scale_design(z, coefs), axis=1).ravel()
        loadings = np.tile(0 * sd, (roots.shape[2], 1))
        for error in np.flatnonzero(roots[:, self._layout.columns[-1]].any(axis=(0, 1))):
            shifted = self._scale_design(z, coefs + _STEP * roots[:, :, error])
            loadings[error] = (np.linalg.norm(shifted, axis=1).ravel() - sd) / _STEP
        return loadings

    def compute_etas(self, design: ModelDesign) -> list[Value]:
        eta, *other_etas = self.compute_fixed_etas(design)
        index, z = self._build_rows(design)
        v, effects = self._scale_design(z, self.result.coefs), self.result.random_effects
        modes = 0.0 if effects is None else effects.modes[:, index]
        eta = eta + np.sum(v * (index >= 0) * modes, axis=1).ravel()
        return [eta, *other_etas, np.linalg.norm(v * (index < 0), axis=1).ravel()]

    def compute_loadings(self, design: ModelDesign) -> list[Floats]:
        """Return the loadings, with a last error for the conditional variance of known effects."""
        mean, *other_loadings = super().compute_loadings(design)
        result = self.result
        index, z = self._build_rows(design)
        conditional_sd = np.zeros(mean.shape[1])
        if (effects := result.random_effects) is not None and (known := index >= 0).any():
            v, modes = self._scale_design(z, result.coefs) * known, effects.modes[:, index]
            for error, shift in enumerate(np.moveaxis(result.covariance_roots, 2, 0)):
                slopes = (self._scale_design(z, result.coefs + _STEP * shift) * known - v) / _STEP
                through_modes = v * effects.loadings[:, error, index]
                mean[error] += np.sum(slopes * modes + through_modes, axis=1).ravel()
            if result.correction is not None:
                v = self._scale_design(z, result.correction.coef[None]) * known
            a, b = np.triu_indices(len(index))
            entries = effects.get_covariances(index[a], index[b]) * (1 + (a != b))[:, None]
            variance = np.sum(entries * v[:, a] * v[:, b], axis=1).ravel()
            conditional_sd = np.sqrt(np.maximum(variance, 0))
        other_loadings.append(self._compute_unknown_sd_loadings(design, result.coefs))
        padded = (np.pad(values, ((0, 1), (0, 0))) for values in other_loadings)
        return [np.vstack([mean, conditional_sd]), *padded]

    def _get_linear_df(
        self,
        covariance_slopes: Floats,
        loadings: Floats,
        variance: Value = 0.0,
        slopes: Value = 0.0,
    ) -> Floats:
        """Return Satterthwaite's df for the mean's `loadings`, with a further `variance`.

        The conditional variance of known effects is taken as proportional to the residual one.
        """
        log_slopes, conditional = self._get_dispersion_slopes(covariance_slopes), loadings[-1] ** 2
        return get_satterthwaite_df(
            covariance_slopes, loadings, conditional + variance, log_slopes * conditional + slopes
        )

    def _get_dispersion_slopes(self, covariance_slopes: Floats) -> Floats:
        """Return the log residual variance's loadings on the variances' errors, as a column."""
        root: Floats = self.result.covariance_roots[0]
        return root[self._layout.columns[1], covariance_slopes.shape[1] :].T

    def _mask_saturated(self, values: Value, design: ModelDesign) -> Floats:
        """Return `values` by row, with NaN where they need a variance that has no df."""
        unknown = (self._build_rows(design)[0] < 0).any(axis=0)
        is_saturated = bool(self.result.correction and self.result.correction.saturated)
        return np.where(unknown & is_saturated, np.nan, values)

    def get_design_df(self, design: ModelDesign) -> Floats | float:
        if (correction := self.result.correction) is None:
            return super().get_design_df(design)
        df: Value = correction.mean_df
        if correction.covariance_slopes is not None:
            df = self._get_linear_df(correction.covariance_slopes, self.compute_loadings(design)[0])
        return self._mask_saturated(df, design).repeat(self.level_count)

    def get_effect_df(self, grid: ReferenceGrid) -> Floats | float:
        """Return the df of the mean linear predictor at each grid point."""
        if (correction := self.result.correction) is None:
            return self.error_df
        if correction.saturated or correction.covariance_slopes is None:
            return np.nan if correction.saturated else correction.mean_df

        def sum_columns(block: GridBlock, design: ModelDesign) -> Floats:
            return block.sum_rows(design.matrix, 1).T

        means = grid.sum_blocks(
            sum_columns, partial(transform_table, self.spec.design), self.spec.design.layout
        )
        return get_satterthwaite_df(
            correction.covariance_slopes, self.compute_column_loadings(means.T)[0]
        )

    def get_design_distribution(self, design: ModelDesign) -> PredictiveDistribution:
        if (correction := self.result.correction) is None:
            return super().get_design_distribution(design)
        etas, loadings = self.compute_etas(design), self.compute_loadings(design)
        sd = self._mask_saturated(self._compute_unknown_sd(design, correction.coef[None]), design)
        sd_loadings = self._compute_unknown_sd_loadings(design, correction.coef[None])
        if (slopes := correction.covariance_slopes) is not None:
            residual = np.exp(correction.coef[self._layout.columns[1]])
            variance_slopes = residual * self._get_dispersion_slopes(slopes)
            variance_slopes = variance_slopes + 2 * sd * sd_loadings[slopes.shape[1] :]
            variance = residual + sd**2
            df = self._get_linear_df(slopes, loadings[0], variance, variance_slopes)
            scale = np.sqrt(variance + np.sum(loadings[0] ** 2, axis=0))
            return build_student_predictive(self.response, etas[0], scale, df)
        # The integration assumes normal errors. These factors give them the tails of t on
        # `mean_df`.
        normal_critical_value = compute_critical_value(0.95, np.inf)
        t_ratio = compute_critical_value(0.95, correction.mean_df) / normal_critical_value
        median_ratio = np.exp(0.5 / correction.mean_df)
        loadings[0] = loadings[0] * t_ratio + 0 * sd
        loadings[-1][:-1], etas[-1] = sd_loadings * median_ratio, sd * median_ratio
        return build_integrated_predictive(
            self.spec, etas, loadings, self._count_mean_parameters(design)
        )

    def compute_block_totals(
        self, design: ModelDesign, block: GridBlock, target: PredictionTarget | None
    ) -> tuple[Floats, Floats]:
        """Return the totals, including the error from the variances of unknown effects."""
        total, errors = super().compute_block_totals(design, block, target)
        function = (
            self.distribution.get_survival_function(target.at)
            if target
            else self.get_mean_function(design)
        )
        etas = self.compute_etas(design)
        sd_loadings = self._compute_unknown_sd_loadings(design, self.result.coefs)
        if (used := sd_loadings.any(axis=1)).any():
            loadings = [np.zeros((used.sum(), 1))] * (len(etas) - 1) + [sd_loadings[used]]
            errors[used] += block.sum_rows(self.linearise(function, etas, loadings)[1], 1)
        return total, errors

    def _get_max_step(self, predictor: int) -> float:
        is_on_mean_scale = predictor in (0, len(self._layout.is_constant))
        return 1e-4 * (self.result.eta_scale if is_on_mean_scale else 1)
