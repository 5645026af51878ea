"""The predictive distribution of a regression, integrated over its predictors' errors."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
lazy from scipy.special import stdtr, stdtrit

from akaike.core.predictive import PredictiveDistribution, compute_normal_nodes
from akaike.core.response_spec import ResponseSpec
from akaike.core.result import ModelSpec
from akaike.numerics.codes import SCALE
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import UnavailableError

# The standard error of a log or logit is very large near its limit, and is then uninformative about
# the other direction.
_MAX_ETA_SE = 1.0
_MIN_GRID_STEP, _MAX_CDF_INCREMENT = 2**-6, 0.3


def _compute_typical_values(response: ResponseSpec, eta: Floats) -> Floats:
    value = response.link.mean(eta)
    return np.asarray(value if response.transform is None else response.transform.invert(value))


def _get_scale_indices(response: ResponseSpec) -> list[int]:
    return [p for p, predictor in enumerate(response.family.predictors) if predictor.role == SCALE]


def build_student_predictive(
    response: ResponseSpec, eta: Floats, scale: Floats, df: Value
) -> PredictiveDistribution:
    """Build the Student's t predictive distribution, which is exact for least squares."""
    df = np.broadcast_to(df, eta.shape)

    def cdf(y: Floats, rows: Ints) -> Floats:
        return response.compute_cdf(
            y, 1.0, lambda z: stdtr(df[rows], (z - eta[rows]) / scale[rows])
        )

    def quantile(p: float) -> Floats:
        return np.asarray(eta + stdtrit(df, p) * scale)

    typical_values = _compute_typical_values(response, eta) + 0 * scale
    closed_form_quantile = quantile if response.transform is None else None
    return PredictiveDistribution(
        cdf, typical_values, response.mean_range, quantile=closed_form_quantile
    )


def cap_loadings(loadings: Floats, p: int) -> Floats:
    """Cap the standard error of predictor `p` at `_MAX_ETA_SE`.

    The components of the other predictors' errors that are correlated with it shrink equally.
    """
    se = np.maximum(np.linalg.norm(loadings[p], axis=0), _MAX_ETA_SE)
    direction, excess = loadings[p] / se, 1 - _MAX_ETA_SE / se
    projections = np.sum(loadings * direction, axis=1, keepdims=True)
    return np.asarray(loadings - excess * projections * direction)


class _PredictorErrors:
    """Predictors by row with normal errors, optionally followed by the log sd of unknown effects.

    The error of the mean is integrated on a grid, and each other error by a three-point rule.
    """

    def __init__(
        self, response: ResponseSpec, etas: Floats, loadings: Floats, inflation: float
    ) -> None:
        self.response, self.predictor_count = response, len(response.family.predictors)
        self.inflation = inflation
        if len(etas) > self.predictor_count:
            loadings[-1] = np.where(etas[-1] > 0, loadings[-1] / etas[-1], 0.0)
            etas[-1] = np.log(etas[-1])
        if response.family.discrete and response.family.ignores_zeros(""):
            loadings = cap_loadings(loadings, 0)
        standard_errors = np.linalg.norm(loadings, axis=1)
        loadings[1:] *= np.minimum(1, _MAX_ETA_SE / standard_errors[1:])[:, None]
        self.etas = etas
        self.mean_se = standard_errors[0]
        self.scale_indices = _get_scale_indices(response)
        covariance = np.nan_to_num(np.einsum("akr,bkr->rab", loadings, loadings))
        total_sd = self._compute_total_sd(etas, self.mean_se)
        #: The other predictors' loadings on the mean's error, followed by their independent
        #: loadings.
        self.correlated_loadings = np.where(total_sd > 0, covariance[:, 1:, 0].T / total_sd, 0.0)
        self.correlated_loadings[self.predictor_count - 1 :] = 0.0
        explained = np.einsum("ar,br->rab", self.correlated_loadings, self.correlated_loadings)
        residual_covariance = covariance[:, 1:, 1:] - explained
        eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(residual_covariance))
        roots = (eigenvectors * np.sqrt(np.abs(eigenvalues))[:, None]).transpose(2, 1, 0)
        self.independent_loadings = roots[roots.any(axis=(1, 2))]

    def _compute_total_sd(self, etas: Floats, mean_se: Floats) -> Floats:
        return np.hypot(mean_se, np.exp(etas[-1])) if len(etas) > self.predictor_count else mean_se

    def _iter_sigma_points(self, rows: Ints) -> Iterator[tuple[float, Floats]]:
        etas, dimension = self.etas[:, rows], max(len(self.independent_loadings), 3)
        if len(self.independent_loadings) < dimension:
            yield 1 - len(self.independent_loadings) / dimension, etas
        for direction in self.independent_loadings[:, :, rows]:
            for sign in (-1, 1):
                shifted = etas[1:] + sign * dimension**0.5 * direction
                yield 0.5 / dimension, np.vstack([etas[:1], shifted])

    def _compute_node_cdfs(self, y: Floats, etas: Floats, rows: Ints, nodes: Floats) -> Floats:
        family, z = self.response.family, nodes[:, None]
        # The mean's error grows with the scale, as in Student's t.
        log_scale_shift = np.sum(
            etas[self.scale_indices] - self.etas[self.scale_indices][:, rows], axis=0
        )
        mean_se = self.mean_se[rows] * np.exp(log_scale_shift / family.scale_power)
        shifted_etas = [etas[0] + z * self._compute_total_sd(etas, mean_se)]
        for p, predictor in enumerate(family.predictors[1:], 1):
            shifted = etas[p] + z * self.correlated_loadings[p - 1, rows]
            shifted_etas.append(np.clip(shifted, predictor.lower, predictor.upper))
        if not family.link.is_unbounded and family.mean_range[0] == 0:
            shifted_etas[0] = np.clip(shifted_etas[0], 1e-9 * etas[0], family.mean_range[1])
        cdf = family.cdf if self.inflation == 1 else family.get_overdispersed_cdf
        return self.response.compute_cdf(
            y, 1.0, lambda modelled_y: cdf(modelled_y, self.inflation, *shifted_etas)
        )

    def choose_step(self, typical_values: Floats) -> float:
        """Return a grid step at which no row's CDF changes much between adjacent nodes."""
        step, rows = 1.0, np.arange(len(typical_values))
        while step > _MIN_GRID_STEP:
            nodes = np.array([-step, step]) / 2
            probabilities = self._compute_node_cdfs(typical_values, self.etas, rows, nodes)
            if not (np.abs(probabilities[1] - probabilities[0]) > _MAX_CDF_INCREMENT).any():
                break
            step /= 2
        return step

    def cdf(self, nodes: Floats, weights: Floats, y: Floats, rows: Ints) -> Floats:
        weighted_cdfs = (
            w * self._compute_node_cdfs(y, etas, rows, nodes)
            for w, etas in self._iter_sigma_points(rows)
        )
        return np.asarray(weights @ sum(weighted_cdfs))


@np.errstate(all="ignore")
def build_integrated_predictive(
    spec: ModelSpec,
    etas: list[Value],
    loadings: list[Floats],
    rank: Value,
    uses_pearson: bool = False,
    inflation: float = 1.0,
) -> PredictiveDistribution:
    """Build the predictive distribution by integrating over the errors of `etas`.

    `rank` is the rank of the mean's design, by which a maximum-likelihood scale is biased
    downwards. The mean's `loadings` have the same bias, unless `uses_pearson` says that they use
    Pearson's dispersion.
    """
    response, family, n = spec.response, spec.response.family, spec.n
    centres, errors = np.array(np.broadcast_arrays(*etas)), np.array(np.broadcast_arrays(*loadings))
    errors[0] *= np.sqrt(inflation)
    # The expected value of log(n / χ²) on the residual degrees of freedom.
    df = np.maximum(n - rank, 1)
    if scale_indices := _get_scale_indices(response):
        centres[scale_indices] += (np.log(n / df) + 1 / df) * family.scale_power / 2
        errors[0] *= np.exp(0.5 / df) * (1.0 if uses_pearson else np.sqrt(n / df))
    typical_values = _compute_typical_values(response, centres[0])
    unknown = np.isnan(centres).any(axis=0) | ~np.isfinite(errors).all(axis=(0, 1))
    if (diverged := np.isinf(centres).any(axis=0)).any():
        # A mean at its limit has no error to integrate over, so it would exclude all other values.
        means = family.mean(1.0, *centres[: len(family.predictors)])
        unknown |= np.isinf(centres[0]) | (diverged & np.isin(means, family.mean_range))
    low, high = response.mean_range
    unknown = unknown | (typical_values < low) | (typical_values > high)
    typical_values = np.where(unknown, np.nan, typical_values)
    predictor_errors = _PredictorErrors(response, centres, errors, inflation)
    nodes, weights = compute_normal_nodes(predictor_errors.choose_step(typical_values))
    cdf: Callable[[Floats, Ints], Floats] = partial(predictor_errors.cdf, nodes, weights)
    discrete = family.discrete and not response.transform
    predictive = PredictiveDistribution(cdf, typical_values, response.mean_range, discrete)
    if not family.quasi_likelihood:
        return predictive
    return predictive._replace(
        inflate=partial(build_integrated_predictive, spec, etas, loadings, rank, uses_pearson)
    )


def require_prediction_interval_support(spec: ModelSpec) -> None:
    if spec.response.family.levels:
        raise UnavailableError(
            "a categorical response has no prediction interval; predict gives the probability "
            "of each level"
        )
    if spec.has_trials:
        raise UnavailableError("a new proportion depends on its own number of trials")
