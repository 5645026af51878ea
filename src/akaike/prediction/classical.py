"""Prediction from linear models and classical GLMs, with the intervals of R's `predict`."""

from functools import cached_property

import numpy as np

from akaike.core.designs import ModelDesign
from akaike.core.linear_predictors import list_linear_predictors
from akaike.core.predictive import PredictiveDistribution
from akaike.core.predictor import Prediction, cap_inflated_df
from akaike.numerics.qr import compute_squared_norms
from akaike.numerics.tracing import Value
from akaike.prediction.new_values import build_integrated_predictive, build_student_predictive
from akaike.prediction.regression import RegressionPredictor
from akaike.prediction.wald import compute_critical_value, is_out_of_range
from akaike.runtime.arrays import Floats


class ClassicalPredictor(RegressionPredictor):
    """A predictor whose mean has standard errors at a fixed Pearson dispersion."""

    @cached_property
    def _roots(self) -> Floats:
        """The roots, in which an estimated variance has the independent error of a χ²."""
        result = self.result
        mean, *others = list_linear_predictors(self.spec.design)
        model_count, parameter_count, error_count = result.covariance_roots.shape
        roots = np.zeros((model_count, parameter_count, error_count + 1))
        scales = np.sqrt(result.error_variance)[:, None, None]
        roots[:, mean.columns, :-1] = result.covariance_roots[:, mean.columns] * scales
        for dispersion in others:
            roots[:, dispersion.columns[0], -1] = np.sqrt(2 / np.maximum(result.error_df, 1))
        return roots

    def _compute_eta_variances(self, design: ModelDesign) -> Floats:
        """Compute the variance of the mean's predictor in each stacked row."""
        result = self.result
        if len(result) > 1:
            return np.asarray(np.sum(self.compute_loadings(design)[0] ** 2, axis=0))
        root = result.covariance_roots[0, list_linear_predictors(design)[0].columns].T
        norms = compute_squared_norms(root, design.matrix, self.spec.workers)
        return np.asarray(result.error_variance[0] * norms)

    def predict_design(
        self, design: ModelDesign, level: float, inflation: float = 1.0
    ) -> Prediction:
        eta, *other_etas = self.compute_etas(design)
        eta_se = np.sqrt(inflation * self._compute_eta_variances(design))
        eta_se[~np.isfinite(eta)] = np.nan
        mean, slope = self._compute_mean_and_slope(eta, other_etas)
        df = cap_inflated_df(self.get_design_df(design), self.overdispersion_df, inflation)
        half_width = compute_critical_value(level, df) * eta_se
        eta_bounds = [eta - half_width, eta + half_width]
        if self.response.link.name in ("inverse", "sqrt"):
            eta_bounds = [
                np.where(bound * eta < 0, np.copysign(0.0, eta), bound) for bound in eta_bounds
            ]
        first, second = (
            self.distribution.compute_mean(1.0, bound, *other_etas) for bound in eta_bounds
        )
        ordered_bounds = np.where(slope < 0, [second, first], [first, second])
        mean_bounds = np.clip(ordered_bounds, *self.response.mean_range)
        prediction = np.array([mean, np.abs(slope) * eta_se, *mean_bounds])
        prediction[:, is_out_of_range(mean, self.response.mean_range)] = np.nan
        return Prediction(*prediction)

    def get_design_distribution(self, design: ModelDesign) -> PredictiveDistribution:
        result, etas = self.result, self.compute_etas(design)
        if not self.response.family.is_least_squares:
            rank = self._repeat_by_row(result.edf - self.response.family.has_dispersion, design)
            loadings = self.compute_loadings(design)
            return build_integrated_predictive(self.spec, etas, loadings, rank, uses_pearson=True)
        variance = self._repeat_by_row(result.error_variance, design)
        scale = np.sqrt(variance + self._compute_eta_variances(design))
        return build_student_predictive(self.response, etas[0], scale, self.get_design_df(design))

    def _compute_mean_and_slope(
        self, eta: Floats, other_etas: list[Value]
    ) -> tuple[Floats, Floats]:
        """Compute the mean of new rows and its derivative with respect to `eta`."""
        if not self.response.needs_smearing:
            dispersion = np.exp(other_etas[0]) if other_etas else 1.0
            return self.response.compute_mean_and_slope(eta, dispersion)
        step = 1e-5 * self.result.eta_scale
        low, mean, high = (
            self.distribution.compute_mean(1.0, eta + sign * step, *other_etas)
            for sign in (-1, 0, 1)
        )
        return mean, (high - low) / (2 * step)
